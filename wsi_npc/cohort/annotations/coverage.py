"""How much of each patch some areas cover."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_npc.cohort.annotations.edges import Edges, cut_at, edges_of
from wsi_npc.cohort.annotations.shapes import Points
from wsi_npc.geometry import Integers

Shares = NDArray[np.float64]


class Squares:
    """Equal squares on a grid, which may overlap."""

    def __init__(self, corners: Points, side: float) -> None:
        self.corners, self.side = corners, side
        self._by_top = np.argsort(corners[:, 1], kind="stable")
        self._tops = corners[self._by_top, 1]

    def cover(self, shapes: Sequence[shapely.Geometry]) -> tuple[Integers, Shares]:
        """The squares near shapes that do not overlap, and the share of each that they cover."""
        edges, _ = edges_of(shapes)
        near = self._within(edges) if len(edges) else np.empty(0, dtype=np.int64)
        if not len(near):
            return near, np.empty(0)
        starts = self.corners[near]
        xs, (left, right) = _grid_lines(starts[:, 0], self.side)
        ys, (top, bottom) = _grid_lines(starts[:, 1], self.side)
        sums = np.pad(_areas_in_cells(edges, xs, ys) / self.side**2, ((1, 0), (1, 0))).cumsum(axis=0).cumsum(axis=1)
        shares = sums[bottom, right] - sums[bottom, left] - sums[top, right] + sums[top, left]
        return near, shares.round(9).clip(0, 1)

    def _within(self, edges: Edges) -> Integers:
        xs, ys = edges[:, ::2], edges[:, 1::2]
        first, last = np.searchsorted(self._tops, [ys.min() - self.side, ys.max()])
        in_rows = self._by_top[first:last]
        lefts = self.corners[in_rows, 0]
        return np.asarray(in_rows[(lefts > xs.min() - self.side) & (lefts < xs.max())])


def _grid_lines(starts: NDArray[np.float64], side: float) -> tuple[NDArray[np.float64], Integers]:
    """Every line on which a square starts or ends, and each square's two."""
    lines, numbers = np.unique(np.concatenate([starts, starts + side]), return_inverse=True)
    return lines, numbers.reshape(2, -1)


def _areas_in_cells(edges: Edges, xs: NDArray[np.float64], ys: NDArray[np.float64]) -> NDArray[np.float64]:
    """Exact areas by Green's theorem: each piece of an edge adds its signed height times the width to its left."""
    pieces, row, _ = cut_at(edges, 1, ys)
    pieces, column, uncut = cut_at(pieces, 0, xs)
    # Pieces beyond the outer lines fall in a border of extra cells.
    shape = len(ys) + 1, len(xs) + 1
    cell = np.ravel_multi_index((row[uncut], column), shape)
    heights = pieces[:, 3] - pieces[:, 1]
    widths = (pieces[:, 0] + pieces[:, 2]) / 2 - xs[np.maximum(column - 1, 0)]
    own_area = np.bincount(cell, heights * widths, shape[0] * shape[1]).reshape(shape)
    height = np.bincount(cell, heights, shape[0] * shape[1]).reshape(shape)
    height_to_right = np.cumsum(height[:, ::-1], axis=1)[:, ::-1]
    return np.asarray(own_area[1:-1, 1:-1] + height_to_right[1:-1, 2:] * np.diff(xs), dtype=np.float64)
