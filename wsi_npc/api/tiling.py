"""`wsi-npc tile`: slides into a store."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from wsi_npc.batch.isolation import Failure, attempt
from wsi_npc.batch.runner import BatchReport, run_jobs, slide_workers
from wsi_npc.batch.slide_source import slide_sources
from wsi_npc.errors import InputError
from wsi_npc.settings import DEFAULT_MPP, STORE, Compression, Compute, Labelling, Scale, Selection, StrPath
from wsi_npc.store.store import Store
from wsi_npc.store.tile_job import TileJob, previews_of

log = logging.getLogger(__name__)


def tile(
    paths: StrPath | Iterable[StrPath],
    out: StrPath = STORE,
    *,
    scale: Scale = Scale(),
    selection: Selection = Selection(),
    slide_mpp: float | None = None,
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
    sources = slide_sources(paths, slide_mpp, manifest, columns)
    slide_ids, outlines = [source.slide_id for source in sources], {}
    if annotations is not None:
        from wsi_npc.cohort.annotations import match_annotations

        outlines = match_annotations(Path(annotations).absolute(), slide_ids)
    scale = scale if scale.known else replace(scale, mpp=DEFAULT_MPP)
    settings = asdict(scale) | asdict(selection) | {"compression": compression, "source": "slides"}
    store = Store.create(
        Path(out).absolute(), settings | {"annotated_only": labelling.annotated_only}, slide_ids, overwrite
    )
    labels_from = None if annotations is None else labelling
    report, jobs = BatchReport(), {}
    for source in sources:
        job = TileJob(store, source, selection, labels_from, outlines.get(source.slide_id), overwrite)
        pending = attempt(job.pending)
        if isinstance(pending, Failure):
            report.add(source.slide_id, pending)
        elif pending:
            jobs[source.slide_id] = job.run
        else:
            report.skipped.append(source.slide_id)
    run_jobs(jobs, compute, report.add, default_workers=slide_workers(), alone=len(sources) == 1)
    store.unify_classes()
    if report.done:
        log.info("Wrote %s. Pictures of the kept patches are in %s.", out, previews_of(Path(out)))
    return report
