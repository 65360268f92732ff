"""`wsi-npc import`: folders of labelled patches, or of feature files, into a store."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path

from wsi_npc.batch.isolation import Failure, attempt
from wsi_npc.batch.runner import BatchReport, run_slides
from wsi_npc.batch.slide_source import optional_manifest
from wsi_npc.cohort.manifest import Manifest
from wsi_npc.cohort.names import listing
from wsi_npc.cohort.records import manifest_records
from wsi_npc.errors import InputError
from wsi_npc.progress import task
from wsi_npc.settings import STORE, Compression, Compute, Scale, StrPath
from wsi_npc.store.hdf5.folders import (
    FoundFile,
    Gate,
    common_scale,
    feature_files,
    read_folders,
    refuse_unnamed_strangers,
)
from wsi_npc.store.hdf5.importing import ImportJob
from wsi_npc.store.hdf5.reading import Header
from wsi_npc.store.importing import import_group, report_duplicates
from wsi_npc.store.patch_folder import commonest_side, group_by_slide, list_patch_files
from wsi_npc.store.schema import StoreSettings
from wsi_npc.store.store import Store, is_store

log = logging.getLogger(__name__)


def import_patches(
    folder: StrPath,
    out: StrPath = STORE,
    *,
    mpp: float | None = None,
    slide_id: str | None = None,
    patch_size: int | None = None,
    manifest: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    ignore_classes: Collection[str] = (),
    compression: Compression = "none",
    overwrite: bool = False,
) -> Store:
    """Import class folders of images. `slide_id` is a regular expression whose first group is the slide's ID."""
    folder, out = Path(folder), Path(out)
    if manifest and slide_id is None:
        raise InputError("--manifest lists slides, so --slide-id must say where the file names give theirs.")
    files = list_patch_files(folder, ignore_classes)
    groups = group_by_slide(files, slide_id)
    records = manifest_records(manifest, columns, groups)
    side = commonest_side(files)
    scale = Scale(patch_size or side, mpp if mpp is None or not patch_size else mpp * side / patch_size)
    settings = StoreSettings(
        patch_size=scale.patch_size,
        mpp=scale.mpp,
        objective=None,
        compression=compression,
        source="patches",
        slides_known=slide_id is not None,
    )
    store = Store.create(out, settings, groups, overwrite)
    with task("Importing", len(files)) as advance:
        for name, members in groups.items():
            import_group(store, name, records.get(name), folder, members, overwrite, advance)
    store.unify_classes()
    store = Store(out)
    report_duplicates(store, groups)
    log.info("Imported %d patches of %d classes into %s (%s).", len(files), len(store.classes), out, scale)
    if files[0].subset:
        log.info("`wsi-npc split --by folder` keeps the split that the folders give.")
    return store


def holds_features(folder: StrPath) -> bool:
    """Whether it is one for `import_features`, and not for `import_patches`."""
    return bool(feature_files(Path(folder)))


def import_features(
    folder: StrPath,
    out: StrPath = STORE,
    *,
    encoder: str | None = None,
    mpp: float | None = None,
    patch_size: int | None = None,
    manifest: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> BatchReport:
    """Import CLAM's, TRIDENT's or STAMP's .h5 files. `encoder`, `mpp` and `patch_size` say what the files do not."""
    out, rows, groups = Path(out).absolute(), optional_manifest(manifest, columns), read_folders(Path(folder))
    files = [file for group in groups for file in group]
    slide_ids = sorted({file.slide_id for file in files})
    if rows and not any(map(rows.find, slide_ids)):
        rows.records_of(slide_ids)  # raises: this is another cohort's manifest
    headers = [file.header for file in files if isinstance(file.header, Header)]
    if not headers:
        return BatchReport(failed={file.slide_id: str(file.header) for file in files})
    held = Store(out).settings if is_store(out) and not overwrite else None
    scale = common_scale(headers, patch_size, mpp, held.scale if held and held.source == "features" else None)
    store = Store.create(
        out, StoreSettings(**asdict(scale), compression="none", source="features"), slide_ids, overwrite
    )
    refuse_unnamed_strangers(store, files, encoder)
    report = BatchReport()
    for group in groups:
        jobs, gate = [], Gate(Store(out), group, encoder)
        for file in group:
            job = attempt(partial(_import_job, store, gate, file, rows, overwrite))
            if isinstance(job, Failure):
                report.add(file.slide_id, job)
            else:
                jobs.append(job)
        part = run_slides(jobs, compute)
        report.done += [name for name in part.done if name not in report.done]
        report.skipped += [name for name in part.skipped if name not in report.skipped]
        report.failed |= part.failed
        report.wrong_input |= part.wrong_input
    if report.done:
        names = listing(f"{made} ({made.width} wide)" for made, _ in Store(out).encoders())
        log.info("%s has features from %s, for patches of %s.", out, names, scale)
    return report


def _import_job(store: Store, gate: Gate, file: FoundFile, manifest: Manifest | None, overwrite: bool) -> ImportJob:
    encoder = gate.encoder_of(file)
    record = manifest.records_of([file.slide_id])[file.slide_id] if manifest else None
    return ImportJob(store, file.slide_id, file.path, encoder, record, overwrite)
