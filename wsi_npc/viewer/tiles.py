"""Map tiles of a slide. At zoom z, a tile pixel is 2 ** (FULL_ZOOM − z) level-0 pixels."""

import numpy as np

from wsi_npc.errors import UnreadableRegionError
from wsi_npc.geometry import Pixels
from wsi_npc.slides.slide import Slide
from wsi_npc.tiling.resize import resized

TILE_SIZE, FULL_ZOOM = 256, 11
_LARGEST_READ, _SMALLEST_DAMAGE = 2048, 64
_DAMAGE_COLOURS = np.array([(40, 40, 40), (200, 30, 30)], np.uint8)


def read_tile(slide: Slide, zoom: int, column: int, row: int) -> Pixels:
    downsample = 2 ** (FULL_ZOOM - zoom)
    return _read(slide, column * TILE_SIZE * downsample, row * TILE_SIZE * downsample, TILE_SIZE, downsample)


def read_patch(slide: Slide, x: int, y: int, extent: int, side: int) -> Pixels:
    plane = slide.plane(max(1, extent / side))
    return resized(plane.read(*(round(value / plane.downsample) for value in (x, y, extent, extent))), side, side)


def _read(slide: Slide, x: int, y: int, side: int, downsample: int) -> Pixels:
    bounds, span = slide.canvas.bounds, side * downsample
    if not (-span < x - bounds.x < bounds.width and -span < y - bounds.y < bounds.height):
        return np.full((side, side, 3), slide.description.background, np.uint8)
    plane = slide.plane(downsample)
    if span / plane.downsample <= _LARGEST_READ or side == 1:
        try:
            return resized(plane.read(*(round(value / plane.downsample) for value in (x, y, span, span))), side, side)
        except UnreadableRegionError:
            if side <= _SMALLEST_DAMAGE:
                squares = np.arange(side) // 16
                return _DAMAGE_COLOURS[(squares[:, None] + squares) % 2]
    # In quarters: the slide has few levels, or some of this is damaged.
    steps = 0, span // 2
    rows = [[_read(slide, x + dx, y + dy, side // 2, downsample) for dx in steps] for dy in steps]
    return np.vstack([np.hstack(row) for row in rows])
