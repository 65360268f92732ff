"""An open slide: its description, and the cheapest trustworthy way to read it at any resolution."""

import logging
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from wsi_npc.errors import SlideError
from wsi_npc.geometry import Box, Canvas
from wsi_npc.settings import MPP_RANGE
from wsi_npc.slides.agreement import agrees
from wsi_npc.slides.mosaic import Mosaic
from wsi_npc.slides.opening import open_readers
from wsi_npc.slides.planes import LEVEL_TOLERANCE, Plane, UnknownLayoutError

log = logging.getLogger(__name__)

LARGEST_SIDE = 2_000_000


class Slide:
    def __init__(self, path: Path, mpp: float | None = None, *, fallback_mpp: float | None = None) -> None:
        """`mpp` replaces the resolution that the file records; `fallback_mpp` only a missing or absurd one."""
        self.path = path
        self._given_mpp, self._fallback_mpp = mpp, fallback_mpp
        self._lock = threading.Lock()
        self._planes: dict[tuple[int, int], Plane] = {}
        with ExitStack() as resources:
            readers = open_readers(path, resources)
            self.description = readers.description
            self.canvas = _clipped(self.description.canvas)
            if max(self.canvas.width, self.canvas.height) > LARGEST_SIDE:
                raise SlideError(
                    f"The slide claims a side of over {LARGEST_SIDE:,} px, which is the limit. Export it again."
                )
            self._resources = resources.pop_all()
        self._reference, self._direct, self._unchecked_reader = readers.reference, readers.direct, readers.alone

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Free every file and handle. One that another thread is reading is freed when that read ends."""
        self._planes.clear()
        self._resources.close()

    @property
    def reader(self) -> str:
        if self._reference is None:
            return self._unchecked_reader
        return "direct" if self._direct else "openslide"

    @property
    def recorded_mpp(self) -> float | None:
        """The file's own resolution, unless it is missing or absurd."""
        if self.description.mpp is None:
            return None
        x, y = self.description.mpp
        return (x + y) / 2 if MPP_RANGE[0] <= x <= MPP_RANGE[1] and 0.95 <= y / x <= 1.05 else None

    @property
    def mpp(self) -> float:
        """µm per level-0 pixel. It is never guessed."""
        if mpp := self._given_mpp or self.recorded_mpp or self._fallback_mpp:
            return mpp
        fix = "Give the scanner's µm/px with --slide-mpp, or in the manifest's mpp column."
        if self.description.mpp is None:
            raise SlideError(f"The slide records no resolution. {fix}")
        x, y = (f"{side:.3g}" for side in self.description.mpp)
        claim = x if x == y else f"{x} × {y}"
        raise SlideError(f"The slide records a resolution of {claim} µm/px, which cannot be right. {fix}")

    def plane(self, downsample: float) -> Plane:
        """The coarsest plane that is fine enough for `downsample`."""
        with self._lock:
            while True:
                source = self._source_for(downsample)
                plane = self._planes.get(source) or self._checked_plane(*source)
                if plane is not None:
                    self._planes[source] = plane
                    return plane
                log.info("%s: the direct path does not match OpenSlide here, so OpenSlide reads it.", self.path.name)
                self._direct = None
                self._planes.clear()

    def _source_for(self, downsample: float) -> tuple[int, int]:
        """A stored level, and how much to reduce its tiles while decoding them."""
        reductions = self._direct.reductions if self._direct else (1,)
        fine_enough = [
            (level_downsample * reduction, level, reduction)
            for level, level_downsample in enumerate(self.description.downsamples)
            for reduction in reductions
            if level_downsample * reduction <= downsample * LEVEL_TOLERANCE
        ]
        _, level, reduction = max(fine_enough, default=(1, 0, 1))
        return level, reduction

    def _checked_plane(self, level: int, reduction: int) -> Plane | None:
        if self._direct is None:
            return self.reference_plane(level)
        try:
            plane = self._direct.plane(level, reduction, self.description.background)
        except UnknownLayoutError:
            return None
        if self._reference is None:
            return plane
        return plane if isinstance(plane, Mosaic) and agrees(plane, self._reference.plane(level), reduction) else None

    def reference_plane(self, level: int) -> Plane:
        """A stored level with no set-up cost, for a few reads."""
        return self._reference.plane(level) if self._reference else self.plane(self.description.downsamples[level])


def _clipped(canvas: Canvas) -> Canvas:
    """Jitter can put a camera field partly outside the canvas."""
    x, y, width, height = canvas.bounds
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + width, canvas.width), min(y + height, canvas.height)
    return canvas._replace(bounds=Box(left, top, right - left, bottom - top))
