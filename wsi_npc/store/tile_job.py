"""Tiling and labelling one slide."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wsi_npc.batch.isolation import Failure
from wsi_npc.batch.runner import Work
from wsi_npc.batch.slide_source import SlideInputs, SlideSource
from wsi_npc.errors import InputError, SlideError
from wsi_npc.files import digest
from wsi_npc.schema import Stamp
from wsi_npc.store import arrays
from wsi_npc.store.labelling import Labeller, Labels
from wsi_npc.store.previews import PREVIEW_SIDE, DrawPreview, Preview, save_preview
from wsi_npc.store.schema import SlideFrame, SlideMetadata
from wsi_npc.store.slide import StoredSlide, write_gap, write_new_slide
from wsi_npc.store.store import Store
from wsi_npc.tiling.plan import PatchPlan, plan_patches
from wsi_npc.tiling.stream import PatchStream
from wsi_npc.tiling.thumbnail import Thumbnail

if TYPE_CHECKING:
    from wsi_npc.cohort.annotations import Outline

log = logging.getLogger(__name__)


class _Step(Enum):
    CUT = auto()
    LABEL = auto()
    RECORD = auto()


@dataclass(frozen=True)
class TileJob:
    """Labels that are already stored are kept unless `relabel` is set."""

    store: Store
    source: SlideSource
    labeller: Labeller
    relabel: bool
    draw: DrawPreview
    overwrite: bool

    @property
    def slide_id(self) -> str:
        return self.source.slide_id

    def lock(self) -> AbstractContextManager[None]:
        return self.store.lock(self.slide_id)

    def work_left(self) -> Work:
        if self.store.was_interrupted(self.slide_id):
            return Work.ISOLATED
        step = self._step(self._held())
        return Work.NONE if step is None else Work.BOOKKEEPING if step is _Step.RECORD else Work.ISOLATED

    def _held(self) -> StoredSlide | None:
        return None if self.overwrite else self.store.find(self.slide_id)

    def _step(self, held: StoredSlide | None) -> _Step | None:
        if held is None:
            return _Step.CUT
        state = self.source.since(held.metadata.inputs)
        if state == "changed" and not held.metadata.unread:
            raise InputError("Its data or resolution have changed since it was tiled. Pass --overwrite to replace it.")
        if state != "same" or held.metadata.unread or not held.is_whole():
            return _Step.CUT
        if self.relabel and (held.metadata.annotations != self.labeller.digest() or not held.has_labels()):
            return _Step.CUT if self.store.settings.annotated_only else _Step.LABEL
        return None if self._with_record(held.metadata) == held.metadata else _Step.RECORD

    def _with_record(self, metadata: SlideMetadata) -> SlideMetadata:
        return metadata.with_record(self.source.record) if self.source.listed else metadata

    def run(self) -> Failure | None:
        held = self._held()
        step = self._step(held)
        if held is not None and step is _Step.RECORD:
            held.update(self._with_record(held.metadata))
            return None
        if held is not None and held.metadata.annotations and self.labeller.annotations is None:
            raise InputError(
                "It has labels in the store, but no annotation file in this run. Give its annotations with "
                "--annotations, or pass --overwrite to drop the labels."
            )
        if held is not None and step is _Step.LABEL:
            self._label_again(held)
            return None
        inputs = self.source.inputs()
        with self.source.open() as slide:
            settings = self.store.settings
            plan = plan_patches(slide, settings.scale, settings.selection, cover_edges=settings.covers_edges)
            return self._cut(plan, held, self.source.with_resolution(inputs, slide))

    def _label_again(self, held: StoredSlide) -> None:
        frame = held.metadata.frame or self._add_frame(held)
        coords, extent = held.array("coords"), held.metadata.extent
        tissue = np.concatenate([coords, held.array("unread"), held.array("blurred")])
        outlines = self.labeller.outlines(frame, tissue, extent)
        labels = self.labeller.labels(outlines, coords, extent)
        metadata = self._with_preview(self._with_record(held.metadata), held.folder, frame, labels, outlines)
        held.relabel(metadata, labels.classes, labels.values)

    def _add_frame(self, held: StoredSlide) -> SlideFrame:
        """Format version 1 kept neither the canvas nor a picture, so the slide is opened once for them."""
        with self.source.open() as slide:
            settings = self.store.settings
            plan = plan_patches(slide, settings.scale, settings.selection, cover_edges=settings.covers_edges)
            frame = _write_frame(plan, Thumbnail.of(plan.overview, PREVIEW_SIDE), held.folder)
        held.update(held.metadata.model_copy(update={"frame": frame}))
        return frame

    def _cut(self, plan: PatchPlan, held: StoredSlide | None, inputs: SlideInputs) -> Failure | None:
        thumbnail, extent = Thumbnail.of(plan.overview, PREVIEW_SIDE), plan.grid.extent
        if not len(plan.coords):
            nothing = self.labeller.labels([], plan.coords, extent)
            self._save(
                Preview(self.slide_id, thumbnail, plan.slide.mpp, extent, plan.coords, nothing, [], {"ink": plan.inked})
            )
            raise SlideError(plan.why_empty())
        with self.store.draft(self.slide_id) as folder:
            frame = _write_frame(plan, thumbnail, folder)
            outlines = self.labeller.outlines(frame, plan.coords, extent)
            if self.store.settings.annotated_only:
                plan = plan.keeping(self.labeller.labels(outlines, plan.coords, extent).values >= 0)
            stream = PatchStream(plan)
            stored_bytes = self._write_patches(stream, folder)
            labels = self.labeller.labels(outlines, plan.coords[stream.kept], extent)
            metadata = self._describe(stream, inputs, frame, stored_bytes)
            metadata = metadata.with_record(self.source.record if held is None or self.source.listed else held.record)
            metadata = self._with_preview(metadata, folder, frame, labels, outlines)
            write_new_slide(folder, metadata, labels.classes, labels.values)
        log.info("%s: %d patches (%s reader).", self.slide_id, len(stream.kept), plan.slide.reader)
        if metadata.omitted:
            log.warning("%s: %s", self.slide_id, metadata.omitted)
        return Failure(stream.damage_report(), has_outputs=True) if len(stream.unread) else None

    def _write_patches(self, stream: PatchStream, folder: Path) -> int:
        plan, compression = stream.plan, self.store.settings.compression
        batches = stream.map(lambda batch: [arrays.encode_patch(patch, compression) for patch in batch], self.slide_id)
        written = arrays.write_patches(folder / "patches", chain.from_iterable(batches), plan.patch_size, compression)
        kept = stream.kept
        arrays.write_array(folder / "coords", plan.coords[kept])
        arrays.write_array(folder / "tissue", plan.tissue[kept])
        arrays.write_array(folder / "blur", stream.blur[kept])
        arrays.write_array(folder / "unread", stream.unread)
        arrays.write_array(folder / "blurred", stream.blurred)
        return written

    def _describe(self, stream: PatchStream, inputs: SlideInputs, frame: SlideFrame, size: int) -> SlideMetadata:
        plan, slide = stream.plan, stream.plan.slide
        return SlideMetadata(
            **inputs.model_dump(),
            settings=self.store.settings,
            slide_id=self.slide_id,
            count=len(stream.kept),
            bytes=size,
            mpp=self.store.scale.mpp or slide.mpp * plan.grid.extent / plan.patch_size,
            source_mpp=slide.mpp,
            extent=plan.grid.extent,
            stride=plan.grid.stride,
            reader=slide.reader,
            unread=len(stream.unread),
            synthetic=slide.description.synthetic,
            omitted=slide.description.omitted,
            frame=frame,
            made=Stamp.today(),
        )

    def _with_preview(
        self, metadata: SlideMetadata, folder: Path, frame: SlideFrame, labels: Labels, outlines: "list[Outline]"
    ) -> SlideMetadata:
        """Draw the preview of the arrays in `folder`, and return the metadata that go with it and the labels."""
        thumbnail = Thumbnail.decoded(arrays.read_array(folder / "overview"), frame.overview)
        dropped = {reason: arrays.read_array(folder / reason) for reason in ("unread", "blurred", "ink")}
        coords, mpp = arrays.read_array(folder / "coords"), metadata.source_mpp or frame.mpp[0]
        drawn = self._save(Preview(self.slide_id, thumbnail, mpp, metadata.extent, coords, labels, outlines, dropped))
        if outlines:
            log.info("%s: %s.", self.slide_id, labels)
        changes = {"annotations": self.labeller.digest(), "conflicts": labels.conflicts, "preview_digest": drawn}
        return metadata.model_copy(update=changes)

    def _save(self, preview: Preview) -> str:
        picture = self.draw(preview)
        save_preview(self.store.path, self.slide_id, picture, self.store.preview_digest(self.slide_id))
        return digest(picture)


def _write_frame(plan: PatchPlan, thumbnail: Thumbnail, folder: Path) -> SlideFrame:
    arrays.write_array(folder / "overview", thumbnail.encoded())
    arrays.write_array(folder / "ink", plan.inked)
    write_gap(folder / "under_ink", plan.under_ink)
    write_gap(folder / "too_sparse", plan.too_sparse)
    slide = plan.slide
    recorded = slide.description.mpp
    return SlideFrame(
        canvas=slide.description.canvas,
        mpp=recorded if recorded and slide.recorded_mpp else (slide.mpp, slide.mpp),
        centre_offset_nm=slide.description.centre_offset_nm,
        overview=thumbnail.box,
    )
