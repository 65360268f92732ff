"""Growing and shrinking masks by a number of pixels."""

import cv2
import numpy as np

from wsi_npc.geometry import Mask


def _square(reach: int) -> np.ndarray:
    return np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)


def grown(mask: Mask, reach: int) -> Mask:
    return np.asarray(cv2.dilate(mask.view(np.uint8), _square(reach))).view(bool)


def shrunk(mask: Mask, reach: int) -> Mask:
    return np.asarray(cv2.erode(mask.view(np.uint8), _square(reach))).view(bool)


def without_specks(mask: Mask, reach: int) -> Mask:
    return grown(shrunk(mask, reach), reach)


def without_gaps(mask: Mask, reach: int) -> Mask:
    return shrunk(grown(mask, reach), reach)


def window_around(mask: Mask, margin: int) -> tuple[slice, slice]:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(max(0, y - margin), y + height + margin), slice(max(0, x - margin), x + width + margin)
