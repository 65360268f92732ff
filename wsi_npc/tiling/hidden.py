"""Where ink hides tissue, or may."""

import math

import cv2
import numpy as np

from wsi_npc.geometry import Mask, Pixels
from wsi_npc.tiling.morphology import grown, shrunk, window_around
from wsi_npc.tiling.texture import graininess

_WORKING_SIDE = 1200
_LEAST_GRAIN = 0.035
_PADDING_LEVEL, _OPAQUE_LEVEL = 5, 70
_NARROWEST_BLOT_MICRONS, _WIDEST_STROKE_MICRONS = 400, 2500
_LONGEST_BLOT = 3.5  # times its width


def hidden_by_ink(pixels: Pixels, tissue: Mask, ink: Mask, mpp: float) -> Mask:
    """Ink that tissue shows through, that has tissue on both sides, or that is a blot and not a stroke."""
    if not ink.any():
        return ink
    height, width = ink.shape
    step = math.ceil(max(height, width) / _WORKING_SIDE)
    coarse_ink, coarse_tissue = ink[::step, ::step], tissue[::step, ::step]
    guessed = _between_tissue(coarse_tissue, coarse_ink) | _blots(pixels[::step, ::step], coarse_ink, mpp * step)
    guessed = guessed.repeat(step, 0).repeat(step, 1)[:height, :width]
    return ink & (guessed | _shows_through(pixels, ink))


def _shows_through(pixels: Pixels, ink: Mask) -> Mask:
    box = window_around(ink, 10)
    # At a stroke's rim the grain may be its neighbour's.
    grainy = shrunk(ink[box], 5) & (graininess(pixels[box]) > _LEAST_GRAIN)
    showing = np.zeros_like(ink)
    showing[box] = grown(shrunk(grainy, 2), 8)
    return showing


def _between_tissue(tissue: Mask, ink: Mask) -> Mask:
    """Ink from which a straight line, across, down or slanting, meets tissue at both ends."""
    barrier = np.pad(grown(ink, 2), 1)
    is_tissue = np.pad(cv2.blur(tissue.view(np.uint8) * 255, (5, 5)) > 100, 1)
    width = barrier.shape[1]
    between = np.zeros(barrier.size, bool)
    for stride in (1, width - 1, width, width + 1):
        # Folded at this stride, the picture's lines in one direction become columns.
        spare = -barrier.size % stride
        blocked, ends = (np.pad(mask.ravel(), (0, spare)).reshape(-1, stride) for mask in (barrier, is_tissue))
        above = _at_last_opening(blocked, ends)
        below = _at_last_opening(blocked[::-1], ends[::-1])[::-1]
        between |= (above & below).ravel()[: barrier.size]
    return between.reshape(barrier.shape)[1:-1, 1:-1]


def _at_last_opening(blocked: Mask, values: Mask) -> Mask:
    """The value at the nearest row above that is not blocked."""
    rows = np.arange(len(blocked), dtype=np.int32)[:, None]
    row_and_value = np.where(blocked, 0, 2 * rows + values)
    return np.asarray(np.maximum.accumulate(row_and_value) & 1, bool)


def _blots(pixels: Pixels, ink: Mask, mpp: float) -> Mask:
    """Opaque ink that could cover a fragment. A scanner's padding is blacker than any ink, and reaches the edge."""
    black = pixels.max(2) <= _PADDING_LEVEL
    _, regions = cv2.connectedComponents(np.pad(black, 1, constant_values=True).view(np.uint8))
    padding = regions[1:-1, 1:-1] == regions[0, 0]
    opaque = np.pad(ink & (pixels[..., 1] < _OPAQUE_LEVEL) & ~padding, 1).view(np.uint8)
    count, marks, stats, _ = cv2.connectedComponentsWithStats(opaque)
    widths = np.zeros(count, np.float32)
    inside = opaque.view(bool)
    np.maximum.at(widths, marks[inside], 2 * cv2.distanceTransform(opaque, cv2.DIST_L2, 3)[inside])
    is_compact = stats[:, cv2.CC_STAT_AREA] <= _LONGEST_BLOT * widths**2
    is_blot = widths * mpp >= np.where(is_compact, _NARROWEST_BLOT_MICRONS, _WIDEST_STROKE_MICRONS)
    return grown(np.take(is_blot, np.asarray(marks[1:-1, 1:-1], np.int32)), 3)
