"""The session files of the Sedeen viewer."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import shapely

from wsi_npc.cohort.annotations.frames import Drawing, fit_by_size
from wsi_npc.cohort.annotations.naming import colour_class, given_name
from wsi_npc.cohort.annotations.shapes import NO_AREA, ellipse, is_open, points, polygon, rectangle
from wsi_npc.geometry import Canvas
from wsi_npc.settings import Frame


def read_sedeen(root: Element, canvas: Canvas, frame: Frame | None) -> Iterator[Drawing]:
    images = root.findall("{*}image")
    if len(images) > 1:
        raise ValueError(f"it holds {len(images)} images, where a slide has one")
    for image in images:
        own_frame: Frame = "canvas"
        scale = 1.0, 1.0
        # Its pixel size is no guide: 1 stands for unknown.
        if frame is None and (size := image.findtext("{*}dimensions", "").strip()):
            width, height = points([size.split(",")])[0].tolist()
            own_frame, scale = fit_by_size(width, height, canvas, None)
        for graphic in image.iterfind("{*}overlays/{*}graphic"):
            pen = graphic.find("{*}pen")
            colour = colour_class(None if pen is None else pen.get("color"))
            name = given_name(graphic.get("description")) or given_name(graphic.get("name")) or colour
            yield Drawing(name, _area(graphic), own_frame, scale=scale)


def _area(graphic: Element) -> shapely.Geometry:
    corners = points([(point.text or "").split(",") for point in graphic.iterfind("{*}point-list/{*}point")])
    match graphic.get("type", "").strip().lower():
        case "rectangle" if len(corners) == 2:
            return rectangle(corners)
        case "polygon" | "rectangle":
            return polygon(corners)
        case "polyline" if not is_open(corners):
            return polygon(corners)
        case "ellipse" if len(corners) >= 2:
            return ellipse(corners)
    return NO_AREA
