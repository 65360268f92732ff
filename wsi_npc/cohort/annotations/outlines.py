"""One slide's annotations, brought onto its canvas."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

import shapely

from wsi_npc.cohort.annotations.cytomine import CytomineShape
from wsi_npc.cohort.annotations.frames import Drawing, SlideGeometry, to_canvas
from wsi_npc.cohort.annotations.reading import blaming, read_drawings
from wsi_npc.cohort.annotations.shapes import from_wkt, repaired
from wsi_npc.cohort.inputs import read_bytes
from wsi_npc.cohort.names import id_key
from wsi_npc.errors import InputError
from wsi_npc.files import digest
from wsi_npc.geometry import Canvas
from wsi_npc.settings import Frame, Labelling

log = logging.getLogger(__name__)

ClassMap = Mapping[str, str | None]

UNCLASSIFIED = "unclassified"
MAX_OUTLINES = 200_000


@dataclass(frozen=True)
class Outline:
    """An area of one class, in level-0 pixels of the canvas.

    It overrides the outlines of lower layers. With an empty `name` it only takes their labels away.
    """

    name: str
    shape: shapely.Geometry
    layer: int = 0


@dataclass(frozen=True)
class SlideAnnotations:
    """A slide's own files, not yet read, and its part of Cytomine's exports."""

    slide_id: str
    files: tuple[Path, ...] = ()
    cytomine: tuple[CytomineShape, ...] = ()

    def outlines(
        self, canvas: Canvas, frame: Frame | None = None, class_map: ClassMap = MappingProxyType({})
    ) -> list[Outline]:
        """`frame` overrides each format's own. `class_map` renames classes, and drops those that it maps to None."""
        drawings = self.drawings(SlideGeometry(canvas), Labelling(frame, class_map))
        return on_canvas(drawings, canvas, frame, class_map)

    def digest(self, labelling: Labelling) -> str:
        """Changes when the labels may. Stores hold it, so this wording is a format: add to it only what is new."""
        rules = (
            f"Labelling(frame={labelling.frame!r}, class_map={dict(labelling.class_map)!r}, "
            f"min_cover={labelling.min_cover!r}, annotated_only={labelling.annotated_only!r})"
        )
        shapes = ", ".join(f"({shape.wkt!r}, {shape.terms!r})" for shape in self.cytomine)
        return digest(rules.encode(), f"[{shapes}]".encode(), *map(read_bytes, self.files))

    def drawings(self, slide: SlideGeometry, labelling: Labelling) -> list[Drawing]:
        """Read every file, and say what in them will label nothing."""
        if labelling.frame is None:
            self._check_height(slide.canvas)
        drawings = [drawing for path in self.files for drawing in read_drawings(path)]
        for source in self.cytomine:
            with blaming(source.place):
                shape = from_wkt(source.wkt)
            drawings += [Drawing(term, shape, "cytomine") for term in source.terms or ("",)]
        if len(drawings) > MAX_OUTLINES:
            raise InputError(f"{self.slide_id} has more than {MAX_OUTLINES:,} outlines. Export regions, not cells.")
        self._warn_of_skipped(drawings, labelling.class_map)
        return drawings

    def _check_height(self, canvas: Canvas) -> None:
        for source in self.cytomine:
            if source.image_height not in (None, canvas.height):
                raise InputError(
                    f"{self.slide_id} is {canvas.height} pixels high, but {source.image_height} in Cytomine, so the "
                    "outlines are of another scan. Use that scan, or insist with --annotation-frame cytomine."
                )

    def _warn_of_skipped(self, drawings: list[Drawing], class_map: ClassMap) -> None:
        if not drawings:
            log.warning("%s: its annotation file holds no outlines, so its patches are unlabelled.", self.slide_id)
        if flat := sum(drawing.shape.is_empty for drawing in drawings):
            log.warning(
                "%s: skipped %d annotations that enclose no area, such as points or lines.", self.slide_id, flat
            )
        unnamed = sum(not drawing.name and not drawing.shape.is_empty for drawing in drawings)
        if unnamed and UNCLASSIFIED not in map(id_key, class_map):
            advice = f"Name them with --map-class {UNCLASSIFIED}=NAME."
            log.warning("%s: skipped %d outlines that have no class. %s", self.slide_id, unnamed, advice)


def on_canvas(drawings: Iterable[Drawing], canvas: Canvas, frame: Frame | None, class_map: ClassMap) -> list[Outline]:
    renamed = {id_key(old): new for old, new in class_map.items()}
    outlines = []
    for drawing in drawings:
        name = renamed.get(id_key(drawing.name or UNCLASSIFIED), drawing.name)
        if name and not drawing.shape.is_empty:
            # Moving a shape rounds its corners anew, which can make edges that touched cross.
            outlines.append(Outline(name.strip(), repaired(to_canvas(drawing.shape, frame or drawing.frame, canvas))))
    return outlines
