"""A small picture of a slide's scanned area."""

import math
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
    wanted = min(_COARSEST_MPP / slide.mpp, extent / _PIXELS_PER_PATCH, max(bounds[2:]) / _SHORTEST_PICTURE)
    fitting = math.sqrt(max(1, bounds.width * bounds.height) / _MOST_PIXELS)
    downsample = 2 ** max(0, math.floor(math.log2(max(wanted, 1))), math.ceil(math.log2(fitting)))
    x, y = bounds.x // downsample, bounds.y // downsample
    width = max(1, -(-(bounds.x + bounds.width) // downsample) - x)
    height = max(1, -(-(bounds.y + bounds.height) // downsample) - y)
    pixels, unread = np.empty((height, width, 3), np.uint8), np.zeros((height, width), bool)

    def paint(box: Box, finest: float) -> None:
        """Fill a box of the overview. Where a level is damaged, try finer ones, then narrow the damage down."""
        plane = slide.plane(finest)
        zoom = downsample / plane.downsample
        window = np.s_[box.y : box.y + box.height, box.x : box.x + box.width]
        if max(box[2:]) * zoom <= _LARGEST_READ or max(box[2:]) == 1:
            advance(0)
            try:
                source = (round(side * zoom) for side in (x + box.x, y + box.y, box.width, box.height))
                pixels[window] = resized(plane.read(*source), box.width, box.height)
                return
            except UnreadableRegionError:
                finer = [level for level in slide.description.downsamples if level < plane.downsample]
                if len(finer) > (plane.downsample not in slide.description.downsamples):
                    return paint(box, max(finer))
                if max(box[2:]) <= _SMALLEST_DAMAGE:
                    pixels[window], unread[window] = slide.description.background, True
                    return
        for part in _chunks(box, -(-max(box[2:]) // 2)):
            paint(part, finest)

    chunks = _chunks(Box(0, 0, width, height), _CHUNK)
    with task("Finding tissue", len(chunks)) as advance:
        for _ in threaded_map(lambda chunk: paint(chunk, downsample), chunks):
            advance(1)
    return Overview(pixels, unread, x * downsample, y * downsample, downsample)


def _chunks(box: Box, side: int) -> list[Box]:
    right, bottom = box.x + box.width, box.y + box.height
    corners = [(x, y) for y in range(box.y, bottom, side) for x in range(box.x, right, side)]
    return [Box(x, y, min(side, right - x), min(side, bottom - y)) for x, y in corners]
