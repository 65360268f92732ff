"""Patch predictions as a map of cells, one grid step wide, each averaging the patches that cover it."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from wsi_npc.geometry import Box, Floats, Integers, Mask
from wsi_npc.tiling.grid import Grid


@dataclass(frozen=True)
class Heatmap:
    """Covers just the patches' bounding box; `x` and `y` are its corner and `cell` a cell's side, at level 0."""

    x: int
    y: int
    cell: int
    probabilities: Floats
    covered: Mask
    unfamiliar: Mask

    @classmethod
    def average(cls, grid: Grid, coords: Integers, probabilities: Floats, unfamiliar: Mask) -> "Heatmap":
        corner = coords.min(0) if len(coords) else np.array([grid.x, grid.y])
        columns, rows = ((coords - corner) // grid.stride).T
        # How much of each successive cell a patch covers, reversed because OpenCV correlates.
        span = grid.extent / grid.stride
        kernel = np.minimum(span - np.arange(math.ceil(span - 0.05)), 1)[::-1].astype(np.float32)
        shape = rows.max(initial=0) + len(kernel), columns.max(initial=0) + len(kernel)

        def spread(values: Floats | Mask | float) -> Floats:
            cells = np.zeros(shape, np.float32)
            cells[rows, columns] = values
            anchor = len(kernel) - 1, len(kernel) - 1
            return np.asarray(cv2.sepFilter2D(cells, -1, kernel, kernel, anchor=anchor, borderType=cv2.BORDER_CONSTANT))

        weight = spread(1.0)
        covered = weight >= 0.5
        scale = covered / np.maximum(weight, 0.5)
        averaged = np.stack([spread(column) * scale for column in probabilities.T], -1).astype(np.float32)
        return cls(int(corner[0]), int(corner[1]), grid.stride, averaged, covered, spread(unfamiliar) * scale > 0.5)

    @property
    def box(self) -> Box:
        rows, columns = self.covered.shape
        return Box(self.x, self.y, columns * self.cell, rows * self.cell)

    def centres(self, places: Integers) -> Integers:
        """Cells as (column, row) to their centres as (x, y)."""
        return np.array([self.x, self.y], np.int64) + places * self.cell + self.cell // 2
