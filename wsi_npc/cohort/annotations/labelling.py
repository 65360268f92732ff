"""Patch labels from outlines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from wsi_npc.cohort.annotations.coverage import Squares
from wsi_npc.cohort.annotations.outlines import Outline
from wsi_npc.cohort.annotations.shapes import joined, polygons_in, repaired
from wsi_npc.cohort.names import id_key, spellings
from wsi_npc.errors import InputError
from wsi_npc.geometry import Integers

MAX_OVERLAPS = 500_000
_NESTED_SHARE = 0.9  # a hand-drawn inner outline may stray a little over the outer one
_ROUNDING = 1e-9


@dataclass(frozen=True)
class PatchLabels:
    """`labels` index `classes`, with −1 for unlabelled. `conflicts` counts the patches that several classes claim."""

    classes: tuple[str, ...]
    labels: Integers
    conflicts: int


def label_patches(outlines: Sequence[Outline], coords: Integers, extent: float, min_cover: float = 0.5) -> PatchLabels:
    """Label each patch with the one class that covers at least `min_cover` of it. Inner outlines beat outer ones."""
    if not 0 < min_cover <= 1:
        raise InputError(f"--min-cover is a share of a patch, above 0 and at most 1, not {min_cover:g}.")
    classes = dict(sorted(spellings(outline.name for outline in outlines).items()))
    numbers = {key: number for number, key in enumerate(classes)}
    parts = [(numbers[id_key(o.name)], part) for o in outlines for part in polygons_in(repaired(o.shape))]
    patches = Squares(np.asarray(coords, dtype=np.float64).reshape(-1, 2), extent)
    labels = np.full(len(coords), -1, dtype=np.int64)
    claims = np.zeros(len(coords), dtype=np.int64)
    for number, shapes in _without_inner_outlines(parts).items():
        cover = np.zeros(len(coords))
        for region in polygons_in(joined(shapes)):
            touched, shares = patches.cover(region)
            cover[touched] += shares
        claimed = (cover > 0) & (cover >= min_cover - _ROUNDING)
        labels[claimed] = number
        claims += claimed
    labels[claims > 1] = -1
    return PatchLabels(tuple(classes.values()), labels, int((claims > 1).sum()))


def _without_inner_outlines(parts: list[tuple[int, shapely.Polygon]]) -> dict[int, list[shapely.Geometry]]:
    """Each class's shapes, less the outlines of other classes that nest in them."""
    numbers = np.array([number for number, _ in parts])
    tree = shapely.STRtree([part for _, part in parts])
    areas = shapely.area(tree.geometries)
    by_class: dict[int, list[shapely.Geometry]] = {}
    overlaps = 0
    for number, outer in parts:
        near = tree.query(outer)
        rivals = near[(numbers[near] != number) & (areas[near] < outer.area * (1 - _ROUNDING))]
        overlaps += len(rivals)
        if overlaps > MAX_OVERLAPS:
            raise InputError(f"More than {MAX_OVERLAPS:,} pairs of outlines overlap. Drop a class with --ignore-class.")
        inner = [shape for shape in tree.geometries[rivals] if _nests(shape, outer)]
        by_class.setdefault(number, []).append(outer.difference(joined(inner)) if inner else outer)
    return by_class


def _nests(inner: shapely.Polygon, outer: shapely.Polygon) -> bool:
    shapely.prepare(outer)
    if not outer.intersects(inner):
        return False
    if outer.covers(inner):
        return True
    # Two drawings of the same region lie mostly in each other: that is a conflict.
    return bool(_NESTED_SHARE * inner.area <= outer.intersection(inner).area < _NESTED_SHARE * outer.area)
