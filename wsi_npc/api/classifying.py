"""`wsi-npc classify`: slides into heatmaps, calls and a worklist."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from wsi_npc.batch.runner import BatchReport
from wsi_npc.batch.slide_source import optional_manifest, sources_of
from wsi_npc.cohort.diagnoses import Diagnoses
from wsi_npc.errors import InputError
from wsi_npc.machine import resolve_device
from wsi_npc.reports.result_pages import RESULT_PAGES
from wsi_npc.results import watching
from wsi_npc.results.folder import Results
from wsi_npc.results.method import Method
from wsi_npc.results.running import Run
from wsi_npc.settings import (
    MODEL,
    RESULTS,
    SETTLE_SECONDS,
    Compute,
    Precision,
    Scoring,
    Selection,
    StrPath,
    require_range,
)
from wsi_npc.slides.discovery import SlideFile, as_paths, find_slides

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
    tissue: StrPath | None = None,
    slide_mpp: float | None = None,
    override_mpp: bool = False,
    manifest: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    precision: Precision = "auto",
    device: str = "auto",
    compute: Compute = Compute(),
    overwrite: bool = False,
    watch: bool = False,
    settle: float = SETTLE_SECONDS,
) -> BatchReport:
    """Classify slides. `mpp` and `objective` are for a model with no recorded scale. Finished slides are skipped.

    With `watch`, go on until Ctrl-C, taking up each slide once its files have not changed for `settle` seconds.
    """
    method = Method.of(Path(model), positive, mpp, objective, selection, precision, device)
    if not compute.scheduler:
        resolve_device(device)
    results, said = Results(Path(out).absolute()), Diagnoses.from_options(method.positive, positive_diagnoses, scoring)

    def classify_files(files: Sequence[SlideFile], replacing: bool = overwrite) -> BatchReport:
        rows = optional_manifest(manifest, columns)
        listed = (Path(manifest), rows) if manifest and rows else None
        run = Run(results, method, RESULT_PAGES, listed, said, scoring.other_hospital)
        return run.classify(sources_of(files, rows, slide_mpp, override_mpp, tissue), compute, replacing)

    if watch:
        require_range("--settle", settle, 0.1, 86_400, " a number of seconds")
        if tissue is not None:
            raise InputError("--tissue cannot go with --watch, since a new scan has no mask yet. Drop one of them.")
        places = as_paths(paths)
        if missing := [place for place in places if not place.exists()]:
            raise InputError(f"{missing[0]} does not exist. Check the path.")
        classify_files([])  # checks the options, and makes a worklist that the viewer can open
        return watching.watch(places, Path(manifest) if manifest else None, settle, overwrite, classify_files)
    report = classify_files(find_slides(paths))
    log.info("Wrote %s. Run `wsi-npc view %s` to look at the slides.", Path(out, "index.html"), out)
    return report
