"""GeoJSON as every version of QuPath writes it, and as Cytomine does."""

from collections.abc import Iterator
from typing import Any

from wsi_npc.cohort.annotations.frames import Drawing, Grounds
from wsi_npc.cohort.annotations.naming import given_name
from wsi_npc.cohort.annotations.shapes import multipolygons
from wsi_npc.settings import Frame

_CAPTION_KEYS = ("label", "class", "class_name", "name")
_QUPATH_KEYS = {"objectType", "object_type", "isLocked"}
_OLD_OBJECT_IDS = ("PathDetectionObject", "PathCellObject", "PathTileObject", "PathRootObject", "TMACoreObject")


def read_geojson(document: Any) -> Iterator[Drawing]:
    features = list(_features(document))
    # Cytomine leaves the key out of an outline without a term, so one feature speaks for the file.
    frame: Frame = "cytomine" if any("path_class_name" in _properties(f) for f in features) else "qupath"
    grounds: Grounds = "tool" if frame == "cytomine" else _grounds(features)
    annotations = list(filter(_is_annotation, features))
    shapes = multipolygons([_polygons(feature["geometry"]) for feature in annotations])
    for feature, shape in zip(annotations, shapes, strict=True):
        properties = _properties(feature)
        name = _class_name(properties.get("classification") or properties.get("path_class_name"))
        yield Drawing(name, shape, frame, "" if name else _caption(properties), grounds)


def _caption(properties: dict[str, Any]) -> str:
    captions = [_class_name(properties[key]) for key in _CAPTION_KEYS if key in properties]
    return next(filter(given_name, captions), captions[0] if captions else "")


def _grounds(features: list[dict[str, Any]]) -> Grounds:
    """Cytomine's older exports are upside down, and have no class or other mark to know them by."""
    keys = {key for feature in features for key in _properties(feature)}
    if keys & _QUPATH_KEYS:
        return "tool"
    return "custom" if keys & {"classification", *_CAPTION_KEYS} else "none"


def _features(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for item in node:
            yield from _features(item)
    elif not isinstance(node, dict):
        raise ValueError("it is not GeoJSON")
    elif "features" in node:
        yield from _features(node["features"])
    elif "geometry" in node or node.get("type") == "Feature":
        yield node
        yield from _features(_properties(node).get("childObjects") or [])
    elif "coordinates" in node or "geometries" in node:
        yield {"geometry": node}
    else:
        raise ValueError("it holds no GeoJSON features")


def _properties(feature: dict[str, Any]) -> dict[str, Any]:
    properties = feature.get("properties") or {}
    if not isinstance(properties, dict):
        raise ValueError("a feature's properties are not an object")
    return properties


def _is_annotation(feature: dict[str, Any]) -> bool:
    properties = _properties(feature)
    kind = properties.get("objectType") or properties.get("object_type") or "annotation"
    return str(kind).strip().lower() == "annotation" and feature.get("id") not in _OLD_OBJECT_IDS


def _class_name(classification: Any) -> str:
    """Derived classes are named as QuPath shows them, "Tumor: Positive"."""
    if isinstance(classification, list):
        return ": ".join(filter(None, map(_class_name, classification)))
    if isinstance(classification, dict):
        return _class_name(classification.get("names") or [classification.get(key) for key in ("parentClass", "name")])
    return "" if classification is None else str(classification).strip()


def _polygons(geometry: Any) -> list[Any]:
    if geometry is None:
        return []
    match geometry["type"]:
        case "Polygon":
            return [geometry["coordinates"]]
        case "MultiPolygon":
            return list(geometry["coordinates"])
        case "GeometryCollection":
            return [polygon for part in geometry["geometries"] for polygon in _polygons(part)]
        case "Point" | "MultiPoint" | "LineString" | "MultiLineString":
            return []
    raise ValueError(f"'{geometry['type']}' is not a GeoJSON geometry")
