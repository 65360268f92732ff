"""Colours and pages shared by all reports."""

import base64
import colorsys
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import simplejpeg

from wsi_npc.geometry import Colour, Pixels

if TYPE_CHECKING:
    import jinja2

RESEARCH_NOTICE = "Research use only. Not for diagnosis."
# Okabe and Ito's palette, which readers with any common colour blindness can tell apart. Vermilion is kept for the
# positive class, and orange comes late because it is the nearest to it.
POSITIVE_COLOUR: Colour = (213, 94, 0)
_PALETTE = [(0, 114, 178), (240, 228, 66), (0, 158, 115), (86, 180, 233), (204, 121, 167), (51, 34, 136), (230, 159, 0)]


def class_colours(classes: Sequence[str], positive: str | None = None) -> list[Colour]:
    spare = (colorsys.hsv_to_rgb(0.618 * n % 1, 0.5, 120 + 50 * (n % 3)) for n in range(len(classes)))
    colours = iter(
        [*_PALETTE, *([] if positive else [POSITIVE_COLOUR]), *((int(r), int(g), int(b)) for r, g, b in spare)]
    )
    return [POSITIVE_COLOUR if name == positive else next(colours) for name in classes]


def css_colour(colour: Colour) -> str:
    return "#" + bytes(colour).hex()


def data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def jpeg(pixels: Pixels, quality: int = 88) -> bytes:
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="444"))


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def interval(bounds: Sequence[float] | None) -> str:
    return f"{100 * bounds[0]:.1f}–{100 * bounds[1]:.1f}%" if bounds else "–"


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"percent": percent, "interval": interval, "data_url": data_url}
    environment.globals["research_notice"] = RESEARCH_NOTICE
    return environment


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)
