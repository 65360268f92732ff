"""Tiling and labelling one slide."""

import logging
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from wsi_npc.batch.slide_source import SlideSource
from wsi_npc.errors import InputError, SlideError
from wsi_npc.files import digest, write_atomically
from wsi_npc.geometry import Integers
from wsi_npc.reports.preview import preview_png
from wsi_npc.settings import Labelling, Selection
from wsi_npc.store import arrays
from wsi_npc.store.slide import StoredSlide, record_attributes, write_labels
from wsi_npc.store.store import Store
from wsi_npc.tiling.plan import PatchPlan, plan_patches
from wsi_npc.tiling.stream import PatchStream

if TYPE_CHECKING:
    from wsi_npc.cohort.annotations import Outline, SlideAnnotations

log = logging.getLogger(__name__)


def previews_of(store: Path) -> Path:
    return store.with_name(f"{store.stem}-previews")


@dataclass(frozen=True)
class TileJob:
    """Without `labelling`, labels that are already stored are kept."""

    store: Store
    source: SlideSource
    selection: Selection
    labelling: Labelling | None
    annotations: "SlideAnnotations | None"
    overwrite: bool

    def _annotation_digest(self) -> str | None:
        if self.annotations is None or self.labelling is None:
            return None
        shapes = [(shape.wkt, shape.terms) for shape in self.annotations.cytomine]
        return digest(self.labelling, shapes, *(path.read_bytes() for path in self.annotations.files))

    def _held(self) -> StoredSlide | None:
        return None if self.overwrite else self.store.find(self.source.slide_id)

    def _work_for(self, held: StoredSlide | None) -> Literal["cut", "label", "record", None]:
        if held is None:
            return "cut"
        state, incomplete = self.source.since(held.attributes), held.attributes["unread"] or not held.is_whole()
        if state == "changed" and not held.attributes["unread"]:
            raise InputError("Its data or resolution have changed since it was tiled. Pass --overwrite to replace it.")
        if state != "same" or incomplete:
            return "cut"
        if self.labelling and (held.attributes["annotations"] != self._annotation_digest() or not held.has_labels()):
            return "cut" if self.labelling.annotated_only else "label"
        return (
            "record"
            if self.source.listed and not record_attributes(self.source.record).items() <= held.attributes.items()
            else None
        )

    def pending(self) -> bool:
        """Whether the slide must be opened. A change to its row of the manifest is made here and now."""
        work = self._work_for(self._held())
        if work == "record":
            self.run()
        return work in ("cut", "label")

    def run(self) -> None:
        with self.store.lock(self.source.slide_id):
            work = self._work_for(held := self._held())
            if work in ("cut", "label"):
                identity = self.source.identity()
                with self.source.open() as slide:
                    plan = plan_patches(slide, self.store.scale, self.selection)
                    if work == "label" and held is not None:
                        self._relabel(plan, held)
                    else:
                        self._cut(plan, held, identity)
            if work != "cut" and held is not None and self.source.listed:
                held.update(record_attributes(self.source.record))

    def _outlines(self, plan: PatchPlan) -> "list[Outline]":
        if self.annotations is None or self.labelling is None:
            return []
        from wsi_npc.cohort.annotations import check_outlines_on_tissue

        frames = plan.slide.description.canvas, self.labelling.frame, self.labelling.class_map
        try:
            if len(plan.coords):
                check_outlines_on_tissue(self.annotations, *frames, plan.coords, plan.grid.extent)
            return self.annotations.outlines(*frames)
        except InputError as error:
            raise SlideError(str(error)) from error

    def _labels(
        self, outlines: "list[Outline]", coords: Integers, extent: int
    ) -> tuple[tuple[str, ...], Integers, int]:
        if not outlines or self.labelling is None:
            return (), np.full(len(coords), -1), 0
        from wsi_npc.cohort.annotations import label_patches

        found = label_patches(outlines, coords, extent, self.labelling.min_cover)
        return found.classes, found.labels, found.conflicts

    def _label_and_draw(self, plan: PatchPlan, outlines: "list[Outline]", folder: Path) -> dict[str, Any]:
        """Label the patches in `folder`, and return the attributes that go with the labels."""
        coords, unread, blurred = (arrays.read_array(folder / name) for name in ("coords", "unread", "blurred"))
        classes, labels, conflicts = self._labels(outlines, coords, plan.grid.extent)
        self._draw(plan, coords, labels, classes, outlines, {"unread": unread, "blurred": blurred, "ink": plan.inked})
        if outlines:
            counts = ", ".join(f"{name} {np.sum(labels == label)}" for label, name in enumerate(classes))
            log.info(
                "%s: labelled %s; %d left unlabelled by conflicting outlines.", self.source.slide_id, counts, conflicts
            )
        return write_labels(folder, classes, labels) | {
            "annotations": self._annotation_digest(),
            "conflicts": conflicts,
        }

    def _draw(self, plan: PatchPlan, *marks: Any) -> None:
        name = self.source.slide_id
        write_atomically(previews_of(self.store.path) / f"{name}.png", preview_png(name, plan, *marks))

    def _relabel(self, plan: PatchPlan, held: StoredSlide) -> None:
        self._keep_labels_without_a_file(held)
        held.update(self._label_and_draw(plan, self._outlines(plan), held.folder))

    def _keep_labels_without_a_file(self, held: StoredSlide | None) -> None:
        if held is not None and held.attributes["annotations"] and self.annotations is None:
            raise InputError(
                "It has labels in the store, but no annotation file in this run. Give its annotations with "
                "--annotations, or pass --overwrite to drop the labels."
            )

    def _cut(self, plan: PatchPlan, held: StoredSlide | None, identity: dict[str, Any]) -> None:
        self._keep_labels_without_a_file(held)
        if not len(plan.coords):
            self._draw(plan, plan.coords, plan.coords[:, 0], (), (), {"ink": plan.inked})
            raise SlideError(plan.why_empty())
        slide, extent, outlines = plan.slide, plan.grid.extent, self._outlines(plan)
        if self.labelling and self.labelling.annotated_only:
            plan = plan.keeping(self._labels(outlines, plan.coords, extent)[1] >= 0)
        stream, compression = PatchStream(plan), self.store.settings["compression"]
        chunks = stream.map(
            lambda batch: [arrays.encode_patch(patch, compression) for patch in batch], self.source.slide_id
        )
        record = held.record if held is not None and not self.source.listed else self.source.record
        with self.store.draft(self.source.slide_id) as (folder, attributes):
            attributes["bytes"] = arrays.write_patches(
                folder / "patches", chain.from_iterable(chunks), plan.patch_size, compression
            )
            kept = stream.kept
            columns: dict[str, Any] = {
                "coords": plan.coords[kept],
                "tissue": plan.tissue[kept],
                "blur": stream.blur[kept],
            }
            for name, values in (columns | {"unread": stream.unread, "blurred": stream.blurred}).items():
                arrays.write_array(folder / name, values)
            attributes |= record_attributes(record) | identity | self._label_and_draw(plan, outlines, folder)
            attributes |= {
                "mpp": self.store.scale.mpp or slide.mpp * extent / plan.patch_size,
                "source_mpp": slide.mpp,
                "extent": extent,
                "reader": slide.reader,
                "unread": len(stream.unread),
                "synthetic": slide.description.synthetic,
            }
        log.info("%s: %d patches (%s reader).", self.source.slide_id, len(kept), slide.reader)
        if len(stream.unread):
            raise SlideError(stream.damage_report())
