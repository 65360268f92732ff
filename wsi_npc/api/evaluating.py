"""`wsi-npc evaluate`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wsi_npc.cohort.names import id_key, listing
from wsi_npc.cohort.provenance import Specimen
from wsi_npc.errors import InputError, LeakError
from wsi_npc.evaluation.scored import ScoredPatches
from wsi_npc.files import refuse_foreign_folder, write_atomically, write_json
from wsi_npc.machine import threaded_map
from wsi_npc.models.card import SYNTHETIC_NOTICE, ModelCard, read_card
from wsi_npc.models.decision import labels_of
from wsi_npc.progress import task
from wsi_npc.runtimes.predictor import Predictor
from wsi_npc.runtimes.scorer import Predictions
from wsi_npc.settings import EVALUATION, MODEL, SPLITS, STORE, Precision, StrPath, TestedSubset
from wsi_npc.store.checked_split import PATCH_SPLIT_NOTICE, CheckedSplit, specimen_of
from wsi_npc.store.patch_set import Members, PatchSet
from wsi_npc.store.store import Store

log = logging.getLogger(__name__)

METRICS, PREDICTIONS = "metrics.json", "predictions.csv"
VALIDATION_NOTICE = "These are validation figures, not test figures: this subset may have tuned the model."
_BATCH = 32
_SCALE_TOLERANCE = 0.1


def evaluate(
    store: StrPath | None = None,
    out: StrPath = EVALUATION,
    *,
    model: StrPath | Sequence[StrPath] = MODEL,
    splits: StrPath | None = None,
    fold: int | None = None,
    subset: TestedSubset = "test",
    precision: Precision = "auto",
    device: str = "auto",
) -> dict[str, Any]:
    """Test a model on patients it has not seen. Several models, one for each fold, give pooled figures."""
    if store is not None and splits is None and not SPLITS.exists() and subset == "test":
        subset = "all"
    opened, out = Store(store or STORE), Path(out)
    refuse_foreign_folder(out, PREDICTIONS, "an evaluation")
    folders = [Path(model)] if isinstance(model, str | Path) else [Path(folder) for folder in model]
    cards = [read_card(folder) for folder in folders]
    tests = [_test_set(opened, card, splits or SPLITS, fold, subset) for card in cards]
    scored = ScoredPatches.join(
        [
            _score(Predictor(folder, precision, device), opened, *test)
            for folder, test in zip(folders, tests, strict=True)
        ]
    )
    by_patch = any(
        card.trained_on.patch_split and card.trained_on.role_of(s)
        for card, (_, who) in zip(cards, tests, strict=True)
        for s in who
    )
    metrics = write_evaluation(scored, opened, cards, out, subset, by_patch)
    for notice in metrics["notices"]:
        log.warning(notice)
    return metrics


def _test_set(
    store: Store, card: ModelCard, splits: StrPath, fold: int | None, subset: TestedSubset
) -> tuple[Members, list[Specimen]]:
    """The patches to test on, after refusing anyone whom the model has seen."""
    ours, theirs = store.scale.mpp and store.scale.mpp * store.scale.patch_size, card.patch_um
    if ours and theirs and abs(ours / theirs - 1) > _SCALE_TOLERANCE:
        raise InputError(f"The model takes patches of {card.scale}, but the store has {store.scale}. Tile to match.")
    members: Members
    if subset == "all":
        members, specimens = dict.fromkeys(store.slides), [specimen_of(store, name) for name in store.slides]
    else:
        try:
            chosen = CheckedSplit.read(store, splits, fold, card.fold)
        except InputError as error:
            raise type(error)(f"{error} To test on a whole store, pass --subset all.") from error
        members, specimens = chosen.members(subset), chosen.specimens(subset)
        if card.trained_on.patch_split and card.trained_on.patch_split == chosen.digest():
            return members, specimens
    allowed = (None, "validation") if subset == "val" else (None,)
    if seen := [s.record.slide_id for s in specimens if card.trained_on.role_of(s) not in allowed]:
        raise LeakError(
            f"Testing on {listing(seen)} would leak: the model was trained or validated on these slides, their "
            "patients or identical copies. Use the model's own split and fold. If another hospital merely uses the "
            "same IDs, give both cohorts a site in their manifests."
        )
    return members, specimens


def _score(predictor: Predictor, store: Store, members: Members, specimens: list[Specimen]) -> ScoredPatches:
    card = predictor.card
    unknown = [name for name in store.classes if id_key(name) not in map(id_key, card.classes)]
    patches = PatchSet(store, members, card.classes + unknown)
    if not len(patches):
        raise InputError("That subset has no labelled patches. Choose another --subset, or make another split.")
    if patches.labels.min() >= len(card.classes):
        raise InputError(f"The model knows {listing(card.classes)}, but the store has {listing(unknown)}. Rename them.")
    if untaught := [name for name in patches.present_classes() if name in unknown]:
        log.warning("The model was not trained on %s; all such patches count as mistakes.", listing(untaught))
    scorer, parts = predictor.scorer(len(patches), patches.read), []
    batches = (range(start, min(start + _BATCH, len(patches))) for start in range(0, len(patches), _BATCH))
    with task("Evaluating", len(patches)) as advance:
        for part in threaded_map(lambda rows: scorer(patches.read(rows)), batches):
            parts.append(part)
            advance(len(part.probabilities))
    probabilities = Predictions.join(parts, len(card.classes)).probabilities
    records = {specimen.record.slide_id: specimen.record for specimen in specimens}
    by_slide = [records[slide.folder.name] for slide in patches.slides]
    return ScoredPatches(
        patches.classes,
        [by_slide[index] for index in patches.slide_index],
        patches.patch_number,
        patches.labels,
        labels_of(probabilities, card.calibration),
        np.pad(probabilities, ((0, 0), (0, len(unknown)))),
    )


def write_evaluation(
    scored: ScoredPatches, store: Store, cards: Sequence[ModelCard], out: Path, subset: TestedSubset, by_patch: bool
) -> dict[str, Any]:
    from wsi_npc.reports.evaluation_page import evaluation_page

    synthetic = any(card.synthetic for card in cards)
    notices = {PATCH_SPLIT_NOTICE: by_patch, VALIDATION_NOTICE: subset == "val", SYNTHETIC_NOTICE: synthetic}
    metrics = scored.metrics() | {
        "subset": subset,
        "split_by_patch": by_patch,
        "synthetic": synthetic,
        "notices": [notice for notice, applies in notices.items() if applies],
        "models": [{"name": card.name, "identity": card.identity, "fold": card.fold} for card in cards],
    }
    page = evaluation_page(scored, metrics, store)
    (out / METRICS).unlink(missing_ok=True)
    scored.write(out / PREDICTIONS, f"{subset}, split by patch" if by_patch else subset)
    write_atomically(out / "report.html", page)
    write_json(out / METRICS, metrics)
    return metrics
