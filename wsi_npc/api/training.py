"""`wsi-npc train`."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wsi_npc.cohort.names import listing
from wsi_npc.cohort.provenance import record_provenance
from wsi_npc.errors import InputError
from wsi_npc.files import csv_text, locked, published_folder, refuse_foreign_folder, workspace_of
from wsi_npc.machine import resolve_device
from wsi_npc.models.card import CARD, ModelCard, read_card
from wsi_npc.settings import MODEL, SPLITS, STORE, StrPath, require_range
from wsi_npc.store.checked_split import PATCH_SPLIT_NOTICE, CheckedSplit
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.store.store import Store
from wsi_npc.training.recipe import Recipe, load_recipe
from wsi_npc.training.run_identity import is_same_run, run_digest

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
    device: str = "auto",
    feature_cache: StrPath | None = None,
    overwrite: bool = False,
) -> ModelCard:
    """Train a model, or finish an interrupted run. `changes` overrides keys of the recipe."""
    out = Path(out)
    require_range("--seed", seed, 0, 2**32)
    plan = load_recipe(recipe, {**(changes or {}), **({} if epochs is None else {"epochs": epochs})})
    opened, device = Store(store), resolve_device(device)
    chosen = CheckedSplit.read(opened, splits, fold)
    training, validation = _patch_sets(chosen)
    refuse_foreign_folder(out, CARD, "a model")
    workspace = workspace_of(out)
    with locked(workspace, "training"):
        if (out / CARD).exists() and not overwrite:
            card = read_card(out)
            if not is_same_run(card, chosen, plan, seed):
                raise InputError(f"{out} holds another model. Choose another --out, or pass --overwrite to replace it.")
            log.info("%s already holds this model. Pass --overwrite to train it again.", out)
            return card
        from wsi_npc.reports.plots import learning_curves
        from wsi_npc.training.run import train_model
        from wsi_npc.training.saving import TrainingData, save_model

        if chosen.split.by_patch:
            log.warning(PATCH_SPLIT_NOTICE)
        log.info("Training %s on %d patches (%s).", " + ".join(plan.model), len(training), device)
        run = run_digest(chosen, plan, seed)
        cache = Path(feature_cache or workspace_of(out.with_name("features")))
        trained = train_model(plan, training, validation, seed, device, workspace / f"{run}.checkpoint", cache)
        patch_split = chosen.digest() if chosen.split.by_patch else None
        data = TrainingData(
            scale=opened.scale,
            fold=next(iter(chosen.split.folds), None),
            trained_on=record_provenance(chosen.specimens("train"), chosen.specimens("val"), patch_split),
            synthetic=any(slide.attributes["synthetic"] for slide in training.slides),
        )
        with published_folder(out.resolve(), workspace / "publishing") as draft:
            card = save_model(trained, data, run, draft)
            epochs_table = csv_text(list(trained.curve[0]), [list(epoch.values()) for epoch in trained.curve])
            (draft / "curves.csv").write_bytes(epochs_table.encode())
            (draft / "curves.png").write_bytes(learning_curves(trained.curve))
        for stale in workspace.glob("*.checkpoint"):
            stale.unlink()
    log.info("Wrote %s: %s parameters, classes %s.", out, f"{card.parameters:,}", listing(card.classes, 20))
    return card


def _patch_sets(chosen: CheckedSplit) -> tuple[PatchSet, PatchSet]:
    store = chosen.store
    classes = PatchSet(store, chosen.members("train")).present_classes()
    if len(classes) < 2:
        raise InputError(
            f"Training needs labelled patches of two classes or more, and the training set has {len(classes)}. "
            "Label patches with `wsi-npc tile --annotations`, or make another split."
        )
    if unseen := [name for name in store.classes if name not in classes]:
        log.warning("No training patch is %s, so the model cannot predict that.", listing(unseen))
    return PatchSet(store, chosen.members("train"), classes), PatchSet(store, chosen.members("val"), classes)
