"""`wsi-npc embed`: an encoder's features for slides, or for the patches of a store."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from wsi_npc.api.encoder_choice import EncoderChoice, scale_of_model
from wsi_npc.api.tiling import SlideBatch
from wsi_npc.batch.isolation import Failure, attempt
from wsi_npc.batch.runner import BatchReport, run_slides
from wsi_npc.batch.slide_source import optional_manifest, slide_sources
from wsi_npc.errors import InputError
from wsi_npc.inference.embed_jobs import StoredEmbedJob
from wsi_npc.inference.embedding import lacking
from wsi_npc.progress import task
from wsi_npc.settings import (
    STORE,
    Compression,
    Compute,
    Labelling,
    Layout,
    Precision,
    Scale,
    Selection,
    StrPath,
)
from wsi_npc.slides.discovery import as_paths
from wsi_npc.store.contents import Contents, PixelContents
from wsi_npc.store.features import StoredEncoder
from wsi_npc.store.hdf5.exporting import ExportFolder
from wsi_npc.store.store import Store, is_store

log = logging.getLogger(__name__)


def embed(
    paths: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    encoder: StrPath | None = None,
    inner_stages: bool = False,
    input_size: int | None = None,
    export: StrPath | None = None,
    layout: Layout = "trident",
    keep_pixels: bool = False,
    scale: Scale | None = None,
    selection: Selection = Selection(),
    slide_mpp: float | None = None,
    override_mpp: bool = False,
    tissue: StrPath | None = None,
    manifest: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    annotations: StrPath | None = None,
    corrections: StrPath | None = None,
    labelling: Labelling = Labelling(),
    compression: Compression | None = None,
    precision: Precision = "auto",
    device: str = "auto",
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> BatchReport:
    """Store an encoder's features for every patch of some slides, or of a store. Finished slides are skipped.

    Without `encoder` it is the store's own, or else that of the recipe `diagnoses`. `export` gets an HDF5 file for each
    slide. The options from `scale` to `compression` are `tile`'s. `out` is patches.zarr by default.
    """
    given = as_paths(paths)
    if export is None and layout != "trident":
        raise InputError("--layout is that of the exported files. Add --export.")
    choice = EncoderChoice(encoder, inner_stages, input_size, precision, device)
    if any(map(is_store, given)):
        cutting = (keep_pixels, slide_mpp, override_mpp, tissue, manifest, annotations, corrections, compression)
        store = _only_store(given, out, scale, any(cutting) or (selection, labelling) != (Selection(), Labelling()))
        slide_ids, contents = store.slide_ids(), choice.contents(store.scale, store)
        if not any(slide.has_pixels or contents.is_in(slide) for slide in store.slides.values()):
            lacking(store, list(store.slides.values()), contents.encoder.identity, contents.encoder.in_full)
        folder = _export_folder(export, layout, store, contents.encoder, slide_ids, overwrite)
        report = run_slides([StoredEmbedJob(store, name, contents, overwrite) for name in slide_ids], compute, device)
    else:
        out, rows = Path(out or STORE), optional_manifest(manifest, columns)
        sources = slide_sources(given, rows, slide_mpp, override_mpp, tissue)
        batch = SlideBatch.of(sources, rows, annotations, corrections, labelling)
        held = Store(out) if is_store(out) and Store(out).settings.source == "slides" else None
        scale = scale or scale_of_model(encoder) or (held.scale if held else Scale())
        compression = compression or (held.settings.compression if held else "none")
        contents = choice.contents(scale, held)
        store, slide_ids = batch.store_at(out, scale, selection, compression, overwrite), list(batch.labellers)
        folder = _export_folder(export, layout, store, contents.encoder, slide_ids, overwrite)
        kept: list[Contents] = [PixelContents(compression), contents] if keep_pixels else [contents]
        report = batch.cut_into(store, kept, compute, overwrite, device)
    if report.done:
        made = contents.encoder
        log.info("Each patch has %d features from %s, as SLIDE/features/%s.", made.width, made, made.identity)
    if folder:
        _export(folder, report)
    return report


def _only_store(paths: list[Path], out: StrPath | None, scale: Scale | None, has_cutting_options: bool) -> Store:
    if len(paths) > 1:
        raise InputError("A store is embedded by itself. Name either one store, or slides.")
    store = Store(paths[0].absolute())
    if store.settings.source == "features":
        raise InputError(f"{paths[0]} holds imported features, and no pixels to compute others from. Name the slides.")
    if out is not None and Path(out).resolve() != store.path.resolve():
        raise InputError(f"The features of a store are kept in that store, so leave out --out, or name {paths[0]}.")
    is_other_scale = scale is not None and scale not in (store.scale, Scale(store.scale.patch_size))
    if has_cutting_options or is_other_scale:
        raise InputError(
            f"{paths[0]} is already cut ({store.scale}) and labelled, so the options of `tile` do not apply. "
            "Leave them out, or name the slides."
        )
    return store


def _export_folder(
    path: StrPath | None, layout: Layout, store: Store, encoder: StoredEncoder, slide_ids: list[str], overwrite: bool
) -> ExportFolder | None:
    if path is None:
        return None
    folder = ExportFolder(Path(path), layout, store, encoder, overwrite)
    folder.refuse_to_mix(slide_ids)
    return folder


def _export(folder: ExportFolder, report: BatchReport) -> None:
    """A slide that failed gets no file, since other tools could not tell that it is incomplete."""
    finished = [*report.done, *report.skipped]
    with task("Exporting", len(finished)) as advance:
        for slide_id in finished:
            written = attempt(partial(folder.write, slide_id))
            if written is not False:
                (report.done if slide_id in report.done else report.skipped).remove(slide_id)
                report.add(slide_id, written if isinstance(written, Failure) else None)
            advance(1)
    if report.done:
        log.info("The HDF5 files are in %s.", folder.path)
