"""The Digital Slide Archive's JSON, as HistomicsUI and its API give it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
import shapely.affinity

from wsi_npc.cohort.annotations.frames import Drawing
from wsi_npc.cohort.annotations.naming import given_name
from wsi_npc.cohort.annotations.shapes import (
    NO_AREA,
    Points,
    ellipse,
    is_open,
    multipolygons,
    number,
    points,
    rectangle,
)


def dsa_layers(document: Any) -> list[dict[str, Any]]:
    """Empty when the document is of another kind."""
    items = document if isinstance(document, list) else [document]
    layers = [item.get("annotation", item) for item in items if isinstance(item, dict)]
    return [layer for layer in layers if isinstance(layer, dict) and "elements" in layer]


def read_dsa(layers: list[dict[str, Any]]) -> Iterator[Drawing]:
    for layer in layers:
        for element in layer["elements"]:
            group = given_name(element.get("group"))
            label = given_name((element.get("label") or {}).get("value"))
            name = ("" if group == "default" else group) or label or given_name(layer.get("name"))
            # Its tile sources may or may not crop a slide to its bounds.
            yield Drawing(name, _area(element), "canvas", grounds="custom")


def _area(element: dict[str, Any]) -> shapely.Geometry:
    match element["type"].strip().lower():
        case "polyline" if element.get("closed") or not is_open(points(element["points"])):
            return multipolygons([[[element["points"], *(element.get("holes") or [])]]])[0]
        case "circle":
            return ellipse(_box(element, 2 * number(element["radius"]), 2 * number(element["radius"])))
        case "rectangle" | "rectanglegrid" | "ellipse" as kind:
            box = _box(element, number(element["width"]), number(element["height"]))
            upright = ellipse(box) if kind == "ellipse" else rectangle(box)
            ((radians, _),) = points([(element.get("rotation", 0), 0)])
            return shapely.affinity.rotate(upright, radians, use_radians=True)
    return NO_AREA


def _box(element: dict[str, Any], width: float, height: float) -> Points:
    centre, size = points([element["center"], (width, height)])
    return np.array([centre - size / 2, centre + size / 2])
