"""The direct path earns trust slide by slide, by agreeing with OpenSlide."""

import cv2
import numpy as np

from wsi_npc.errors import UnreadableRegionError
from wsi_npc.geometry import Pixels
from wsi_npc.slides.mosaic import Mosaic
from wsi_npc.slides.planes import Plane

_PROBES, _SIDE = 4, 192
_ROUNDING_LEVELS = 1.0


def _smooth(pixels: Pixels) -> np.ndarray:
    """OpenSlide blurs tiles at fractional positions, so sharpness must not count."""
    return cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), 1.5)


def agrees(direct: Mosaic, reference: Plane, reduction: int) -> bool:
    """Whether tissue regions differ from OpenSlide's by less than they would by moving one pixel."""
    compared, side = 0, _SIDE // max(1, reduction // 2)
    for x, y in direct.busy_corners(_PROBES):
        x, y = max(0, x - side // 2), max(0, y - side // 2)
        try:
            theirs = reference.read(x * reduction, y * reduction, side * reduction, side * reduction)
        except UnreadableRegionError:
            continue
        try:
            ours = _smooth(direct.read(x, y, side, side))
        except UnreadableRegionError:
            return False
        expected = _smooth(np.asarray(cv2.resize(theirs, (side, side), interpolation=cv2.INTER_AREA)))
        if abs(ours - expected).mean() > abs(ours[1:, 1:] - ours[:-1, :-1]).mean() * 0.8 + _ROUNDING_LEVELS:
            return False
        compared += 1
    return compared > 0
