"""Finding pen marks by their colour, smoothness and size.

Each kind of pen has a sure colour, which no tissue has over a stroke's width, and a doubtful one, which some tissue
shares. A stroke is a large enough area of the first, with as much of the second as joins it.
"""

import math

import cv2
import numpy as np

from wsi_npc.geometry import Floats, Mask, Pixels
from wsi_npc.tiling.glass import Densities
from wsi_npc.tiling.morphology import enlarged, grown, shrunk, without_gaps, without_specks
from wsi_npc.tiling.resize import reduced
from wsi_npc.tiling.texture import graininess

_WORKING_SIDE, _COARSEST_WORKING_MPP = 1100, 34
_SMALLEST_MARK_MICRONS, _SMALLEST_MARK_PIXELS = 60, (40, 200)
_GLASSY, _SMOOTH, _FAIRLY_SMOOTH = 0.012, 0.06, 0.13
_FURTHEST_FROM_SURE, _WIDEST_RIDGE = 40, 31


def find_pen(pixels: Pixels, glass: np.ndarray, mpp: float) -> Mask:
    height, width, _ = pixels.shape
    step = max(1, min(math.ceil(max(height, width) / _WORKING_SIDE), int(_COARSEST_WORKING_MPP / mpp), height, width))
    small = reduced(pixels, step)
    densities = Densities.of(np.asarray(cv2.blur(small, (3, 3))), glass)
    if not shrunk(_may_be_pen(densities), 1).any():
        return np.zeros((height, width), bool)
    grain = graininess(small)
    sure_kinds, doubtful_kinds = zip(*(kind(densities, grain) for kind in (_black, _blue_or_green, _red)), strict=True)
    smallest = np.clip((_SMALLEST_MARK_MICRONS / (mpp * step)) ** 2, *_SMALLEST_MARK_PIXELS)
    sure = _without_small_parts(without_specks(np.logical_or.reduce(sure_kinds), 1), smallest)
    if not sure.any():
        return np.zeros((height, width), bool)
    doubtful = np.zeros_like(sure)
    for sure_kind, doubtful_kind in zip(sure_kinds, doubtful_kinds, strict=True):
        doubtful |= doubtful_kind & grown(sure & sure_kind, _FURTHEST_FROM_SURE)
    strokes = _joined_to(sure, without_specks(doubtful | sure, 1))
    # Strokes grow, to take their own pale edges with them.
    return enlarged(grown(without_gaps(strokes, 1), 2), step, (height, width))


def _may_be_pen(densities: Densities) -> Mask:
    """Wider than every sure colour, and cheap, so that most slides need no more."""
    red, green, blue = densities
    least = densities.least()
    return np.asarray((2 * least - densities.most() > 25) | (4 * red > 3 * green + 20) | (4 * blue > 3 * green + 40))


def _black(densities: Densities, grain: Floats) -> tuple[Mask, Mask]:
    """However dense, stain absorbs about twice as much in one channel as in another. Black pen adds to all three.

    Some black pens are as purple as dense tissue, but they make a narrow ridge that is darker than both its sides.
    """
    least = densities.least()
    unexplained = least - densities.most() // 2
    ridge = cv2.morphologyEx(least, cv2.MORPH_TOPHAT, np.ones((_WIDEST_RIDGE, _WIDEST_RIDGE), np.uint8))
    sure = (least > 75) & ((unexplained > 48) | ((unexplained > 27) & (grain < _SMOOTH)))
    sure |= (ridge > 90) & (unexplained > 24) & (grain < _FAIRLY_SMOOTH)
    sure |= (least > 35) & ~densities.coloured()  # it is not taken for tissue, so what it covers must be counted
    doubtful = (least > 50) & (grain < _FAIRLY_SMOOTH) & (unexplained > 24)
    doubtful |= (least > 50) & (grain < _SMOOTH) & (unexplained > 13)
    doubtful |= (ridge > 60) & (unexplained > 8)
    return sure, doubtful


def _blue_or_green(densities: Densities, grain: Floats) -> tuple[Mask, Mask]:
    """With eosin, tissue absorbs green most. Without it tissue is blue, but greyer or grainier than pen."""
    red, green, blue = densities
    absorbs_red = 5 * (red - green) > 25 + green
    deep_blue = (np.minimum(red, green) > 70) & (4 * blue < green) & (10 * red > 9 * green)
    blue_over_stain = (4 * red > 3 * green) & (2 * blue < red)
    sure = absorbs_red | deep_blue | (blue_over_stain & (red > 200))
    doubtful = ((red > green) & (red > 12)) | (blue_over_stain & (red > 150))
    eosin = (4 * green > 5 * red + 20) & (green > blue)
    if np.count_nonzero(eosin) > np.count_nonzero(sure) / 2:
        return sure, doubtful
    like_haematoxylin = (red < 150) & (blue < green) & (3 * blue > green) & (5 * red < 8 * green + 10)
    grainy_blue = (red < 120) & (blue < green) & (red < 2 * green) & (grain > _SMOOTH)
    return sure & ~like_haematoxylin & ~grainy_blue, doubtful & (grain < _SMOOTH) & ~like_haematoxylin


def _red(densities: Densities, grain: Floats) -> tuple[Mask, Mask]:
    """Eosin lets blue through. Blood and bone may not, but they are paler than red pen, or grainier."""
    red, green, blue = densities
    sure = (green > 50) & (5 * blue > 4 * green) & (5 * red < green) & (grain < _GLASSY)
    sure |= (green > 185) & (4 * blue > 3 * green) & (4 * red < green) & (grain < _FAIRLY_SMOOTH)
    doubtful = (green > 50) & (3 * blue > 2 * green) & (2 * red < green)
    return sure, doubtful


def _without_small_parts(mask: Mask, smallest: float) -> Mask:
    """Specks of pen colour are nuclei, pigment or dust."""
    _, parts, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return mask & np.take(stats[:, cv2.CC_STAT_AREA] >= smallest, np.asarray(parts, np.int32))


def _joined_to(sure: Mask, doubtful: Mask) -> Mask:
    from skimage.filters import apply_hysteresis_threshold  # slow to import, so only for slides with pen

    evidence = np.where(sure, np.uint8(2), doubtful.view(np.uint8))
    return np.asarray(apply_hysteresis_threshold(evidence, 0, 1))  # type: ignore[no-untyped-call]
