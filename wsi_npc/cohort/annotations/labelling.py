"""Patch labels from outlines."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from wsi_npc.cohort.annotations.coverage import Squares
from wsi_npc.cohort.annotations.edges import lie_apart
from wsi_npc.cohort.annotations.outlines import Outline
from wsi_npc.cohort.annotations.shapes import gathered, joined, polygons_in, repaired
from wsi_npc.cohort.names import id_key, spellings
from wsi_npc.errors import InputError
from wsi_npc.geometry import Integers, Mask

MAX_CLASSES = 1_000
MAX_OVERLAPS = 500_000
_NESTED_SHARE = 0.9  # a hand-drawn inner outline may stray a little over the outer one
_ROUNDING = 1e-9
_NO_CLASS = -1

Shapes = list[shapely.Geometry]


@dataclass(frozen=True)
class PatchLabels:
    """`labels` index `classes`, with −1 for unlabelled. `conflicts` counts the patches that several classes claim."""

    classes: tuple[str, ...]
    labels: Integers
    conflicts: int


@dataclass(frozen=True)
class _Layer:
    """What shows of a layer: each class's own shapes, and those that nest in another's, by outer and inner class.

    No two shapes in one list overlap.
    """

    own: dict[int, Shapes]
    nested: dict[tuple[int, int], Shapes]


def label_patches(outlines: Sequence[Outline], coords: Integers, extent: float, min_cover: float = 0.5) -> PatchLabels:
    """Label each patch with the one class that covers at least `min_cover` of it.

    Higher layers hide lower ones, and within a layer inner outlines beat outer ones.
    """
    if not 0 < min_cover <= 1:
        raise InputError(f"--min-cover is a share of a patch, above 0 and at most 1, not {min_cover:g}.")
    classes = dict(sorted(spellings(outline.name for outline in outlines).items()))
    if len(classes) > MAX_CLASSES:
        raise InputError(f"The outlines have more than {MAX_CLASSES:,} classes. Name them by class, not one by one.")
    if not classes or not len(coords):
        return PatchLabels(tuple(classes.values()), np.full(len(coords), -1, dtype=np.int64), 0)
    layers = _layers(outlines, {key: number for number, key in enumerate(classes)})
    patches = Squares(np.asarray(coords, dtype=np.float64), extent)
    claims = np.zeros((len(classes), len(coords)), dtype=bool)
    for number in range(len(classes)):
        claims[number] = _covered(
            patches, [shape for layer in layers for shape in layer.own.get(number, [])], min_cover
        )
    contested = np.flatnonzero(claims.sum(axis=0) > 1)
    if len(contested):
        rivals = Squares(patches.corners[contested], extent)
        claims[:, contested] = _settled(claims[:, contested], layers, rivals, min_cover)
    labels = np.where(claims.sum(axis=0) == 1, claims.argmax(axis=0), -1)
    return PatchLabels(tuple(classes.values()), labels, int((labels[contested] < 0).sum()))


def _layers(outlines: Sequence[Outline], numbers: Mapping[str, int]) -> list[_Layer]:
    """From the top down, each less what those above it hide."""

    def number_of(outline: Outline) -> int:
        return numbers.get(id_key(outline.name), _NO_CLASS)

    levels = sorted({outline.layer for outline in outlines}, reverse=True)
    if len(levels) == 1 and _lie_apart(outlines):
        by_class: dict[int, Shapes] = defaultdict(list)
        for outline in outlines:
            by_class[number_of(outline)].append(outline.shape)
        return [_Layer(by_class, {})]
    layers = []
    above: Shapes = []
    for level in levels:
        drawn = (outline for outline in outlines if outline.layer == level)
        parts = [(number_of(outline), part) for outline in drawn for part in polygons_in(repaired(outline.shape))]
        own, nested = _separate_nested(parts)
        hidden = joined(above)
        layers.append(
            _Layer(
                {number: _showing(shapes, hidden) for number, shapes in own.items()},
                {pair: _showing(shapes, hidden) for pair, shapes in nested.items() if _NO_CLASS not in pair},
            )
        )
        above += [part for _, part in parts]
    return layers


def _lie_apart(outlines: Sequence[Outline]) -> bool:
    files = {outline.apart_in for outline in outlines}
    return (len(files) == 1 and None not in files) or lie_apart([outline.shape for outline in outlines])


def _showing(shapes: Shapes, hidden: shapely.Geometry) -> Shapes:
    whole = joined(shapes)
    return [whole if hidden.is_empty else gathered([whole.difference(hidden)])]


def _settled(claims: Mask, layers: Sequence[_Layer], patches: Squares, min_cover: float) -> Mask:
    """On the edge of a nested outline or of a higher layer, two classes can cover enough. Keep the winner's claim."""
    kept = claims.copy()
    for layer in layers:
        for (outer, inner), shapes in layer.nested.items():
            if (claims[outer] & claims[inner]).any():
                kept[outer] &= ~(claims[inner] & _covered(patches, shapes, min_cover))
    for layer in reversed(layers[:-1]):
        its_claims = np.array(
            [_covered(patches, layer.own.get(number, []), min_cover) for number in range(len(claims))]
        )
        decided = its_claims.sum(axis=0) == 1
        kept[:, decided] = its_claims[:, decided]
    return kept


def _covered(patches: Squares, shapes: Shapes, min_cover: float) -> Mask:
    covered = np.zeros(len(patches.corners), dtype=bool)
    near, shares = patches.cover(shapes)
    covered[near] = (shares > 0) & (shares >= min_cover - _ROUNDING)
    return covered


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
