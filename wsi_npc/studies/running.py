"""`wsi-npc run`: models × splits × seeds × folds, then one table."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, product
from pathlib import Path
from typing import Any

from wsi_npc.api.evaluating import METRICS, PREDICTIONS, evaluate, write_evaluation
from wsi_npc.api.splitting import split
from wsi_npc.api.training import train
from wsi_npc.batch.runner import BatchReport, run_jobs
from wsi_npc.cohort.names import listing
from wsi_npc.cohort.splits import read_split
from wsi_npc.errors import InputError
from wsi_npc.evaluation.scored import ScoredPatches
from wsi_npc.files import digest, write_atomically
from wsi_npc.machine import gpu_count
from wsi_npc.models.card import read_card
from wsi_npc.reports.study_table import Row, summary_row, write_study
from wsi_npc.settings import Compute, StrPath
from wsi_npc.store.store import Store
from wsi_npc.studies.study_file import Study, read_study
from wsi_npc.training.recipe import Recipe, find_yaml

log = logging.getLogger(__name__)


@dataclass
class StudyReport(BatchReport):
    rows: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    root: Path
    by: str
    model: str
    seed: int
    fold: int | None

    @property
    def name(self) -> str:
        return f"{self.by}/{self.model}/seed-{self.seed}" + ("" if self.fold is None else f"/fold-{self.fold}")

    @property
    def folder(self) -> Path:
        return self.root / self.name

    @property
    def splits(self) -> Path:
        return self.root / self.by / "splits.csv"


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
    device: str = "auto",
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> StudyReport:
    """Run a study file or a shipped study, skipping finished runs. `changes` applies to every recipe."""
    path = find_yaml(study, "pipelines", "study")
    inputs = {"store": store, "slides": slides, "manifest": manifest, "annotations": annotations, "seeds": seeds}
    plan = read_study(path, inputs, by)
    root, recipes = Path(out or Path("studies", path.stem)).resolve(), plan.recipes(path.parent, changes or {})
    if unknown := set(only) - set(recipes):
        raise InputError(f"--only {listing(unknown)} is none of the study's models: {listing(recipes, 40)}.")
    report = StudyReport()
    if plan.slides:
        from wsi_npc.api.tiling import tile

        report.failed |= tile(
            plan.slides, plan.store, manifest=plan.manifest, annotations=plan.annotations, compute=compute
        ).failed
    runs = [
        Run(root, by, model, seed, fold)
        for by, folds in _make_splits(plan, root, overwrite).items()
        for model, seed, fold in product([name for name in recipes if not only or name in only], plan.seeds, folds)
    ]
    jobs = {
        run.name: partial(_train_and_test, run, plan.store.resolve(), recipes[run.model], device, overwrite)
        for run in runs
    }
    run_jobs(jobs, compute, report.add, default_workers=max(1, gpu_count()), watched=False, alone=len(jobs) == 1)
    report.rows, notices = _summarise(runs, report.failed, Store(plan.store))
    if report.rows:
        write_study(root, path.stem, report.rows, notices)
        log.info("Wrote %s.", root / "report.html")
    for notice in notices:
        log.warning(notice)
    if plan.slides and report.rows:
        first = [run for run in runs if (run.by, run.model, run.seed) == (runs[0].by, runs[0].model, runs[0].seed)]
        for run in first:
            if run.name not in report.failed:
                report.failed |= _classify_test_slides(run, plan, plan.slides, device, compute, overwrite).failed
    return report


def _make_splits(study: Study, root: Path, overwrite: bool) -> dict[str, Sequence[int | None]]:
    records = [slide.record for slide in Store(study.store).slides.values()]
    has_patients = study.manifest or any(record.patient_id for record in records)
    folds: dict[str, Sequence[int | None]] = {}
    for plan in study.splits:
        by = "slide" if plan.or_by_slide and not has_patients else plan.by
        path = root / by / "splits.csv"
        try:
            options = plan.model_dump(include={"fractions", "folds", "seed"})
            split(study.store, path, manifest=study.manifest, by=by, overwrite=overwrite, **options)
        except InputError as error:
            if not plan.optional or path.exists():
                raise
            log.warning("Skipping the split by %s: %s", by, error)
        else:
            folds[by] = read_split(path).folds or [None]
    return folds


def _train_and_test(run: Run, store: Path, recipe: Recipe, device: str, overwrite: bool) -> None:
    log.info("Run %s", run.name)
    model, evaluation = run.folder / "model", run.folder / "evaluation"
    options: dict[str, Any] = {"splits": run.splits, "fold": run.fold, "device": device}
    cache = run.root / ".features"
    card = train(store, model, recipe=recipe, seed=run.seed, feature_cache=cache, overwrite=overwrite, **options)
    marker = evaluation / ".inputs"
    inputs = digest(
        card.identity, run.splits.read_bytes(), [slide.attributes for slide in Store(store).slides.values()]
    )
    if not ((evaluation / METRICS).exists() and marker.exists() and marker.read_text() == inputs):
        evaluate(store, evaluation, model=model, **options)
        write_atomically(marker, inputs)


def _summarise(runs: list[Run], failed: Collection[str], store: Store) -> tuple[list[Row], list[str]]:
    rows: list[Row] = []
    notices: list[str] = []
    for (by, model), group in groupby(runs, lambda run: (run.by, run.model)):
        per_seed, cards = [], []
        for _, folds in groupby(group, lambda run: run.seed):
            parts = list(folds)
            if any(run.name in failed for run in parts):
                continue
            cards = [read_card(run.folder / "model") for run in parts]
            if parts[0].fold is None:
                per_seed.append(json.loads((parts[0].folder / "evaluation" / METRICS).read_bytes()))
            else:
                pooled = ScoredPatches.join(
                    [ScoredPatches.read(run.folder / "evaluation" / PREDICTIONS) for run in parts]
                )
                per_seed.append(
                    write_evaluation(pooled, store, cards, parts[0].folder.parent / "pooled", "test", by == "patch")
                )
        if per_seed:
            rows.append(summary_row(model, by, per_seed, cards))
            notices += per_seed[0]["notices"]
    return rows, list(dict.fromkeys(notices))


def _classify_test_slides(
    run: Run, study: Study, slides: Path, device: str, compute: Compute, overwrite: bool
) -> BatchReport:
    from wsi_npc.api.classifying import classify
    from wsi_npc.slides.discovery import find_slides

    tested = read_split(run.splits).select(run.fold).members("test")
    paths = [file.path for file in find_slides([slides]) if file.slide_id in tested]
    options: dict[str, Any] = {"manifest": study.manifest, "device": device, "compute": compute, "overwrite": overwrite}
    return classify(paths, run.root / "results", model=run.folder / "model", **options)
