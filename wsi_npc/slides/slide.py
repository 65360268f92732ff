"""An open slide: its description, and the cheapest trustworthy way to read it at any resolution."""

import logging
import tempfile
import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Protocol, Self

import openslide

from wsi_npc.errors import SlideError
from wsi_npc.geometry import Box, Canvas, Colour
from wsi_npc.settings import MPP_RANGE
from wsi_npc.slides.agreement import agrees
from wsi_npc.slides.mosaic import Mosaic
from wsi_npc.slides.mrxs import MrxsLayout
from wsi_npc.slides.mrxs_files import data_folder, stand_in
from wsi_npc.slides.openslide_reader import OpenSlideReader
from wsi_npc.slides.planes import Description, Plane, UnknownLayoutError

log = logging.getLogger(__name__)

LEVEL_TOLERANCE = 1.02  # 0.505 µm/px serves for 0.5
LARGEST_SIDE = 2_000_000


class Layout(Protocol):
    """A format whose stored tiles we decode ourselves."""

    @property
    def reductions(self) -> tuple[int, ...]: ...
    def plane(self, number: int, reduction: int, background: Colour) -> Mosaic: ...
    def close(self) -> None: ...


class Slide:
    description: Description

    def __init__(self, path: Path, mpp: float | None = None) -> None:
        """`mpp` replaces the resolution that the file records."""
        self.path, self._given_mpp = path, mpp
        self._resources, self._lock = ExitStack(), threading.Lock()
        self._planes: dict[tuple[int, int], Plane] = {}
        self._reference: OpenSlideReader | None = None
        self._direct: Layout | None = None
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        path = self.path
        if not path.is_file():
            raise SlideError(f"{path} is missing or is a broken link. Restore the file.")
        path.open("rb").close()  # OpenSlide would report a lack of permission as an unknown format
        if path.suffix.lower() == ".mrxs":
            self._open_mrxs()
        else:
            self._open_other()
        if self._direct:
            self._resources.callback(self._direct.close)
        self.canvas = _clipped(self.description.canvas)
        if max(self.canvas.width, self.canvas.height) > LARGEST_SIDE:
            raise SlideError(
                f"The slide claims a side of over {LARGEST_SIDE:,} px, which is the limit. Export it again."
            )

    def _open_mrxs(self) -> None:
        folder, path = data_folder(self.path), self.path
        self._direct = layout = MrxsLayout(folder)
        if path != folder.with_name(f"{folder.name}.mrxs") or layout.whole_levels < layout.level_count:
            scratch = Path(self._resources.enter_context(tempfile.TemporaryDirectory()))
            path = stand_in(folder, scratch, layout.whole_levels)
        try:
            self._reference = self._resources.enter_context(closing(OpenSlideReader(path)))
        except openslide.OpenSlideError as error:
            raise SlideError(
                f"OpenSlide cannot read this MRXS slide ({error}). Copy it, or export it with JPEG tiles."
            ) from error
        self.description = self._reference.description

    def _open_other(self) -> None:
        from wsi_npc.slides.tiff import TiffFile

        refusal = "This is not a slide in a format that can be read. Export it as MRXS, SVS or tiled TIFF"
        try:
            self._reference = reference = self._resources.enter_context(closing(OpenSlideReader(self.path)))
            self.description = reference.description
        except openslide.OpenSlideUnsupportedFormatError:
            reference = None
        except openslide.OpenSlideError as error:
            reference, refusal = None, f"The slide is damaged or unusual ({error}). Copy or export it again"
        if reference and self.description.vendor not in ("aperio", "generic-tiff"):
            return
        try:
            tiff = TiffFile(self.path)
        except UnknownLayoutError as error:
            if reference:
                return
            raise SlideError(f"{refusal}.") from error
        levels = len(tiff.pyramid())
        if reference and (self.description.vendor == "aperio" or levels <= len(reference.level_sizes)):
            self.description = replace(self.description, mpp=tiff.ome_mpp() or self.description.mpp)
            self._direct = tiff.matching(reference.level_sizes, self.description)
        elif levels:
            self._reference = None
            self.description, self._direct = tiff.standalone()
        else:
            raise SlideError(f"{tiff.refusal()}.")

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
        return "tifffile" if self._reference is None else "direct" if self._direct else "openslide"

    @property
    def mpp(self) -> float:
        """µm per level-0 pixel. It is never guessed."""
        if self._given_mpp is not None:
            return self._given_mpp
        fix = "Give the scanner's µm/px with --slide-mpp, or in the manifest's mpp column."
        if self.description.mpp is None:
            raise SlideError(f"The slide records no resolution. {fix}")
        x, y = self.description.mpp
        if not (MPP_RANGE[0] <= x <= MPP_RANGE[1] and 0.95 <= y / x <= 1.05):
            claim = f"{x:.3g}" if f"{x:.3g}" == f"{y:.3g}" else f"{x:.3g} × {y:.3g}"
            raise SlideError(f"The slide records a resolution of {claim} µm/px, which cannot be right. {fix}")
        return (x + y) / 2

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
        return plane if self._reference is None or agrees(plane, self._reference.plane(level), reduction) else None

    def reference_plane(self, level: int) -> Plane:
        """A stored level with no set-up cost, for a few reads."""
        return self._reference.plane(level) if self._reference else self.plane(self.description.downsamples[level])


def _clipped(canvas: Canvas) -> Canvas:
    """Jitter can put a camera field partly outside the canvas."""
    x, y, width, height = canvas.bounds
    left, top = max(x, 0), max(y, 0)
    return canvas._replace(
        bounds=Box(left, top, min(x + width, canvas.width) - left, min(y + height, canvas.height) - top)
    )
