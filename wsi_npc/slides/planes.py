"""What every reader offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from wsi_npc.geometry import Canvas, Colour, Pixels

WHITE: Colour = (255, 255, 255)
SYNTHETIC_MARK = "wsi-npc-synthetic"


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


class Plane(Protocol):
    """A slide at one resolution. Safe to read from many threads."""

    downsample: float

    def read(self, x: int, y: int, width: int, height: int) -> Pixels:
        """RGB pixels, in this plane's own coordinates. Raises UnreadableRegionError where data are damaged."""


def nominal_downsample(full: tuple[int, int], level: tuple[int, int], reported: float) -> float:
    """4 for a level that reports 4.0001 only because its size was rounded."""
    whole = round(reported)
    fits = whole >= 1 and all(abs(big / whole - small) < 1.5 for big, small in zip(full, level, strict=True))
    return float(whole) if fits else reported
