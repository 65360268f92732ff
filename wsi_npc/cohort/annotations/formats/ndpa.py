"""Hamamatsu's NDPA, in nanometres from the centre of the glass."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from wsi_npc.cohort.annotations.frames import Drawing, OtherScanError, SlideGeometry
from wsi_npc.cohort.annotations.naming import colour_class
from wsi_npc.cohort.annotations.shapes import NO_AREA, Points, ellipse, is_open, number, points, polygon


def read_ndpa(root: Element, slide: SlideGeometry) -> Iterator[Drawing]:
    if slide.mpp is None:
        raise OtherScanError("is in nanometres, and the slide's resolution is unknown. Give it with --slide-mpp.")
    nm_per_pixel = 1000 * np.array(slide.mpp)
    centre = np.array([slide.canvas.width, slide.canvas.height]) / 2
    origin = centre - np.array(slide.centre_offset_nm or (0, 0)) / nm_per_pixel
    for view in root.iterfind("{*}ndpviewstate"):
        for annotation in view.iterfind("{*}annotation"):
            name = view.findtext("{*}title", "").strip() or colour_class(annotation.get("color"))
            shape = shapely.transform(_area(annotation), lambda corners: corners / nm_per_pixel + origin)
            yield Drawing(name, shape, "canvas")


def _area(annotation: Element) -> shapely.Geometry:
    if annotation.get("type", "").strip().lower() == "circle":
        radius = number(annotation.findtext("{*}radius", "0"))
        return ellipse(_places([annotation]) + np.array([[-radius], [radius]]))
    corners = _places(annotation.findall("{*}pointlist/{*}point"))
    is_line = annotation.findtext("{*}closed", "1").strip() == "0" and is_open(corners)
    return NO_AREA if is_line else polygon(corners)


def _places(elements: list[Element]) -> Points:
    return points([(element.findtext("{*}x"), element.findtext("{*}y")) for element in elements])
