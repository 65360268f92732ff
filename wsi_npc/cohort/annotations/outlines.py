"""One slide's annotations, brought onto its canvas."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np
import shapely

from wsi_npc.cohort.annotations.formats.cytomine import CytomineShape
from wsi_npc.cohort.annotations.frames import Drawing, SlideGeometry
from wsi_npc.cohort.annotations.naming import UNCLASSIFIED, is_ignored_by_qupath
from wsi_npc.cohort.annotations.reading import blaming, read_drawings
from wsi_npc.cohort.annotations.shapes import from_wkt
from wsi_npc.cohort.inputs import read_bytes
from wsi_npc.cohort.names import id_key, listing
from wsi_npc.errors import InputError
from wsi_npc.files import digest
from wsi_npc.geometry import Canvas
from wsi_npc.settings import Labelling

log = logging.getLogger(__name__)

ClassMap = Mapping[str, str | None]

MAX_OUTLINES = 200_000
MAX_VERTICES = 5_000_000


@dataclass(frozen=True)
class Outline:
    """An area of one class, in level-0 pixels of the canvas. One that was traced from pixels may touch itself.

    It overrides the outlines of lower layers, and those that it nests in. With an empty `name` it only takes their
    labels away. Outlines with the same `apart_in` are known not to overlap.
    """

    name: str
    shape: shapely.Geometry
    layer: int = 0
    apart_in: Path | None = field(default=None, compare=False)


@dataclass(frozen=True)
class SlideAnnotations:
    """A slide's own files, not yet read, and its part of Cytomine's exports. `file_classes` are in files' names."""

    slide_id: str
    files: tuple[Path, ...] = ()
    cytomine: tuple[CytomineShape, ...] = ()
    file_classes: Mapping[Path, str] = field(default_factory=dict)

    def digest(self, labelling: Labelling) -> str:
        """Changes when the labels may. Stores hold it, so this wording is a format: add to it only what is new."""
        rules = (
            f"Labelling(frame={labelling.frame!r}, class_map={dict(labelling.class_map)!r}, "
            f"min_cover={labelling.min_cover!r}, annotated_only={labelling.annotated_only!r})"
        )
        shapes = ", ".join(f"({shape.wkt!r}, {shape.terms!r})" for shape in self.cytomine)
        classes = [f"{n}={self.file_classes[path]}" for n, path in enumerate(self.files) if path in self.file_classes]
        texts = rules, f"[{shapes}]", *classes
        return digest(*(text.encode(errors="backslashreplace") for text in texts), *map(read_bytes, self.files))

    def drawings(self, slide: SlideGeometry, labelling: Labelling) -> list[Drawing]:
        """Read every file, and give what will label patches under its final class. The rest is reported."""
        if labelling.frame is None:
            self._check_height(slide.canvas)
        drawings = []
        for path in self.files:
            drawings += read_drawings(path, slide, labelling, self.file_classes.get(path, ""))
        for source in self.cytomine:
            with blaming(source.place):
                shape = from_wkt(source.wkt)
            drawings += [Drawing(term, shape, "cytomine") for term in source.terms or ("",)]
        if len(drawings) > MAX_OUTLINES:
            raise InputError(f"{self.slide_id} has more than {MAX_OUTLINES:,} outlines. Export regions, not cells.")
        if shapely.get_num_coordinates([drawing.shape for drawing in drawings] or None).sum() > MAX_VERTICES:
            raise InputError(f"{self.slide_id} has outlines of more than {MAX_VERTICES:,} vertices. Simplify them.")
        if not drawings:
            log.warning("%s: its annotation file holds no outlines, so its patches are unlabelled.", self.slide_id)
        return self._classified(drawings, labelling.class_map)

    def _check_height(self, canvas: Canvas) -> None:
        for source in self.cytomine:
            if source.image_height not in (None, canvas.height):
                raise InputError(
                    f"{self.slide_id} is {canvas.height} pixels high, but {source.image_height} in Cytomine, so the "
                    "outlines are of another scan. Use that scan, or insist with --annotation-frame cytomine."
                )

    def _classified(self, drawings: list[Drawing], class_map: ClassMap) -> list[Drawing]:
        renamed = {id_key(old): new for old, new in class_map.items()}
        is_flat = shapely.is_empty(np.array([drawing.shape for drawing in drawings], dtype=object))
        areas = list(compress(drawings, ~is_flat))
        kept, unnamed, starred = [], 0, set()
        for drawing in areas:
            key = id_key(drawing.name or UNCLASSIFIED)
            if key in renamed:
                if name := renamed[key]:
                    kept.append(replace(drawing, name=name.strip()))
            elif is_ignored_by_qupath(key):
                starred.add(drawing.name)
                if key.endswith("ignore*"):
                    kept.append(replace(drawing, name=""))
            elif drawing.name:
                kept.append(drawing)
            else:
                unnamed += 1
        if flat := len(drawings) - len(areas):
            log.warning(
                "%s: skipped %d annotations that enclose no area, such as points or lines.", self.slide_id, flat
            )
        if unnamed:
            advice = f"Name them with --map-class {UNCLASSIFIED}=NAME."
            log.warning("%s: skipped %d outlines that have no class. %s", self.slide_id, unnamed, advice)
        if starred:
            log.info("%s: as in QuPath, %s is no class.", self.slide_id, listing(sorted(starred)))
        return kept
