"""A small picture of a slide's scanned area."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsi_npc.errors import UnreadableRegionError
from wsi_npc.geometry import Box, Mask, Pixels
from wsi_npc.machine import threaded_map
from wsi_npc.progress import task
from wsi_npc.slides.slide import Slide
from wsi_npc.tiling.resize import resized

_COARSEST_MPP = 8.2
_PIXELS_PER_PATCH = 8
_SHORTEST_PICTURE = 700
_MOST_PIXELS = 40_000_000
_CHUNK, _LARGEST_READ, _SMALLEST_DAMAGE = 512, 2048, 4


@dataclass(frozen=True)
class Overview:
    """`x` and `y` are the level-0 position of its corner. `unread` marks what no level could show."""

    pixels: Pixels
    unread: Mask
    x: int
    y: int
    downsample: int


def read_overview(slide: Slide, extent: int) -> Overview:
    bounds = slide.canvas.bounds
    downsample = _downsample_for(bounds, slide.mpp, extent)
    x, y = bounds.x // downsample, bounds.y // downsample
    width = max(1, math.ceil((bounds.x + bounds.width) / downsample) - x)
    height = max(1, math.ceil((bounds.y + bounds.height) / downsample) - y)
    pixels, unread = np.empty((height, width, 3), np.uint8), np.zeros((height, width), bool)

    def paint(box: Box, finest: float) -> None:
        """Fill a box of the overview. Where a level is damaged, try finer ones, then narrow the damage down."""
        plane = slide.plane(finest)
        zoom = downsample / plane.downsample
        side = max(box.width, box.height)
        window = np.s_[box.y : box.y + box.height, box.x : box.x + box.width]
        if side * zoom <= _LARGEST_READ or side == 1:
            advance(0)
            try:
                source = (round(length * zoom) for length in (x + box.x, y + box.y, box.width, box.height))
                pixels[window] = resized(plane.read(*source), box.width, box.height)
                return
            except UnreadableRegionError:
                if finer := _finer_level(slide.description.downsamples, plane.downsample):
                    paint(box, finer)
                    return
                if side <= _SMALLEST_DAMAGE:
                    pixels[window] = slide.description.background
                    unread[window] = True
                    return
        for part in _chunks(box, math.ceil(side / 2)):
            paint(part, finest)

    chunks = _chunks(Box(0, 0, width, height), _CHUNK)
    with task("Finding tissue", len(chunks)) as advance:
        # Libraries set themselves up on first use, which two threads at once can turn into a deadlock.
        paint(Box(0, 0, 1, 1), downsample)
        for _ in threaded_map(lambda chunk: paint(chunk, downsample), chunks):
            advance(1)
    return Overview(pixels, unread, x * downsample, y * downsample, downsample)


def _downsample_for(bounds: Box, mpp: float, extent: int) -> int:
    """A power of two: fine enough to show tissue and to measure patches, unless the picture would be too large."""
    longest = max(bounds.width, bounds.height)
    wanted = min(_COARSEST_MPP / mpp, extent / _PIXELS_PER_PATCH, longest / _SHORTEST_PICTURE)
    fitting = math.sqrt(max(1, bounds.width * bounds.height) / _MOST_PIXELS)
    halvings = max(math.floor(math.log2(max(wanted, 1))), math.ceil(math.log2(fitting)))
    return 1 << halvings


def _finer_level(levels: Sequence[float], downsample: float) -> float | None:
    """The stored level to try after the one that a plane is decoded from."""
    at_least_as_fine = sorted(level for level in levels if level <= downsample)
    return at_least_as_fine[-2] if len(at_least_as_fine) > 1 else None


def _chunks(box: Box, side: int) -> list[Box]:
    right, bottom = box.x + box.width, box.y + box.height
    corners = [(x, y) for y in range(box.y, bottom, side) for x in range(box.x, right, side)]
    return [Box(x, y, min(side, right - x), min(side, bottom - y)) for x, y in corners]
