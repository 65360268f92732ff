"""Patch labels from outlines."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from wsi_npc.cohort.annotations.coverage import Squares
from wsi_npc.cohort.annotations.outlines import Outline
from wsi_npc.cohort.annotations.shapes import joined, polygons_in, repaired
from wsi_npc.cohort.names import id_key, spellings
from wsi_npc.errors import InputError
from wsi_npc.geometry import Integers, Mask

MAX_CLASSES = 1_000
MAX_OVERLAPS = 500_000
_NESTED_SHARE = 0.9  # a hand-drawn inner outline may stray a little over the outer one
_ROUNDING = 1e-9

Shapes = list[shapely.Geometry]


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
    if len(classes) > MAX_CLASSES:
        raise InputError(f"The outlines have more than {MAX_CLASSES:,} classes. Name them by class, not one by one.")
    numbers = {key: number for number, key in enumerate(classes)}
    parts = [(numbers[id_key(o.name)], part) for o in outlines for part in polygons_in(repaired(o.shape))]
    if not parts or not len(coords):
        return PatchLabels(tuple(classes.values()), np.full(len(coords), -1, dtype=np.int64), 0)
    corners = np.asarray(coords, dtype=np.float64)
    own, nested = _separate_nested(parts)
    patches = Squares(corners, extent)
    claims = np.array([_covered(patches, own[number], min_cover) for number in range(len(classes))])
    # On a nested outline's edge both classes can cover enough.
    contested = np.flatnonzero(claims.sum(axis=0) > 1)
    patches, rival_claims = Squares(corners[contested], extent), claims[:, contested]
    for (outer, inner), shapes in nested.items():
        if (rival_claims[outer] & rival_claims[inner]).any():
            claims[outer, contested[rival_claims[inner] & _covered(patches, shapes, min_cover)]] = False
    labels = np.where(claims.sum(axis=0) == 1, claims.argmax(axis=0), -1)
    return PatchLabels(tuple(classes.values()), labels, int((labels[contested] < 0).sum()))


def _covered(patches: Squares, shapes: Shapes, min_cover: float) -> Mask:
    cover = np.zeros(len(patches.boxes))
    for region in polygons_in(joined(shapes)):
        touched, shares = patches.cover(region)
        cover[touched] += shares
    return (cover > 0) & (cover >= min_cover - _ROUNDING)


def _separate_nested(
    parts: list[tuple[int, shapely.Polygon]],
) -> tuple[dict[int, Shapes], dict[tuple[int, int], Shapes]]:
    """Each class's shapes less those that nest in them, and the nested shapes by outer and inner class."""
    numbers = np.array([number for number, _ in parts])
    tree = shapely.STRtree([part for _, part in parts])
    areas = shapely.area(tree.geometries)
    own: dict[int, Shapes] = defaultdict(list)
    nested: dict[tuple[int, int], Shapes] = defaultdict(list)
    overlaps = 0
    for number, outer in parts:
        near = tree.query(outer)
        overlaps += len(near) - 1
        if overlaps > 2 * MAX_OVERLAPS:
            raise InputError(f"More than {MAX_OVERLAPS:,} pairs of outlines overlap. Drop a class with --ignore-class.")
        rivals = near[(numbers[near] != number) & (areas[near] < outer.area * (1 - _ROUNDING))]
        inner = [parts[rival] for rival in rivals if _nests(parts[rival][1], outer)]
        own[number].append(outer.difference(joined([shape for _, shape in inner])) if inner else outer)
        for inner_number, shape in inner:
            nested[number, inner_number].append(shape)
    return own, nested


def _nests(inner: shapely.Polygon, outer: shapely.Polygon) -> bool:
    shapely.prepare(outer)
    if not outer.intersects(inner):
        return False
    if outer.covers(inner):
        return True
    # Two drawings of the same region lie mostly in each other: that is a conflict.
    return bool(_NESTED_SHARE * inner.area <= outer.intersection(inner).area < _NESTED_SHARE * outer.area)
