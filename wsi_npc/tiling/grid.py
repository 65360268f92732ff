"""The lattice of possible patches on a slide."""

import math
from dataclasses import dataclass

import numpy as np

from wsi_npc.errors import SlideError
from wsi_npc.geometry import Canvas, Integers
from wsi_npc.settings import Scale
from wsi_npc.slides.planes import LEVEL_TOLERANCE

MOST_PLACES = 50_000_000


@dataclass(frozen=True)
class Grid:
    """All in level-0 pixels: the first patch's corner, a patch's side, and the step between patches."""

    x: int
    y: int
    extent: int
    stride: int
    columns: int
    rows: int

    def coords(self, places: Integers) -> Integers:
        """Rows of (column, row) to rows of (x, y)."""
        return np.array([self.x, self.y], np.int64) + places * self.stride


def downsample_for(scale: Scale, slide_mpp: float, slide_objective: float | None) -> float:
    if scale.mpp is not None:
        return scale.mpp / slide_mpp
    if slide_objective is None or scale.objective is None:
        raise SlideError("The slide records no objective, so --objective cannot apply. Use --mpp instead.")
    return slide_objective / scale.objective


def lay_grid(canvas: Canvas, patch_size: int, downsample: float, overlap: float, cover_edges: bool = True) -> Grid:
    """Cover the bounds with patches. Without `cover_edges`, those that would overhang the canvas are left out.

    Corners and sides are multiples of a power of two, so they are whole pixels at any level that could be read.
    """
    quantum = 2 ** max(0, math.floor(math.log2(downsample * LEVEL_TOLERANCE)))
    extent = max(1, round(patch_size * downsample / quantum)) * quantum
    stride = max(1, round(extent * (1 - overlap) / quantum)) * quantum

    def along(start: int, length: int, whole: int) -> tuple[int, int]:
        first = math.ceil(start / quantum) * quantum
        covering = max(0, math.ceil((start + length - first - extent) / stride)) + 1
        inside = max(0, (whole - first - extent) // stride + 1)
        return first, covering if cover_edges else min(covering, inside)

    bounds = canvas.bounds
    x, columns = along(bounds.x, bounds.width, canvas.width)
    y, rows = along(bounds.y, bounds.height, canvas.height)
    if columns * rows > MOST_PLACES:
        raise SlideError(f"These settings give over {MOST_PLACES:,} patches. Lower --overlap or raise --mpp.")
    return Grid(x, y, extent, stride, columns, rows)
