"""From a recipe and patches to a trained model."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from wsi_npc.errors import InputError
from wsi_npc.evaluation.calibration import fit_temperature, fit_thresholds
from wsi_npc.geometry import Pixels
from wsi_npc.machine import core_count, keep_freed_memory
from wsi_npc.models.architecture import HeadSpec
from wsi_npc.models.card import Calibration
from wsi_npc.models.classifier import Classifier
from wsi_npc.models.decision import probabilities_of
from wsi_npc.models.encoders.loading import load_encoder, usual_input_size
from wsi_npc.models.familiarity import Familiarity, hues_of
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.tiling.quality import blur_score
from wsi_npc.training.feasibility import feasible_recipe
from wsi_npc.training.loop import Curve, Trainer
from wsi_npc.training.recipe import Recipe
from wsi_npc.training.refitting import refit_head
from wsi_npc.training.sampling import spread_sample

_FAMILIARITY_PATCHES, _REFIT_PATCHES, _RANGE_PATCHES = 1024, 4096, 256


@dataclass(frozen=True)
class TrainedModel:
    """`recipe` is what was done. `int8_sample` has training patches, for an encoder that runs well in int8."""

    classifier: Classifier
    classes: list[str]
    recipe: Recipe
    seed: int
    calibration: Calibration
    familiarity: Familiarity
    curve: Curve
    seconds: float
    int8_sample: Pixels | None


def train_model(
    recipe: Recipe, train: PatchSet, val: PatchSet, seed: int, device: str, checkpoint: Path, cache: Path
) -> TrainedModel:
    keep_freed_memory()
    torch.set_num_threads(min(core_count(), torch.get_num_threads()))
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(seed)
    size = recipe.input_size or usual_input_size(recipe.model, train.size)
    encoder = load_encoder(
        recipe.model, size, pretrained=recipe.pretrained, weights=recipe.weights, inner_stages=recipe.inner_stages
    )
    recipe = feasible_recipe(recipe, encoder, len(val.present_classes()))
    model = Classifier.on(encoder, len(train.classes), HeadSpec(hidden=recipe.hidden, dropout=recipe.dropout))
    if recipe.initialisation == "pass-through":
        for backbone in encoder:
            backbone.initialise_pass_through()
        nn.init.zeros_(model.head.last.weight)

    started = time.monotonic()
    try:
        trainer = Trainer(model, recipe, train, val, seed, device, cache)
        curve = trainer.fit(checkpoint)
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise InputError("Training ran out of memory. Lower the batch size with --set batch_size=N.") from error
    seconds = time.monotonic() - started

    rows = spread_sample(train.labels, _REFIT_PATCHES if recipe.refit_head else _FAMILIARITY_PATCHES)
    _, features = trainer.outputs(train, rows, keep_features=True)
    if recipe.refit_head:
        refit_head(model.head, features, train.labels[rows])
    looks = [(hues_of(patch), blur_score(patch[0])) for patch in (train.read([row]) for row in rows)]
    hues, blur = np.concatenate([hue for hue, _ in looks]), np.array([score for _, score in looks], np.float32)
    familiarity = Familiarity.fit(features, train.labels[rows], hues, blur)
    calibration = _calibrate(trainer)
    int8_sample = None
    if all(backbone.runs_well_in_int8 for backbone in encoder):
        int8_sample = train.read(spread_sample(train.labels, _RANGE_PATCHES), size)
    return TrainedModel(model.cpu(), train.classes, recipe, seed, calibration, familiarity, curve, seconds, int8_sample)


def _calibrate(trainer: Trainer) -> Calibration:
    recipe, val = trainer.recipe, trainer.val
    if not (recipe.fit_temperature or recipe.fit_thresholds):
        return Calibration()
    logits, _ = trainer.outputs(val, np.arange(len(val)))
    tempered = Calibration(temperature=fit_temperature(logits, val.labels) if recipe.fit_temperature else 1.0)
    thresholds = fit_thresholds(probabilities_of(logits, tempered), val.labels) if recipe.fit_thresholds else None
    return Calibration(temperature=tempered.temperature, thresholds=thresholds)
