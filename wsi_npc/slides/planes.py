"""What every reader offers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

from wsi_npc.errors import SlideError
from wsi_npc.geometry import Box, Canvas, Colour, Pixels

WHITE: Colour = (255, 255, 255)
LEVEL_TOLERANCE = 1.02  # 0.505 µm/px serves for 0.5
SYNTHETIC_MARK = "wsi-npc-synthetic"
_STAIN_SPREAD = 15


class UnknownLayoutError(Exception):
    """The direct path does not know this layout; OpenSlide may."""


@dataclass(frozen=True)
class Description:
    """All that is taken from a slide's metadata. The rest can name the patient."""

    vendor: str
    canvas: Canvas
    downsamples: Sequence[float]
    mpp: tuple[float, float] | None
    objective: float | None
    background: Colour = WHITE
    synthetic: bool = False
    omitted: str | None = None  # a sentence on image data in the file that cannot be read or drawn
    centre_offset_nm: tuple[float, float] | None = None  # Hamamatsu's: the image's centre from the glass slide's


class Plane(Protocol):
    """A slide at one resolution. Safe to read from many threads."""

    downsample: float

    def read(self, x: int, y: int, width: int, height: int) -> Pixels:
        """RGB pixels, in this plane's own coordinates. Raises UnreadableRegionError where data are damaged."""


class Layout(Protocol):
    """A format whose stored tiles we decode ourselves. `reductions` are those that decoding can make cheaply."""

    @property
    def reductions(self) -> tuple[int, ...]: ...
    def plane(self, number: int, reduction: int, background: Colour) -> Plane: ...
    def close(self) -> None: ...


def whole_canvas(width: int, height: int) -> Canvas:
    return Canvas(width, height, Box(0, 0, width, height))


def flattened(image: Image.Image, background: Colour) -> Pixels:
    flat = Image.new("RGB", image.size, background)
    flat.paste(image, mask=image)
    return np.asarray(flat)


def shows_stain(pixels: Pixels, fill: Colour, least_share: float) -> bool:
    coloured = np.ptp(pixels, axis=2) > _STAIN_SPREAD
    not_fill = abs(pixels.astype(np.int16) - fill).max(2) > _STAIN_SPREAD
    return bool((coloured & not_fill).sum() > least_share * coloured.size)


def stack_notice(planes: int) -> str | None:
    return f"The slide is a Z-stack of {planes} planes, and only one is read." if planes > 1 else None


def cut_short() -> SlideError:
    return SlideError("The file is cut short, as an unfinished copy is. Copy it again.")


def finite_number(text: str) -> float | None:
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def positive_number(text: str) -> float | None:
    value = finite_number(text)
    return value if value is not None and value > 0 else None


def nominal_downsample(full: tuple[int, int], level: tuple[int, int], reported: float) -> float:
    """4 for a level that reports 4.0001 only because its size was rounded."""
    whole = round(reported)
    fits = whole >= 1 and all(abs(big / whole - small) < 1.5 for big, small in zip(full, level, strict=True))
    return float(whole) if fits else reported
