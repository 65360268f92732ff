"""Valid areas from what people draw. Bad coordinates raise ValueError, to which the caller adds the file's name."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

MAX_COORDINATE = 1e8
MAX_SELF_CROSSINGS = 10_000
NO_AREA = shapely.Polygon()

Points = NDArray[np.float64]


def points(pairs: Sequence[Sequence[object]]) -> Points:
    """An (N, 2) array from x, y pairs of numbers or text, with a decimal point or comma."""
    if not all(isinstance(pair, list | tuple) and len(pair) >= 2 for pair in pairs):
        raise ValueError("a point is not a pair of numbers")
    return _in_range(np.array([(_number(pair[0]), _number(pair[1])) for pair in pairs]).reshape(-1, 2))


def _number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, float | int | str):
        raise ValueError("a coordinate is missing")
    return float(value.replace(",", ".") if isinstance(value, str) else value)


def _in_range(coordinates: Points) -> Points:
    if not (np.abs(coordinates) <= MAX_COORDINATE).all():
        raise ValueError(f"a coordinate is not a number within ±{MAX_COORDINATE:,.0f}")
    return coordinates


def polygon(shell: Points, holes: Sequence[Points] = ()) -> shapely.Geometry:
    if len(shell) < 3:
        return NO_AREA
    return repaired(shapely.Polygon(shell, [hole for hole in holes if len(hole) >= 3]))


def ellipse(corners: Points) -> shapely.Geometry:
    """The ellipse in the box with two opposite corners."""
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return polygon(corners.mean(axis=0) + circle * np.ptp(corners, axis=0) / 2)


def from_wkt(text: str) -> shapely.Geometry:
    if text.upper().count("GEOMETRYCOLLECTION") > 100:  # GEOS parses these recursively
        raise ValueError("geometry collections are nested too deeply")
    with np.errstate(all="ignore"):
        shape = shapely.force_2d(shapely.from_wkt(" ".join(text.split())))
    _in_range(shapely.get_coordinates(shape))
    return joined([repaired(part) for part in polygons_in(shape)])


def joined(shapes: Sequence[shapely.Geometry]) -> shapely.Geometry:
    areas = [shape for shape in shapes if not shape.is_empty]
    if len(areas) <= 1:
        return areas[0] if areas else NO_AREA
    return shapely.disjoint_subset_union_all(areas)


def polygons_in(shape: shapely.Geometry) -> list[shapely.Polygon]:
    if hasattr(shape, "geoms"):
        return [found for part in shape.geoms for found in polygons_in(part)]
    return [shape] if isinstance(shape, shapely.Polygon) and not shape.is_empty else []


def repaired(shape: shapely.Geometry) -> shapely.Geometry:
    if shape.is_valid:
        return shape
    _refuse_scribble(shape)
    # "structure" fills a loop that the pen went round twice, where the default would cut it out.
    return shapely.make_valid(shape, method="structure", keep_collapsed=False)


def _refuse_scribble(shape: shapely.Geometry) -> None:
    """Repair takes time in proportion to the crossings, which can grow with the square of the points."""
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(shape))]
    ends = np.concatenate([np.stack([ring[:-1], ring[1:]], axis=1) for ring in rings])
    edges = shapely.linestrings(ends[(ends[:, 0] != ends[:, 1]).any(axis=1)])
    tree = shapely.STRtree(edges)
    meetings = 0
    for start in range(0, len(edges), 16):
        batch = edges[start : start + 16]
        meetings += tree.query(batch, predicate="intersects").shape[1] - 3 * len(batch)  # less itself and neighbours
        if meetings > 2 * MAX_SELF_CROSSINGS:
            raise ValueError(f"an outline crosses itself more than {MAX_SELF_CROSSINGS:,} times")
