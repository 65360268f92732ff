"""The colours of classes and of tissue that was left out."""

import colorsys
import re
import zlib
from collections.abc import Sequence

from wsi_npc.geometry import Colour

# Mostly Okabe and Ito's palette, which readers with any common colour blindness can tell apart. Its yellow and orange
# are left out: over eosin, they look like the vermilion of tumour.
_VERMILION, _BLUE, _GREEN, _SKY = (213, 94, 0), (0, 114, 178), (0, 158, 115), (86, 220, 240)
_PALETTE = [_BLUE, _GREEN, _SKY, (51, 34, 136), (130, 220, 30), (0, 70, 50), (255, 60, 220)]
_USUAL_NAMES = {
    _VERMILION: r"npc|tumou?r|carcinoma|cancer|malignant",
    _BLUE: r"normal|benign|nnt",
    _GREEN: r"lhp|lympho\w*",
    _SKY: r"npi|stroma",
}
LEFT_OUT_COLOURS: dict[str, Colour] = {
    "unread": (0, 0, 0),
    "blurred": (125, 125, 125),
    "ink": (150, 110, 60),
    "sparse": (190, 190, 160),
}


def class_colours(classes: Sequence[str]) -> list[Colour]:
    """By name, whatever the order and the output. A class gives up its colour only if another here has it first."""
    keys = [name.strip().casefold() for name in classes]
    colours: dict[str, Colour] = {}
    for colour, pattern in _USUAL_NAMES.items():
        for key in sorted(key for key in keys if re.fullmatch(rf"[\d\W_]*({pattern})", key))[:1]:
            colours[key] = colour
    for number, key in enumerate(sorted(set(keys) - colours.keys())):
        unusual = [colour for colour in _PALETTE if colour not in _USUAL_NAMES]
        start = zlib.crc32(key.encode(errors="backslashreplace")) % len(unusual)
        liked = [*unusual[start:], *unusual[:start], *_PALETTE]
        red, green, blue = colorsys.hsv_to_rgb(0.618 * number % 1, 0.5, 120 + 50 * (number % 3))
        colours[key] = next((c for c in liked if c not in colours.values()), (int(red), int(green), int(blue)))
    return [colours[key] for key in keys]


def css_colour(colour: Colour) -> str:
    return "#" + bytes(colour).hex()
