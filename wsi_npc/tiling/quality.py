"""How blurred a patch is."""

import cv2

from wsi_npc.geometry import Pixels

_NEAR, _FAR, _LINES = 2, 8, 16


def blur_score(patch: Pixels) -> float:
    """From about 0.3 for sharp tissue to 1, whatever the contrast.

    In a blurred image differences keep growing with distance; in a sharp one they level off within a few pixels.
    """
    step = len(patch) // _LINES
    last = len(patch) - _FAR
    rows = patch[step // 2 :: step]

    def change(gap: int) -> float:
        across = cv2.norm(rows[:, gap : last + gap], rows[:, :last], cv2.NORM_L2)
        down = cv2.norm(patch[gap : last + gap : step], patch[:last:step], cv2.NORM_L2)
        return (across + down) / gap

    near = change(_NEAR)
    return min(1.0, change(_FAR) / near) if near else 1.0
