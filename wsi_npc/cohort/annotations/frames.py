"""The coordinate frames that annotation tools draw in."""

from dataclasses import dataclass
from typing import get_args

import shapely

from wsi_npc.errors import InputError
from wsi_npc.geometry import Canvas
from wsi_npc.settings import Frame

FRAMES: tuple[Frame, ...] = get_args(Frame)


@dataclass(frozen=True)
class SlideGeometry:
    """All that annotations need of a slide.

    `mpp` is µm per level-0 pixel in x and y. `centre_offset_nm` leads from the glass's centre to the scan's.
    """

    canvas: Canvas
    mpp: tuple[float, float] | None = None
    centre_offset_nm: tuple[float, float] | None = None


@dataclass(frozen=True)
class Drawing:
    """A shape as its file has it. `name` is empty without a class, and `shape` is empty for a point or line."""

    name: str
    shape: shapely.Geometry
    frame: Frame


def to_canvas(shape: shapely.Geometry, frame: Frame, canvas: Canvas) -> shapely.Geometry:
    match frame:
        case "canvas":
            return shape
        case "qupath":  # cropped to the scanned part
            return shapely.transform(shape, lambda points: points + canvas.bounds[:2])
        case "cytomine":  # y runs up from the bottom
            return shapely.transform(shape, lambda points: points * (1, -1) + (0, canvas.height))
    raise InputError(f"There is no frame '{frame}'. Give --annotation-frame one of {', '.join(FRAMES)}.")
