"""`wsi-npc run`: models × splits × seeds × folds, then one table."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from wsi_npc.api.splitting import split
from wsi_npc.api.tiling import tile
from wsi_npc.batch.runner import BatchReport, default_gpu_workers
from wsi_npc.batch.slide_source import optional_manifest, slide_sources
from wsi_npc.batch.spreading import run_jobs
from wsi_npc.cohort.names import id_key, listing
from wsi_npc.cohort.splits import read_split
from wsi_npc.errors import InputError
from wsi_npc.reports.result_pages import RESULT_PAGES
from wsi_npc.reports.study_table import Row, check_study_output, summary_rows, write_study
from wsi_npc.results.folder import Results
from wsi_npc.results.method import Method
from wsi_npc.results.running import Run
from wsi_npc.settings import Compute, Scoring, Selection, StrPath
from wsi_npc.store.store import Store
from wsi_npc.studies.pooling import finished_series
from wsi_npc.studies.runs import StudyRun, train_and_test
from wsi_npc.studies.study_file import Study, read_study
from wsi_npc.training.recipe import find_yaml

log = logging.getLogger(__name__)


@dataclass
class StudyReport(BatchReport):
    rows: list[Row] = field(default_factory=list)


def run_study(
    study: StrPath,
    out: StrPath | None = None,
    *,
    store: StrPath | None = None,
    slides: StrPath | None = None,
    manifest: StrPath | None = None,
    annotations: StrPath | None = None,
    by: str | None = None,
    only: Collection[str] = (),
    seeds: Sequence[int] = (),
    changes: Mapping[str, Any] | None = None,
    positive: str | None = None,
    positive_diagnoses: Collection[str] = (),
    scoring: Scoring = Scoring(),
    columns: Mapping[str, str] | None = None,
    device: str = "auto",
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> StudyReport:
    """Run a study file or a shipped study, skipping finished runs. `changes` applies to every recipe."""
    path = find_yaml(study, "pipelines", "study")
    inputs = {"store": store, "slides": slides, "manifest": manifest, "annotations": annotations, "seeds": seeds}
    meanings = {
        "positive": positive,
        "positive_diagnoses": list(positive_diagnoses),
        "negative_diagnoses": list(scoring.negative_diagnoses),
        "ignored_diagnoses": list(scoring.ignored_diagnoses),
    }
    plan = read_study(path, inputs | meanings | {"columns": columns}, by)
    root, recipes = Path(out or Path("studies", path.stem)).resolve(), plan.recipes(path.parent, changes or {})
    if unknown := set(only) - set(recipes):
        raise InputError(f"--only {listing(unknown)} is none of the study's models: {listing(recipes, 40)}.")
    check_study_output(root)
    report = StudyReport()
    if plan.slides:
        tiled = tile(
            plan.slides,
            plan.store,
            manifest=plan.manifest,
            columns=plan.columns,
            annotations=plan.annotations,
            compute=compute,
        )
        report.failed |= tiled.failed
    missing = _missing_slides(plan, report.failed)
    runs = [
        StudyRun(root, by, model, seed, fold)
        for by, folds in _make_splits(plan, root, overwrite).items()
        for model, seed, fold in product([name for name in recipes if not only or name in only], plan.seeds, folds)
    ]
    jobs = {
        run.name: partial(train_and_test, run, plan, plan.store.resolve(), recipes[run.model], device, overwrite)
        for run in runs
    }
    workers = max(1, default_gpu_workers(device))
    run_jobs(jobs, compute, report.add, default_workers=workers, device=device, watched=False)
    for run in runs:
        if plan.slides and run.series == runs[0].series and run.name not in report.failed:
            report.failed |= _classify_test_slides(run, plan, plan.slides, device, compute, overwrite).failed
    series = finished_series(runs, report.failed, missing, Store(plan.store), root / "results" if plan.slides else None)
    if series:
        report.rows = summary_rows(series)
        write_study(root, path.stem, series, report.rows)
        log.info("Wrote %s.", root / "report.html")
    for notice in dict.fromkeys(notice for one in series for notice in one.evaluation.notices):
        log.warning(notice)
    return report


def _missing_slides(study: Study, failed: Mapping[str, str]) -> dict[str, str]:
    """Why each slide that should be in the store is not."""
    stored = set(map(id_key, Store(study.store).slide_ids()))
    manifest = optional_manifest(study.manifest, study.columns)
    listed = (
        {record.slide_id: "it is in the manifest, but not in the store" for record in manifest.records}
        if manifest
        else {}
    )
    return {name: reason for name, reason in (listed | dict(failed)).items() if id_key(name) not in stored}


def _make_splits(study: Study, root: Path, overwrite: bool) -> dict[str, Sequence[int | None]]:
    records = [slide.record for slide in Store(study.store).slides.values()]
    has_patients = study.manifest or any(record.patient_id for record in records)
    folds: dict[str, Sequence[int | None]] = {}
    for plan in study.splits:
        by = "slide" if plan.or_by_slide and not has_patients else plan.by
        path = root / by / "splits.csv"
        try:
            options = plan.model_dump(include={"fractions", "folds", "seed"})
            split(
                study.store, path, manifest=study.manifest, columns=study.columns, by=by, overwrite=overwrite, **options
            )
        except InputError as error:
            if not plan.optional or path.exists():
                raise
            log.warning("Skipping the split by %s: %s", by, error)
        else:
            folds[by] = read_split(path).folds or [None]
    return folds


def _classify_test_slides(
    run: StudyRun, study: Study, slides: Path, device: str, compute: Compute, overwrite: bool
) -> BatchReport:
    tested = read_split(run.splits).select(run.fold).members("test")
    manifest = optional_manifest(study.manifest, study.columns)
    sources = [source for source in slide_sources(slides, manifest, None, False) if source.slide_id in tested]
    method = replace(Method.of(run.model_folder, None, None, None, Selection(), "auto", device), study=run.series)
    listed = (study.manifest, manifest) if study.manifest and manifest else None
    classifying = Run(Results(run.root / "results"), method, RESULT_PAGES, listed, Store(study.store).remembered())
    return classifying.classify(sources, compute, overwrite)
