"""A study's runs, pooled over folds and set side by side."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from wsi_npc.evaluation.outcome import METRICS, PREDICTIONS, Evaluation, SlideLevel
from wsi_npc.evaluation.scored import ScoredPatches
from wsi_npc.evaluation.testing import Tested, diagnosis_map, pooled
from wsi_npc.inference.positive import operating_point
from wsi_npc.models.card import read_card
from wsi_npc.reports.evaluation_page import REPORT, Links, check_output, write_evaluation
from wsi_npc.reports.study_table import Series
from wsi_npc.settings import Scoring
from wsi_npc.store.store import Store
from wsi_npc.studies.runs import StudyRun


def finished_series(
    runs: Sequence[StudyRun], failed: Mapping[str, str], missing: Mapping[str, str], store: Store, results: Path | None
) -> list[Series]:
    """Each model and seed whose folds all finished. `results` holds the first one's slides."""
    found = []
    for name, group in groupby(runs, lambda run: run.series):
        folds = list(group)
        if any(run.name in failed for run in folds):
            continue
        first = folds[0]
        folder = first.evaluation if first.fold is None else first.root / name / "pooled"
        reports = {run.fold: run.evaluation / REPORT for run in folds}
        links = Links(folder, store.path, results if name == runs[0].series else None, reports)
        evaluation = _pool(folds, missing, store)
        if first.fold is not None:
            check_output(folder)
            write_evaluation(evaluation, links)
        found.append(
            Series(first.model, first.by, first.seed, evaluation, folder / REPORT, replace(links, folder=first.root))
        )
    return found


def _pool(folds: Sequence[StudyRun], missing: Mapping[str, str], store: Store) -> Evaluation:
    parts, excluded, by_patch = [], dict(missing), False
    for run in folds:
        metrics = json.loads((run.evaluation / METRICS).read_bytes())
        level = SlideLevel.model_validate({name: metrics[name] for name in SlideLevel.model_fields})
        patches = ScoredPatches.read(run.evaluation / PREDICTIONS) if metrics["patches"] else None
        parts.append(Tested(patches, level.cases))
        excluded |= level.excluded
        by_patch |= metrics["split_by_patch"]
    tested = pooled(parts)
    cards = [read_card(run.model_folder) for run in folds]
    points = [operating_point(card, None) for card in cards]
    records = [store.slides[case.slide_id].record for case in tested.cases]
    mapping = diagnosis_map(store, records, cards, points, (), Scoring())
    return Evaluation(store, cards, points, tested.patches, tested.cases, mapping, excluded, "test", by_patch, "auto")
