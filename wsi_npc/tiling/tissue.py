"""Telling tissue from glass and ink.

The thresholds are fixed optical densities against the slide's own glass. A threshold fitted to the slide, such as
Otsu's, would drop pale tissue beside dark tissue.
"""

from typing import NamedTuple

import numpy as np

from wsi_npc.geometry import Colour, Mask, Pixels
from wsi_npc.machine import threaded_map
from wsi_npc.slides.planes import WHITE
from wsi_npc.tiling.glass import Densities, glass_colour
from wsi_npc.tiling.morphology import without_gaps, without_specks
from wsi_npc.tiling.pen import find_pen

_STRIP = 128
_NARROWEST_TINT = 8  # JPEG leaves narrower yellow fringes beside any stain
_WALL_BRIGHTNESS, _LARGEST_FAT_CELL_MICRONS = 0.96, 120


class TissueMasks(NamedTuple):
    tissue: Mask
    ink: Mask


def is_dark_field(pixels: Pixels) -> bool:
    """Brightfield slides let light through in every channel somewhere; fluorescence scans do not."""
    sample = pixels[::4, ::4]
    return bool((sample.max(2) < 60).mean() > 0.5 and (sample.min(2) > 100).mean() < 0.02)


def find_tissue(pixels: Pixels, fill: Colour = WHITE, mpp: float = 8.0) -> TissueMasks:
    glass = glass_colour(pixels, fill)
    ink = find_pen(pixels, glass, mpp)  # this also makes OpenCV's first calls, which are not left to several threads
    stained = np.empty(pixels.shape[:2], bool)

    def judge(top: int) -> None:
        strip = slice(top, top + _STRIP)
        stained[strip] = _is_stained(Densities.of(pixels[strip], glass))

    list(threaded_map(judge, range(0, len(pixels), _STRIP)))
    return TissueMasks(without_gaps(stained, 1) & ~ink, ink)


def _is_stained(densities: Densities) -> Mask:
    red, green, blue = densities
    greenish = (5 * (red - green) > 25 + green) & ((blue >= green) | (red > 2 * green))
    yellowed = (blue > green + 2) & (blue < 35)  # old mountant
    return np.asarray(densities.coloured() & ~greenish & ~without_specks(yellowed, _NARROWEST_TINT))


def loose_tissue(pixels: Pixels, masks: TissueMasks, fill: Colour, mpp: float) -> Mask:
    """Tissue with the spaces in it, such as fat cells, whose walls may be too thin to show a colour."""
    shaded = pixels[..., 1] < _WALL_BRIGHTNESS * glass_colour(pixels, fill)[1]
    reach = max(1, round(_LARGEST_FAT_CELL_MICRONS / 2 / mpp))
    return without_gaps((masks.tissue | shaded) & ~masks.ink, reach)
