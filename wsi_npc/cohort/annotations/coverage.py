"""How much of each patch a shape covers."""

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_npc.cohort.annotations.shapes import Points, polygons_in
from wsi_npc.geometry import Integers

Shares = NDArray[np.float64]


class Squares:
    """Equal squares, indexed for look-up by shape."""

    def __init__(self, corners: Points, side: float) -> None:
        self.corners, self.side = corners, side
        self.boxes = shapely.box(*corners.T, *(corners + side).T)
        self.tree = shapely.STRtree(self.boxes)

    def cover(self, shape: shapely.Geometry) -> tuple[Integers, Shares]:
        """The squares that the shape touches, and the share of each that it covers."""
        shapely.prepare(shape)
        touched = self.tree.query(shape, predicate="intersects")
        shares = np.ones(len(touched))
        crossed = ~shapely.contains_properly(shape, self.boxes[touched])
        shares[crossed] = _areas_in_squares(_edges(shape), self.corners[touched[crossed]], self.side) / self.side**2
        return touched, shares.round(12).clip(0, 1)


def _edges(shape: shapely.Geometry) -> Points:
    """Rows of x0, y0, x1, y1, running round holes the opposite way. Level edges add no area and are left out."""
    rings = shapely.get_rings(shapely.orient_polygons(polygons_in(shape)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    return np.asarray(np.hstack([points[:-1], points[1:]])[(np.diff(ring) == 0) & (np.diff(points[:, 1]) != 0)])


def _areas_in_squares(edges: Points, corners: Points, side: float) -> Shares:
    """Exact areas by Green's theorem, a row of squares at a time: several times faster than intersecting each.

    Each edge adds its signed height within the row, times the mean width of the square that lies to its left.
    """
    areas = np.empty(len(corners))
    tops, bottoms = np.minimum(edges[:, 1], edges[:, 3]), np.maximum(edges[:, 1], edges[:, 3])
    for top in np.unique(corners[:, 1]):
        row = corners[:, 1] == top
        x0, y0, x1, y1 = edges[(bottoms > top) & (tops < top + side)].T
        ys = np.clip([y0, y1], top, top + side)
        xs = x0 + (ys - y0) / (y1 - y0) * (x1 - x0)
        left, right = np.sort(xs, axis=0)[:, None] - corners[row, :1]
        run = np.maximum(right - left, 1e-12)
        enters, leaves = (-left / run).clip(0, 1), ((side - left) / run).clip(0, 1)
        widths = (leaves - enters) * (left.clip(0, side) + right.clip(0, side)) / 2 + (1 - leaves) * side
        areas[row] = (widths * (ys[1] - ys[0])).sum(axis=1)
    return areas
