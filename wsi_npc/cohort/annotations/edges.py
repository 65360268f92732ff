"""Areas as arrays of edges, which need no repair however their rings touch."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_npc.geometry import Integers

Edges = NDArray[np.float64]  # rows of x0, y0, x1, y1

_PIECES_PER_EDGE = 30
_MOST_PIECES = 10_000_000
_TOUCHING = 1e-7  # pixels


def edges_of(shapes: Sequence[shapely.Geometry]) -> tuple[Edges, Integers]:
    """Each edge and the number of its shape. Edges rise with the area on their left; level ones are left out."""
    parts, shape_of_part = shapely.get_parts(np.array(shapes, dtype=object), return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
    kept = np.flatnonzero((np.diff(ring_of_point) == 0) & (np.diff(points[:, 1]) != 0))
    edges, ring = np.hstack([points[kept], points[kept + 1]]), ring_of_point[kept]
    x0, y0, x1, y1 = edges.T
    signed_areas = np.bincount(ring, (x0 + x1) * (y1 - y0), minlength=len(rings))
    is_shell = np.diff(part_of_ring, prepend=-1) != 0
    backwards = ((signed_areas > 0) != is_shell)[ring]
    edges[backwards] = edges[backwards][:, [2, 3, 0, 1]]
    return edges, shape_of_part[part_of_ring[ring]]


def _gaps_spanned(edges: Edges, axis: int, cuts: NDArray[np.float64]) -> tuple[Integers, Integers]:
    """The first gap between cuts that each edge lies in, and how many. Gap n ends at cut n."""
    starts, ends = edges[:, axis], edges[:, axis + 2]
    first = np.searchsorted(cuts, np.minimum(starts, ends), side="right")
    last = np.searchsorted(cuts, np.maximum(starts, ends), side="left")
    return first, np.maximum(last - first, 0) + 1


def cut_at(edges: Edges, axis: int, cuts: NDArray[np.float64]) -> tuple[Edges, Integers, Integers]:
    """Cut edges where x (axis 0) or y (axis 1) has these sorted values. Gives each piece, its gap and its edge."""
    first, counts = _gaps_spanned(edges, axis, cuts)
    edge = np.repeat(np.arange(len(edges)), counts)
    gap = first[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    pieces = edges[edge]
    is_cut = np.flatnonzero(counts[edge] > 1)
    limits = np.concatenate([[-np.inf], cuts, [np.inf]])
    along, across = pieces[is_cut, axis::2], pieces[is_cut, 1 - axis :: 2]
    clipped = along.clip(limits[gap[is_cut], None], limits[gap[is_cut] + 1, None])
    pieces[is_cut, axis::2] = clipped
    pieces[is_cut, 1 - axis :: 2] = across[:, :1] + (clipped - along[:, :1]) * np.diff(across) / np.diff(along)
    return pieces, gap, edge


def lie_apart(shapes: Sequence[shapely.Geometry]) -> bool:
    """Whether it is certain that no ring crosses, and no area overlaps, itself or another.

    This cuts the plane into level bands at every vertex. Outlines traced from pixels have few such bands, and are
    the ones that take long to repair and join. With too many bands the answer is False.
    """
    edges, shape = edges_of(shapes)
    if not len(edges):
        return True
    levels = np.unique(edges[:, 1::2])
    if _gaps_spanned(edges, 1, levels)[1].sum() > min(_PIECES_PER_EDGE * len(edges), _MOST_PIECES):
        return False
    pieces, band, edge = cut_at(edges, 1, levels)
    x0, y0, x1, y1 = pieces.T
    rises = y1 > y0
    top, bottom = np.where(rises, x0, x1), np.where(rises, x1, x0)
    order = np.lexsort((top, top + bottom, band))
    band, top, bottom = band[order], top[order], bottom[order]
    entering = np.where(rises, -1, 1)[order]
    # Pieces in the same place make one border, or none where a ring goes back along itself.
    moved = (np.diff(band) != 0) | (np.abs(np.diff(top)) > _TOUCHING) | (np.abs(np.diff(bottom)) > _TOUCHING)
    last = np.flatnonzero(np.append(moved, True))
    depth = np.cumsum(entering)[last]
    inside = np.cumsum(entering * (shape[edge[order]] + 1))[last]  # at depth 1, one more than the shape's number
    if not ((depth == 1) | ((depth == 0) & (inside == 0))).all():
        return False
    borders = last[np.diff(inside, prepend=0) != 0]
    swapped = (np.diff(top[borders]) < -_TOUCHING) | (np.diff(bottom[borders]) < -_TOUCHING)
    return not (swapped & (np.diff(band[borders]) == 0)).any()
