"""Aperio ImageScope's XML, in which an `Annotation` is a layer of regions."""

import math
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from wsi_npc.cohort.annotations.frames import Drawing, SlideGeometry, scale_by_resolution
from wsi_npc.cohort.annotations.shapes import (
    NO_AREA,
    Points,
    ellipse,
    gap_of,
    is_open,
    joined,
    number,
    points,
    polygon,
    rectangle,
    repaired,
)
from wsi_npc.settings import Frame

MAX_OPEN_STROKES = 5_000
_AUTOMATIC_NAME = re.compile(r"layer \d+|description|", re.IGNORECASE)
_JOIN_GAP = 0.05  # between two strokes, as a share of the gap that the first leaves open


def read_aperio(root: Element, slide: SlideGeometry, frame: Frame | None) -> Iterator[Drawing]:
    """A `frame` that the user gave is in the slide's own pixels, whatever resolution the file states."""
    stated_mpp = number(root.get("MicronsPerPixel", "").strip() or 0)
    scale = 1.0 if frame else scale_by_resolution(stated_mpp, slide)
    for layer in root.iterfind("{*}Annotation"):
        regions = layer.findall("{*}Regions/{*}Region")
        negative = [region for region in regions if _is_negative(region)]
        holes = shapely.STRtree([repaired(hole) for hole in _shapes(negative)])
        own_name, fallback = _given_name(layer.get("Name")), _attribute_name(layer) or _colour_name(layer)
        by_name: dict[str, list[Element]] = {}
        for region in regions:
            if not _is_negative(region):
                by_name.setdefault(own_name or _given_name(region.get("Text")) or fallback, []).append(region)
        for name, named in by_name.items():
            for shape in _shapes(named):
                yield Drawing(name, _without(holes, shape), "canvas", scale=(scale, scale))


def _without(holes: shapely.STRtree, shape: shapely.Geometry) -> shapely.Geometry:
    near = holes.geometries[holes.query(shape)]
    if not len(near):
        return shape
    shape = repaired(shape)
    # A region inside a hole is an island, and stays.
    return shape.difference(joined([hole for hole in near if not hole.covers(shape)]))


def _is_negative(region: Element) -> bool:
    return region.get("NegativeROA", "").strip().lower() in ("1", "true")


def _given_name(text: str | None) -> str:
    name = (text or "").strip()
    return "" if _AUTOMATIC_NAME.fullmatch(name) else name


def _attribute_name(layer: Element) -> str:
    attribute = layer.find("{*}Attributes/{*}Attribute")
    return "" if attribute is None else _given_name(attribute.get("Value")) or _given_name(attribute.get("Name"))


def _colour_name(layer: Element) -> str:
    colour = layer.get("LineColor", "").strip()
    return f"colour-{(int(colour) & 0xFFFFFF).to_bytes(3, 'little').hex()}" if colour.isdecimal() else ""


def _shapes(regions: list[Element]) -> Iterator[shapely.Geometry]:
    open_strokes = []
    for region in regions:
        corners = points([(vertex.get("X"), vertex.get("Y")) for vertex in region.iterfind("{*}Vertices/*")])
        match region.get("Type", "0").strip().lower(), len(corners):
            case "2" | "ellipse", 2:
                yield ellipse(corners)
            case "1" | "rectangle", 2:
                yield rectangle(corners)
            case "0", count if count >= 2 and is_open(corners):
                open_strokes.append(corners)
            case "0" | "1" | "2" | "polygon" | "rectangle" | "ellipse", _:
                yield polygon(corners)
            case _:  # arrows, rulers and pins
                yield NO_AREA
    yield from map(polygon, _join_strokes(open_strokes))


def _join_strokes(strokes: list[Points]) -> Iterator[Points]:
    """Strokes that meet end to end are one outline if together they close it; any other closes itself."""
    if len(strokes) > MAX_OPEN_STROKES:
        raise ValueError(f"a layer has more than {MAX_OPEN_STROKES:,} open strokes")
    ends = np.array([stroke[[0, -1]] for stroke in strokes])
    for index, stroke in enumerate(strokes):
        if np.isinf(ends[index]).any():
            continue
        ends[index] = np.inf
        chain, pieces = [stroke], [stroke]
        reach = _JOIN_GAP * gap_of(stroke)
        closed = gap_of(stroke) <= reach
        while not closed:
            distances = np.linalg.norm(ends - chain[-1][-1], axis=2)
            nearest, end = divmod(int(distances.argmin()), 2)
            next_reach = max(reach, _JOIN_GAP * gap_of(strokes[nearest]))
            if distances[nearest, end] > next_reach:
                break
            reach, ends[nearest] = next_reach, np.inf
            pieces.append(strokes[nearest])
            chain.append(strokes[nearest][::-1] if end else strokes[nearest])
            closed = math.dist(chain[-1][-1], stroke[0]) <= reach
        if closed:
            yield np.concatenate(chain)
        else:
            yield from pieces
