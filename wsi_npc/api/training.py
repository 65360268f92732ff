"""`wsi-npc train`."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from wsi_npc.cohort.names import listing
from wsi_npc.errors import InputError
from wsi_npc.files import csv_text, workspace_of, write_json
from wsi_npc.machine import resolve_device
from wsi_npc.models.card import CARD, ModelCard, read_card
from wsi_npc.models.model_folder import CARD_PAGE, TRAINING_RECORD, ModelFolder
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.reports.card_page import card_page
from wsi_npc.runtimes.predictor import Predictor
from wsi_npc.settings import MODEL, SPLITS, STORE, Scoring, StrPath, require_range
from wsi_npc.store.checked_split import PATCH_SPLIT_NOTICE, CheckedSplit
from wsi_npc.store.store import Store
from wsi_npc.training.recipe import Recipe, load_recipe
from wsi_npc.training.record import TrainingRecord
from wsi_npc.training.run_identity import is_same_run, run_digest
from wsi_npc.training.task import TrainingTask

log = logging.getLogger(__name__)


def train(
    store: StrPath = STORE,
    out: StrPath = MODEL,
    *,
    splits: StrPath = SPLITS,
    fold: int | None = None,
    recipe: StrPath | Recipe = "default",
    changes: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    seed: int = 42,
    positive: str | None = None,
    positive_diagnoses: Collection[str] = (),
    scoring: Scoring = Scoring(),
    device: str = "auto",
    feature_cache: StrPath | None = None,
    overwrite: bool = False,
) -> ModelCard:
    """Train a model and fit its limits, or finish an interrupted run. `changes` overrides keys of the recipe."""
    require_range("--seed", seed, 0, 2**32)
    plan = load_recipe(recipe, {**(changes or {}), **({} if epochs is None else {"epochs": epochs})})
    task = TrainingTask(CheckedSplit.read(Store(store), splits, fold), plan, Path(out))
    point = task.unfitted_point(positive, positive_diagnoses, scoring)
    folder, device = ModelFolder(task.out), resolve_device(device)
    with folder.lock():
        if (task.out / CARD).exists() and not overwrite:
            return _finished_model(task, folder, point, seed, device)
        cache = Path(feature_cache or workspace_of(task.out.with_name("features")))
        card = _new_model(task, folder, point, seed, device, cache)
    log.info("Wrote %s: %s parameters, classes %s.", out, f"{card.parameters:,}", listing(card.classes, 20))
    return card


def _finished_model(
    task: TrainingTask, folder: ModelFolder, point: OperatingPoint | None, seed: int, device: str
) -> ModelCard:
    card = read_card(task.out)
    if not is_same_run(card, task.chosen, task.recipe, seed):
        raise InputError(f"{task.out} holds another model. Choose another --out, or pass --overwrite to replace it.")
    log.info("%s already holds this model. Pass --overwrite to train it again.", task.out)
    if point and card.first_format_version > 1 and point.supersedes(card.operating_point):
        card = task.with_limits(Predictor(task.out, "auto", device), point)
        folder.rewrite_card(card, card_page(card, TrainingRecord.read(task.out)))
    return card


def _new_model(
    task: TrainingTask, folder: ModelFolder, point: OperatingPoint | None, seed: int, device: str, cache: Path
) -> ModelCard:
    from wsi_npc.reports.plots import learning_curves
    from wsi_npc.training.run import train_model
    from wsi_npc.training.saving import TrainingData, save_model

    chosen = task.chosen
    if chosen.split.by_patch:
        log.warning(PATCH_SPLIT_NOTICE)
    log.info("Training %s on %d patches (%s).", " + ".join(task.recipe.model), len(task.training), device)
    run = run_digest(chosen, task.recipe, seed)
    checkpoint = folder.workspace / f"{run}.checkpoint"
    trained = train_model(task.recipe, task.training, task.validation, seed, device, checkpoint, cache)
    data = TrainingData(chosen.store.scale, next(iter(chosen.split.folds), None), task.provenance(), task.synthetic)
    with folder.draft() as draft:
        card = save_model(trained, data, run, draft)
        predictor = Predictor(draft, "auto", device)
        if point:
            card = task.with_limits(predictor, point)
            card.write(draft)
        record = TrainingRecord.measure(task.training, task.validation, predictor)
        del predictor  # Windows cannot rename a folder while the runtime has its graph open
        write_json(draft / TRAINING_RECORD, record.model_dump())
        epochs_table = csv_text(list(trained.curve[0]), [list(epoch.values()) for epoch in trained.curve])
        (draft / "curves.csv").write_bytes(epochs_table.encode())
        (draft / "curves.png").write_bytes(learning_curves(trained.curve))
        (draft / CARD_PAGE).write_bytes(card_page(card, record).encode())
    for stale in folder.workspace.glob("*.checkpoint"):
        stale.unlink()
    return card
