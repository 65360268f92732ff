"""ASAP's XML."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from wsi_npc.cohort.annotations.frames import Drawing
from wsi_npc.cohort.annotations.shapes import NO_AREA, points, polygon

_AREA_TYPES = ("polygon", "rectangle", "spline")


def read_asap(root: Element) -> Iterator[Drawing]:
    for annotation in root.iterfind("{*}Annotations/{*}Annotation"):
        group = annotation.get("PartOfGroup", "").strip()
        corners = sorted(annotation.iterfind("{*}Coordinates/{*}Coordinate"), key=lambda c: float(c.get("Order", 0)))
        encloses = annotation.get("Type", "polygon").strip().lower() in _AREA_TYPES
        shape = polygon(points([(corner.get("X"), corner.get("Y")) for corner in corners])) if encloses else NO_AREA
        yield Drawing("" if group == "None" else group, shape, "canvas", annotation.get("Name", "").strip())
