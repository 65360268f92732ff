"""`wsi-npc tile`: slides into a store."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from wsi_npc.batch.isolation import attempt
from wsi_npc.batch.runner import BatchReport, run_slides
from wsi_npc.batch.slide_source import optional_manifest, slide_sources
from wsi_npc.errors import InputError
from wsi_npc.reports.preview import preview_png
from wsi_npc.settings import DEFAULT_MPP, STORE, Compression, Compute, Labelling, Scale, Selection, StrPath
from wsi_npc.store.labelling import Labeller
from wsi_npc.store.previews import previews_of
from wsi_npc.store.schema import StoreSettings
from wsi_npc.store.store import Store
from wsi_npc.store.tile_job import TileJob

log = logging.getLogger(__name__)


def tile(
    paths: StrPath | Iterable[StrPath],
    out: StrPath = STORE,
    *,
    scale: Scale = Scale(),
    selection: Selection = Selection(),
    slide_mpp: float | None = None,
    override_mpp: bool = False,
    manifest: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    annotations: StrPath | None = None,
    labelling: Labelling = Labelling(),
    compression: Compression = "none",
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> BatchReport:
    """Cut slides into patches, at 0.5 µm/px unless `scale` says otherwise. Finished slides are skipped."""
    if annotations is None and labelling != Labelling():
        raise InputError("Options for labelling were given without annotations. Add --annotations.")
    rows = optional_manifest(manifest, columns)
    sources = slide_sources(paths, rows, slide_mpp, override_mpp)
    unlisted = [source.slide_id for source in sources if rows and not source.listed]
    if rows and len(unlisted) == len(sources):
        rows.records_of(unlisted)  # raises: this is another cohort's manifest
    slide_ids, outlines = [source.slide_id for source in sources], {}
    if annotations is not None:
        from wsi_npc.cohort.annotations import match_annotations

        outlines = match_annotations(Path(annotations).absolute(), slide_ids)
    settings = StoreSettings(
        **asdict(scale if scale.known else replace(scale, mpp=DEFAULT_MPP)),
        **asdict(selection),
        compression=compression,
        source="slides",
        annotated_only=labelling.annotated_only,
    )
    store = Store.create(Path(out).absolute(), settings, slide_ids, overwrite)
    relabel = annotations is not None
    jobs = [
        TileJob(store, source, Labeller(outlines.get(source.slide_id), labelling), relabel, preview_png, overwrite)
        for source in sources
        if source.listed or not manifest
    ]
    report = run_slides(jobs, compute)
    for slide_id in unlisted:
        assert rows is not None
        report.add(slide_id, attempt(partial(rows.records_of, [slide_id])))
    store.unify_classes()
    if report.done:
        log.info("Wrote %s. Pictures of the kept patches are in %s.", out, previews_of(Path(out)))
    return report
