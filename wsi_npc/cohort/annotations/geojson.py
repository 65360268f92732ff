"""GeoJSON as every version of QuPath writes it, and as Cytomine does."""

from collections.abc import Iterator
from typing import Any

import shapely

from wsi_npc.cohort.annotations.frames import Drawing
from wsi_npc.cohort.annotations.shapes import NO_AREA, joined, points, polygon
from wsi_npc.settings import Frame

_OLD_OBJECT_IDS = ("PathDetectionObject", "PathCellObject", "PathTileObject", "PathRootObject", "TMACoreObject")


def read_geojson(document: Any) -> Iterator[Drawing]:
    features = list(_features(document))
    # Cytomine leaves the key out of an outline without a term, so one feature speaks for the file.
    frame: Frame = "cytomine" if any("path_class_name" in _properties(f) for f in features) else "qupath"
    for feature in filter(_is_annotation, features):
        properties = _properties(feature)
        name = _class_name(properties.get("classification") or properties.get("path_class_name"))
        yield Drawing(name, _area(feature["geometry"]), frame)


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


def _area(geometry: Any) -> shapely.Geometry:
    if geometry is None:
        return NO_AREA
    match geometry["type"]:
        case "Polygon":
            return _polygon(geometry["coordinates"])
        case "MultiPolygon":
            return joined([_polygon(rings) for rings in geometry["coordinates"]])
        case "GeometryCollection":
            return joined([_area(part) for part in geometry["geometries"]])
        case "Point" | "MultiPoint" | "LineString" | "MultiLineString":
            return NO_AREA
    raise ValueError(f"'{geometry['type']}' is not a GeoJSON geometry")


def _polygon(rings: Any) -> shapely.Geometry:
    if not isinstance(rings, list):
        raise ValueError("a polygon's coordinates are not a list")
    return polygon(points(rings[0]), [points(ring) for ring in rings[1:]]) if rings else NO_AREA
