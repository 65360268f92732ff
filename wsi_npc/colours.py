"""The colours of classes and of tissue that was left out."""

import colorsys
from collections.abc import Sequence

from wsi_npc.geometry import Colour

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart. Vermilion is kept for the
# positive class, and orange comes late because it is the nearest to it.
POSITIVE_COLOUR: Colour = (213, 94, 0)
_PALETTE = [(0, 114, 178), (240, 228, 66), (0, 158, 115), (86, 180, 233), (204, 121, 167), (51, 34, 136), (230, 159, 0)]
LEFT_OUT_COLOURS: dict[str, Colour] = {
    "unread": (0, 0, 0),
    "blurred": (125, 125, 125),
    "ink": (150, 110, 60),
    "sparse": (190, 190, 160),
}


def class_colours(classes: Sequence[str], positive: str | None = None) -> list[Colour]:
    spare = (colorsys.hsv_to_rgb(0.618 * n % 1, 0.5, 120 + 50 * (n % 3)) for n in range(len(classes)))
    palette = _PALETTE if positive else [*_PALETTE, POSITIVE_COLOUR]
    colours = iter([*palette, *((int(red), int(green), int(blue)) for red, green, blue in spare)])
    return [POSITIVE_COLOUR if name == positive else next(colours) for name in classes]


def css_colour(colour: Colour) -> str:
    return "#" + bytes(colour).hex()
