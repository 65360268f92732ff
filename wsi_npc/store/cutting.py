"""Cutting an open slide into the arrays and attributes of its group."""

from pathlib import Path

from wsi_npc.batch.given_tissue import drawing_mpp
from wsi_npc.batch.slide_source import SlideInputs
from wsi_npc.schema import Stamp
from wsi_npc.store import arrays
from wsi_npc.store.contents import Contents
from wsi_npc.store.schema import SlideFrame, SlideMetadata, StoreSettings
from wsi_npc.store.slide import write_gap
from wsi_npc.tiling.plan import PatchPlan
from wsi_npc.tiling.stream import PatchStream
from wsi_npc.tiling.thumbnail import Thumbnail


def write_frame(plan: PatchPlan, thumbnail: Thumbnail, folder: Path) -> SlideFrame:
    arrays.write_array(folder / "overview", thumbnail.encoded())
    arrays.write_array(folder / "ink", plan.inked)
    write_gap(folder / "under_ink", plan.under_ink)
    write_gap(folder / "too_sparse", plan.too_sparse)
    description = plan.slide.description
    return SlideFrame(
        canvas=description.canvas,
        mpp=drawing_mpp(plan.slide),
        centre_offset_nm=description.centre_offset_nm,
        overview=thumbnail.box,
    )


def describe(
    plan: PatchPlan, slide_id: str, settings: StoreSettings, inputs: SlideInputs, frame: SlideFrame
) -> SlideMetadata:
    """What is known before any patch is read."""
    slide = plan.slide
    return SlideMetadata(
        **inputs.model_dump(),
        settings=settings,
        slide_id=slide_id,
        count=0,
        bytes=0,
        mpp=settings.mpp or slide.mpp * plan.grid.extent / plan.patch_size,
        source_mpp=slide.mpp,
        extent=plan.grid.extent,
        stride=plan.grid.stride,
        synthetic=slide.description.synthetic,
        omitted=slide.description.omitted,
        frame=frame,
        made=Stamp.today(),
    )


def write_stream(stream: PatchStream, contents: Contents, folder: Path, metadata: SlideMetadata) -> SlideMetadata:
    """Read the patches into a draft, and return its metadata with what that showed."""
    contents.write(stream, folder, metadata.slide_id, metadata.cut)
    plan, kept = stream.plan, stream.kept
    arrays.write_array(folder / "coords", plan.coords[kept])
    arrays.write_array(folder / "tissue", plan.tissue[kept])
    arrays.write_array(folder / "blur", stream.blur[kept])
    arrays.write_array(folder / "unread", stream.unread)
    arrays.write_array(folder / "blurred", stream.blurred)
    found = {
        "count": len(kept),
        "unread": len(stream.unread),
        "reader": plan.slide.reader,
        "has_pixels": (folder / "patches").exists(),
        "bytes": arrays.stored_bytes(folder / "patches"),
    }
    return metadata.model_copy(update=found)
