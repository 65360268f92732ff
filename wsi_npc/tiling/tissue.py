"""Telling tissue from glass and ink by colour.

The thresholds are fixed optical densities against the slide's own glass. A threshold fitted to the slide, such as
Otsu's, would drop pale tissue beside dark tissue.
"""

from typing import NamedTuple

import cv2
import numpy as np

from wsi_npc.geometry import Colour, Mask, Pixels
from wsi_npc.machine import threaded_map
from wsi_npc.tiling.morphology import without_gaps

_STRIP = 128
_WALL_BRIGHTNESS, _LARGEST_FAT_CELL_MICRONS = 0.96, 120
_SMALL, _LARGE = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)


class TissueMasks(NamedTuple):
    tissue: Mask
    ink: Mask


def glass_colour(pixels: Pixels, fill: tuple[int, int, int]) -> np.ndarray:
    """The brightest nearly grey pixels, leaving out the fill of unscanned areas where there is real glass."""
    step = max(1, int((pixels.size / 3 / 40_000) ** 0.5))
    sample = pixels[::step, ::step].reshape(-1, 3)
    darkest = sample.min(1)
    clear = (darkest > 170) & (sample.max(1) - darkest < 22)
    scanned = clear & (abs(sample.astype(np.int16) - fill).max(1) > 2)
    # Where the glass is as white as the fill, what is left would be pale tissue; real glass is nearly grey.
    if scanned.any() and np.median(np.ptp(sample[scanned], axis=1)) < 12:
        clear = scanned
    if clear.mean() < 0.005:
        return np.full(3, 245.0)
    return np.asarray(np.median(sample[clear & (darkest >= np.quantile(darkest[clear], 0.7))], axis=0))


def is_dark_field(pixels: Pixels) -> bool:
    """Brightfield slides let light through in every channel somewhere; fluorescence scans do not."""
    sample = pixels[::4, ::4]
    return bool((sample.max(2) < 60).mean() > 0.5 and (sample.min(2) > 100).mean() < 0.02)


def find_tissue(pixels: Pixels, fill: tuple[int, int, int] = (255, 255, 255)) -> TissueMasks:
    levels = np.arange(256)[:, None]
    densities = (-100 * np.log((levels + 1) / (glass_colour(pixels, fill) + 1))).clip(0).round().astype(np.int16)
    stained, ink = np.empty(pixels.shape[:2], np.uint8), np.empty(pixels.shape[:2], np.uint8)

    def judge(top: int) -> None:
        strip = np.s_[top : top + _STRIP]
        red, green, blue = (cv2.LUT(plane, densities[:, c].copy()) for c, plane in enumerate(cv2.split(pixels[strip])))
        stained[strip], ink[strip] = _classify(red, green, blue)

    judge(0)  # OpenCV sets a function up on its first call, which is not left to two threads at once
    list(threaded_map(judge, range(_STRIP, len(pixels), _STRIP)))
    # Specks of ink colour are nuclei or dust. Real strokes grow, to take their own pale edges with them.
    strokes = cv2.dilate(cv2.morphologyEx(ink, cv2.MORPH_OPEN, _SMALL), _LARGE).view(bool)
    return TissueMasks(cv2.morphologyEx(stained, cv2.MORPH_CLOSE, _SMALL).view(bool) & ~strokes, strokes)


def loose_tissue(pixels: Pixels, masks: TissueMasks, fill: Colour, mpp: float) -> Mask:
    """Tissue with the spaces in it, such as fat cells, whose walls may be too thin to show a colour."""
    green = pixels[..., 1]
    shaded = green < _WALL_BRIGHTNESS * glass_colour(pixels, fill)[1]
    reach = max(1, round(_LARGEST_FAT_CELL_MICRONS / 2 / mpp))
    return without_gaps((masks.tissue | shaded) & ~masks.ink, reach)


def _classify(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> tuple[Mask, Mask]:
    """Takes optical densities in hundredths. Haematoxylin and eosin both absorb green most, however dense."""
    warm = np.minimum(red, green)
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(warm, blue)
    coloured = 8 * (most - least) > 24 + most
    green_or_cyan = 5 * (red - green) > 25 + green
    pure_blue = (warm > 70) & (4 * blue < warm) & (10 * red > 9 * green)
    black = (least > 110) & (4 * least > 3 * most)
    ink = green_or_cyan | pure_blue | black
    return coloured & ~ink, ink
