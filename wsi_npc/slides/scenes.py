"""Several scans of one slide, laid side by side on one canvas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from wsi_npc.geometry import Box, Canvas, Colour, Pixels
from wsi_npc.slides.planes import LEVEL_TOLERANCE, Layout, Plane

_ALIGNMENT = 1024
_SMALL_SCENE_PIXELS = 4096**2


@dataclass(frozen=True)
class Scene:
    """`zoom` is how many of the canvas's pixels lie along one of the scene's own."""

    layout: Layout
    width: int
    height: int
    downsamples: Sequence[float]
    zoom: float

    def level_for(self, downsample: float) -> int:
        finest_needed = downsample * LEVEL_TOLERANCE / self.zoom
        return max(0, sum(own <= finest_needed for own in self.downsamples) - 1)

    def is_cheap_at(self, downsample: float) -> bool:
        own = self.downsamples[self.level_for(downsample)]
        return downsample <= 4 * own * self.zoom or self.width * self.height / own**2 <= _SMALL_SCENE_PIXELS


class SceneLayout:
    """The first scene keeps its own coordinates. The others follow to its right, with a gap between them."""

    reductions = (1,)

    def __init__(self, scenes: Sequence[Scene]) -> None:
        self._scenes = scenes
        self._boxes: list[Box] = []
        left = 0
        for scene in scenes:
            box = Box(left, 0, math.ceil(scene.width * scene.zoom), math.ceil(scene.height * scene.zoom))
            self._boxes.append(box)
            left = math.ceil((box.x + box.width) / _ALIGNMENT + 1) * _ALIGNMENT
        width, height = box.x + box.width, max(box.height for box in self._boxes)
        self.canvas = Canvas(width, height, Box(0, 0, width, height))
        offered = {1.0} | {own * scene.zoom for scene in scenes for own in scene.downsamples if own * scene.zoom > 1}
        self.downsamples = [
            downsample
            for downsample in sorted(offered)
            if downsample == 1 or all(scene.is_cheap_at(downsample) for scene in scenes)
        ]

    def plane(self, number: int, reduction: int, background: Colour) -> Plane:
        downsample = self.downsamples[number]
        parts = []
        for scene, box in zip(self._scenes, self._boxes, strict=True):
            plane = scene.layout.plane(scene.level_for(downsample), 1, background)
            place = Box(*(round(length / downsample) for length in box))
            parts.append(_Part(plane, place, downsample / (plane.downsample * scene.zoom)))
        return _ScenePlane(downsample, parts, background)

    def close(self) -> None:
        for scene in self._scenes:
            scene.layout.close()


@dataclass(frozen=True)
class _Part:
    """`scale` is how many of the plane's pixels make one pixel of `place`."""

    plane: Plane
    place: Box
    scale: float

    def read(self, x: int, y: int, width: int, height: int) -> Pixels:
        left, top = round(x * self.scale), round(y * self.scale)
        pixels = self.plane.read(left, top, max(1, round(width * self.scale)), max(1, round(height * self.scale)))
        interpolation = cv2.INTER_AREA if self.scale > 1 else cv2.INTER_CUBIC
        return np.asarray(cv2.resize(pixels, (width, height), interpolation=interpolation))


@dataclass
class _ScenePlane:
    downsample: float
    parts: Sequence[_Part]
    background: Colour

    def read(self, x: int, y: int, width: int, height: int) -> Pixels:
        region = np.full((height, width, 3), self.background, np.uint8)
        for part in self.parts:
            place = part.place
            left, right = max(x, place.x), min(x + width, place.x + place.width)
            top, bottom = max(y, place.y), min(y + height, place.y + place.height)
            if left < right and top < bottom:
                pixels = part.read(left - place.x, top - place.y, right - left, bottom - top)
                region[top - y : bottom - y, left - x : right - x] = pixels
        return region
