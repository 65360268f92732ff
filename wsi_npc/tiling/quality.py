"""How blurred a patch is."""

import cv2

from wsi_npc.geometry import Pixels

_NEAR, _FAR, _EVERY = 2, 8, 8


def blur_score(patch: Pixels) -> float:
    """From about 0.3 for sharp tissue to 1, whatever the contrast.

    In a blurred image differences keep growing with distance; in a sharp one they level off within a few pixels.
    """

    def change(distance: int) -> float:
        across = cv2.norm(
            patch[::_EVERY, distance:][:, : -_FAR + distance or None], patch[::_EVERY, :-_FAR], cv2.NORM_L1
        )
        down = cv2.norm(patch[distance:][: -_FAR + distance or None : _EVERY], patch[:-_FAR:_EVERY], cv2.NORM_L1)
        return (across + down) / distance

    near = change(_NEAR)
    return min(1.0, change(_FAR) / near) if near else 1.0
