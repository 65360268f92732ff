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


def enlarged(mask: Mask, step: int, shape: tuple[int, int]) -> Mask:
    """A mask made at every `step`th pixel, at full size again."""
    large = cv2.resize(mask.view(np.uint8), None, fx=step, fy=step, interpolation=cv2.INTER_NEAREST)
    height, width = shape
    large = large[:height, :width]
    return np.pad(large, [(0, height - large.shape[0]), (0, width - large.shape[1])], "edge").view(bool)
