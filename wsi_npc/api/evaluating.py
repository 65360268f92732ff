"""`wsi-npc evaluate`."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from wsi_npc.cohort.provenance import LeakGuard
from wsi_npc.evaluation.outcome import Evaluation
from wsi_npc.evaluation.testing import choose_test_set, diagnosis_map, pooled, run_test
from wsi_npc.inference.positive import operating_point
from wsi_npc.inference.stored_model import StoredModel
from wsi_npc.models.card import read_card
from wsi_npc.reports.evaluation_page import Links, check_output, write_evaluation
from wsi_npc.settings import EVALUATION, MODEL, SPLITS, STORE, Precision, Scoring, StrPath, TestedSubset
from wsi_npc.store.store import Store

log = logging.getLogger(__name__)


def evaluate(
    store: StrPath | None = None,
    out: StrPath = EVALUATION,
    *,
    model: StrPath | Sequence[StrPath] = MODEL,
    splits: StrPath | None = None,
    fold: int | None = None,
    subset: TestedSubset = "test",
    positive: str | None = None,
    positive_diagnoses: Collection[str] = (),
    scoring: Scoring = Scoring(),
    precision: Precision = "auto",
    device: str = "auto",
) -> dict[str, Any]:
    """Test a model on patients it has not seen. Several models, one for each fold, give pooled figures."""
    if store is not None and splits is None and not SPLITS.exists() and subset == "test":
        subset = "all"
    opened, out = Store(store or STORE), Path(out)
    check_output(out)
    folders = [Path(model)] if isinstance(model, str | Path) else [Path(folder) for folder in model]
    cards = [read_card(folder) for folder in folders]
    points = [operating_point(card, positive) for card in cards]
    tests = []
    for folder, card in zip(folders, cards, strict=True):
        guard = LeakGuard(card.trained_on, folder, scoring.other_hospital)
        tests.append(choose_test_set(opened, card, guard, splits or SPLITS, fold, subset))
    records = [record for test in tests for record in test.records]
    mapping = diagnosis_map(opened, records, cards, points, positive_diagnoses, scoring)
    tested = pooled(
        [
            run_test(StoredModel(folder, precision, device), test, point, mapping)
            for folder, test, point in zip(folders, tests, points, strict=True)
        ]
    )
    missing = {name: "the split leaves it out" for test in tests for name in test.unsplit}
    by_patch = any(test.by_patch for test in tests)
    evaluation = Evaluation(
        opened, cards, points, tested.patches, tested.cases, mapping, missing, subset, by_patch, precision
    )
    write_evaluation(evaluation, Links(out, opened.path))
    if mapping and mapping.rows and tested.cases:
        log.info("%s", mapping)
    for notice in evaluation.notices:
        log.warning(notice)
    return evaluation.metrics
