"""How much of each patch a shape covers."""

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_npc.cohort.annotations.shapes import Points, polygons_in
from wsi_npc.geometry import Integers

Shares = NDArray[np.float64]

_DIRECT_WORK = 4_000  # vertices times patches, below which cutting the shape down first gains nothing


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
        shares[crossed] = self._areas(shape, touched[crossed]) / self.side**2
        return touched, shares

    def _areas(self, shape: shapely.Geometry, squares: Integers) -> Shares:
        if len(squares) <= 4 or len(squares) * shapely.get_num_coordinates(shape) <= _DIRECT_WORK:
            return np.asarray(shapely.area(shapely.intersection(shape, self.boxes[squares])))
        # An intersection costs as much as the shape has vertices, so each half gets only its own piece.
        corners = self.corners[squares]
        areas = np.empty(len(squares))
        for half in np.array_split(np.argsort(corners[:, np.ptp(corners, axis=0).argmax()]), 2):
            window = shapely.box(*corners[half].min(axis=0) - 1, *corners[half].max(axis=0) + self.side + 1)
            piece = shapely.MultiPolygon(polygons_in(shape.intersection(window)))
            areas[half] = self._areas(piece, squares[half])
        return areas
