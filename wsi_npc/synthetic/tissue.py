"""A drawing of H&E-like tissue. It resembles no real patient, and is far easier to classify than real tissue."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from wsi_npc.geometry import Pixels

MPP, GLASS = 0.5, 243
_TEXTURE_SIDE = 896


class _Look(NamedTuple):
    cytoplasm: tuple[int, int, int]
    nucleus: tuple[int, int, int]
    radius: float
    elongation: float
    pixels_per_cell: int


LOOKS = {
    "NORMAL": _Look((232, 165, 200), (125, 75, 150), 4.0, 2.4, 1500),
    "LHP": _Look((175, 130, 190), (65, 35, 120), 5.5, 1.1, 150),
    "NPI": _Look((222, 175, 210), (85, 50, 135), 5.0, 1.2, 480),
    "NPC": _Look((196, 135, 188), (120, 75, 160), 13.0, 1.35, 1000),
}


def _texture(look: _Look, rng: np.random.Generator) -> Pixels:
    clouds = cv2.resize(
        rng.normal(0, 9, (_TEXTURE_SIDE // 12,) * 2), (_TEXTURE_SIDE,) * 2, interpolation=cv2.INTER_CUBIC
    )
    image = (np.array(look.cytoplasm) + clouds[..., None]).clip(0, 255).astype(np.uint8)
    for x, y, size, angle, shade in rng.random((_TEXTURE_SIDE**2 // look.pixels_per_cell, 5)).tolist():
        centre, radius = (int(x * _TEXTURE_SIDE), int(y * _TEXTURE_SIDE)), look.radius * (0.75 + size / 2)
        colour = [channel + 40 * shade - 20 for channel in look.nucleus]
        axes = round(radius * look.elongation**0.5), round(radius / look.elongation**0.5)
        cv2.ellipse(image, centre, axes, 180 * angle, 0, 360, colour, -1, cv2.LINE_AA)
        if look.radius > 10:
            cv2.circle(image, centre, 3, (70, 25, 100), -1, cv2.LINE_AA)
    return np.asarray(cv2.GaussianBlur(image, (0, 0), 0.8))


@dataclass(frozen=True)
class Specimen:
    """`pixels` and `regions` are at 0.5 µm/px."""

    pixels: Pixels
    regions: Sequence[tuple[str, shapely.Geometry]] = ()


def draw_specimen(classes: Sequence[str], seed: int, side: int = 2600) -> Specimen:
    """A rounded fragment, cut into one wedge for each class, with a staining of its own."""
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 24 * len(classes) + 1) + rng.uniform(0, 6)
    radii = side * (0.43 + 0.035 * np.sin(3 * angles + rng.uniform(0, 6)))
    edge = side / 2 + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    pixels, regions, stain = np.full((side, side, 3), GLASS, np.uint8), [], rng.normal(0, 4, 3)
    for number, name in enumerate(classes):
        outline = np.vstack([[side / 2, side / 2], edge[24 * number : 24 * number + 25]]).round().astype(np.int32)
        texture = (_texture(LOOKS[name], rng) + stain).clip(0, 255).astype(np.uint8)
        spare = max(0, side - _TEXTURE_SIDE)
        repeated = cv2.copyMakeBorder(texture, 0, spare, 0, spare, cv2.BORDER_REFLECT)[:side, :side]
        cv2.copyTo(repeated, cv2.fillPoly(np.zeros((side, side), np.uint8), [outline], (1,)), pixels)
        regions.append((name, shapely.Polygon(outline).buffer(0)))
    return Specimen(pixels, regions)


@dataclass(frozen=True)
class Scan:
    """A specimen as a scanner sees it: at `mpp`, with its corner at `origin` of the canvas."""

    specimen: Specimen
    mpp: float = 0.5
    objective: int = 20
    origin: tuple[int, int] = (0, 0)

    @property
    def end(self) -> tuple[int, int]:
        height, width, _ = self.specimen.pixels.shape
        return self.origin[0] + round(width * MPP / self.mpp), self.origin[1] + round(height * MPP / self.mpp)

    def regions(self) -> list[tuple[str, shapely.Geometry]]:
        return [
            (name, shapely.transform(shape, lambda xy: xy * MPP / self.mpp + self.origin))
            for name, shape in self.specimen.regions
        ]

    def draw(self, x: int, y: int, width: int, height: int) -> Pixels:
        step = self.mpp / MPP
        left, top = ((start + 0.5 - origin) * step - 0.5 for start, origin in zip((x, y), self.origin, strict=True))
        to_specimen, flags = np.array([[step, 0, left], [0, step, top]]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(
            cv2.warpAffine(self.specimen.pixels, to_specimen, (width, height), flags=flags, borderValue=(GLASS,) * 3)
        )
