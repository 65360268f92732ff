"""`wsi-npc classify`: slides into heatmaps, calls and a worklist."""

import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from wsi_npc.batch.runner import BatchReport
from wsi_npc.batch.slide_source import optional_manifest, slide_sources
from wsi_npc.cohort.diagnoses import Diagnoses
from wsi_npc.machine import resolve_device
from wsi_npc.reports.result_pages import RESULT_PAGES
from wsi_npc.results.folder import Results
from wsi_npc.results.method import Method
from wsi_npc.results.running import Run
from wsi_npc.settings import MODEL, RESULTS, Compute, Precision, Scoring, Selection, StrPath

log = logging.getLogger(__name__)


def classify(
    paths: StrPath | Iterable[StrPath],
    out: StrPath = RESULTS,
    *,
    model: StrPath = MODEL,
    positive: str | None = None,
    positive_diagnoses: Collection[str] = (),
    scoring: Scoring = Scoring(),
    mpp: float | None = None,
    objective: float | None = None,
    selection: Selection = Selection(),
    slide_mpp: float | None = None,
    override_mpp: bool = False,
    manifest: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    precision: Precision = "auto",
    device: str = "auto",
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> BatchReport:
    """Classify slides. `mpp` and `objective` are for a model with no recorded scale. Finished slides are skipped."""
    method = Method.of(Path(model), positive, mpp, objective, selection, precision, device)
    if not compute.scheduler:
        resolve_device(device)
    rows = optional_manifest(manifest, columns)
    sources = slide_sources(paths, rows, slide_mpp, override_mpp)
    run = Run(
        Results(Path(out).absolute()),
        method,
        RESULT_PAGES,
        (Path(manifest), rows) if manifest and rows else None,
        Diagnoses.from_options(method.positive, positive_diagnoses, scoring),
        scoring.other_hospital,
    )
    report = run.classify(sources, compute, overwrite)
    log.info("Wrote %s. Run `wsi-npc view %s` to look at the slides.", Path(out, "index.html"), out)
    return report
