"""From a recipe and patches to a trained model."""

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from wsi_npc.cohort.names import id_key, listing
from wsi_npc.errors import InputError
from wsi_npc.evaluation.calibration import fit_temperature, fit_thresholds
from wsi_npc.geometry import Pixels
from wsi_npc.machine import core_count, keep_freed_memory
from wsi_npc.models.architecture import HeadSpec
from wsi_npc.models.card import Calibration, read_card
from wsi_npc.models.classifier import Classifier
from wsi_npc.models.decision import probabilities_of
from wsi_npc.models.encoders.encoder import Encoder
from wsi_npc.models.encoders.loading import load_encoder, usual_input_size
from wsi_npc.models.familiarity import Familiarity
from wsi_npc.models.heads.patch_head import PatchHead
from wsi_npc.models.heads.stored_head import Layer, StoredHead
from wsi_npc.store.features import StoredEncoder
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.training.adapter import AdaptedHead
from wsi_npc.training.feasibility import feasible_recipe
from wsi_npc.training.looks import looks_of
from wsi_npc.training.loop import Curve, Trainer
from wsi_npc.training.mining import DiagnosedPatches
from wsi_npc.training.recipe import Recipe
from wsi_npc.training.refitting import refit_head
from wsi_npc.training.sampling import capped_sample, spread_sample

log = logging.getLogger(__name__)

_FAMILIARITY_PATCHES, _REFIT_PATCHES, _MINED_PATCHES, _RANGE_PATCHES = 1024, 4096, 2048, 256


@dataclass(frozen=True)
class TrainedModel:
    """`recipe` is what was done. `int8_sample` has training patches, for an encoder that runs well in int8.

    A model that learnt from imported features has only their description for an encoder.
    """

    encoder: Encoder | StoredEncoder
    head: PatchHead
    classes: list[str]
    recipe: Recipe
    seed: int
    calibration: Calibration
    familiarity: Familiarity
    curve: Curve
    seconds: float
    int8_sample: Pixels | None
    mined: PatchSet | None = None
    training_auroc: float | None = None


def train_model(
    recipe: Recipe,
    train: PatchSet,
    val: PatchSet,
    seed: int,
    device: str,
    checkpoint: Path,
    *,
    diagnosed: DiagnosedPatches | None = None,
    parent: Path | None = None,
) -> TrainedModel:
    """`parent` is the model whose encoder the recipe names, if its head is to be the start too."""
    prepare_torch(seed)
    encoder = recipe_encoder(recipe, train.size)
    recipe = feasible_recipe(recipe, encoder, len(val.present_classes()))
    model = new_classifier(encoder, len(train.classes), recipe)
    if parent:
        _inherit_head(model.head, train.classes, parent)
    started = time.monotonic()
    trainer, curve = fit_network(model, recipe, train, val, seed, device, checkpoint)
    seconds = time.monotonic() - started

    rows = spread_sample(train.labels, _REFIT_PATCHES if recipe.refit_head else _FAMILIARITY_PATCHES)
    features, labels = trainer.outputs(train, rows, keep_features=True)[1], train.labels[rows]
    (hues, blur), mined = looks_of(train, rows), None
    if recipe.refit_head:
        refit_head(model.head, features, labels)
    if recipe.refit_head and diagnosed:
        mined = diagnosed.mine(lambda rows: trainer.outputs(diagnosed.patches, rows)[0])
    if mined:
        rows = capped_sample(mined.labels, _MINED_PATCHES)
        features = np.concatenate([features, trainer.outputs(mined, rows, keep_features=True)[1]])
        labels = np.concatenate([labels, mined.labels[rows]])
        hues, blur = map(np.concatenate, zip((hues, blur), looks_of(mined, rows), strict=True))
        refit_head(model.head, features, labels)
    familiarity, calibration = Familiarity.fit(features, labels, hues, blur), _calibrate(trainer)
    sample = int8_sample(encoder, train)
    return TrainedModel(
        encoder.cpu(),
        model.head.cpu(),
        train.classes,
        recipe,
        seed,
        calibration,
        familiarity,
        curve,
        seconds,
        sample,
        mined,
    )


def prepare_torch(seed: int) -> None:
    keep_freed_memory()
    torch.set_num_threads(min(core_count(), torch.get_num_threads()))
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(seed)


def recipe_encoder(recipe: Recipe, patch_size: int) -> Encoder:
    size = recipe.input_size or usual_input_size(recipe.model, patch_size)
    return load_encoder(
        recipe.model, size, pretrained=recipe.pretrained, weights=recipe.weights, inner_stages=recipe.inner_stages
    )


def new_classifier(encoder: Encoder, classes: int, recipe: Recipe) -> Classifier:
    model = Classifier.on(encoder, classes, HeadSpec(hidden=recipe.hidden, dropout=recipe.dropout))
    if recipe.initialisation == "pass-through":
        for backbone in encoder:
            backbone.initialise_pass_through()
        nn.init.zeros_(model.head.last.weight)
    return model


def _inherit_head(head: PatchHead, classes: list[str], parent: Path) -> None:
    card = read_card(parent)
    if lost := [name for name in card.classes if id_key(name) not in map(id_key, classes)]:
        log.warning("No training patch is %s, so the new model loses that. `wsi-npc adapt` keeps it.", listing(lost))
    if card.architecture and card.architecture.head.hidden == head.spec.hidden:
        start = AdaptedHead(StoredHead.read(parent, card), card.classes, card.calibration).with_classes(classes)
        last = Layer.of(*(part[start.numbers_of(classes)] for part in start.head.last))
        head.load(replace(start.head, last=last))


def fit_network(
    model: Classifier, recipe: Recipe, train: PatchSet, val: PatchSet, seed: int, device: str, checkpoint: Path
) -> tuple[Trainer, Curve]:
    try:
        trainer = Trainer(model, recipe, train, val, seed, device)
        return trainer, trainer.fit(checkpoint)
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise InputError("Training ran out of memory. Lower the batch size with --set batch_size=N.") from error


def int8_sample(encoder: Encoder, train: PatchSet) -> Pixels | None:
    if all(backbone.runs_well_in_int8 for backbone in encoder) and all(slide.has_pixels for slide in train.slides):
        return train.read(spread_sample(train.labels, _RANGE_PATCHES), encoder.size)
    return None


def _calibrate(trainer: Trainer) -> Calibration:
    recipe, val = trainer.recipe, trainer.val
    if not (recipe.fit_temperature or recipe.fit_thresholds):
        return Calibration()
    logits, _ = trainer.outputs(val, np.arange(len(val)))
    tempered = Calibration(temperature=fit_temperature(logits, val.labels) if recipe.fit_temperature else 1.0)
    thresholds = fit_thresholds(probabilities_of(logits, tempered), val.labels) if recipe.fit_thresholds else None
    return Calibration(temperature=tempered.temperature, thresholds=thresholds)
