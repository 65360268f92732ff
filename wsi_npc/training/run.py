"""From a recipe and patches to the files of a model folder."""

import json
import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wsi_npc.errors import InputError
from wsi_npc.evaluation.calibration import fit_temperature, fit_thresholds
from wsi_npc.evaluation.complexity import count_gmac
from wsi_npc.files import digest
from wsi_npc.machine import core_count, keep_freed_memory
from wsi_npc.models.backbones import build_backbone
from wsi_npc.models.card import FAMILIARITY, ONNX, RANGES, WEIGHTS, Architecture, Calibration, Normalisation
from wsi_npc.models.classifier import Classifier, channels_last
from wsi_npc.models.decision import probabilities_of
from wsi_npc.models.export import export_onnx, export_weights
from wsi_npc.models.familiarity import Familiarity, hues_of
from wsi_npc.runtimes.openvino_runtime import measure_ranges
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.training.initialising import initialise_pass_through
from wsi_npc.training.loop import Curve, Trainer
from wsi_npc.training.recipe import Recipe
from wsi_npc.training.refitting import refit_head
from wsi_npc.training.renormalising import renormalise
from wsi_npc.training.sampling import spread_sample

log = logging.getLogger(__name__)

_FAMILIARITY_PATCHES, _REFIT_PATCHES, _RANGE_PATCHES = 1024, 4096, 256


def train_model(
    recipe: Recipe, train: PatchSet, val: PatchSet, seed: int, device: str, checkpoint: Path, cache: Path
) -> tuple[dict[str, bytes], dict[str, Any], Curve]:
    """Returns the model's files, the fields of its card that training decides, and the learning curve."""
    keep_freed_memory()
    torch.set_num_threads(min(core_count(), torch.get_num_threads()))
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(seed)
    size = recipe.size_for(train.size)
    files = [Path(file) if file else None for file in recipe.weights or [""] * len(recipe.model)]
    backbones = [
        build_backbone(name, size, pretrained=recipe.pretrained, weights=file)
        for name, file in zip(recipe.model, files, strict=True)
    ]
    model = channels_last(Classifier(backbones, len(train.classes), recipe.hidden, recipe.dropout))
    if recipe.initialisation == "pass-through" and recipe.is_dsr_vgg:
        initialise_pass_through(model)
    started = time.monotonic()
    trainer = Trainer(model, recipe, train, val, seed, device, cache)
    try:
        curve = trainer.fit(checkpoint)
        if recipe.renormalise and not recipe.frozen:
            renormalise(model, train, size, device)
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise InputError("Training ran out of memory. Lower the batch size with --set batch_size=N.") from error
    seconds = time.monotonic() - started
    rows = spread_sample(train.labels, _REFIT_PATCHES if recipe.refit_head else _FAMILIARITY_PATCHES)
    features = trainer.outputs(train, rows, keep_features=True)[1]
    if recipe.refit_head:
        refit_head(model, features, train.labels[rows])
    hues = np.concatenate([hues_of(train.read([row])) for row in rows])
    calibration, familiarity = _calibrate(trainer), Familiarity.fit(features, train.labels[rows], hues)
    model.cpu()
    contents = {WEIGHTS: export_weights(model), ONNX: export_onnx(model, size), FAMILIARITY: familiarity.to_bytes()}
    if recipe.is_dsr_vgg:
        sample = train.read(spread_sample(train.labels, _RANGE_PATCHES), size)
        contents[RANGES] = json.dumps(measure_ranges(contents[ONNX], sample)).encode()
    hub_configs = {name: b.hub_config for name, b in zip(recipe.model, backbones, strict=True) if b.hub_config}
    fields = {
        "input_size": size,
        "architecture": Architecture(
            backbones=recipe.model,
            hidden=recipe.hidden,
            dropout=recipe.dropout,
            input_size=size,
            hub_configs=hub_configs,
        ),
        "normalisation": [
            Normalisation(
                mean=b.mean.double().round(decimals=6).flatten().tolist(),
                std=b.std.double().round(decimals=6).flatten().tolist(),
            )
            for b in backbones
        ],
        "parameters": model.parameter_count(),
        "gmac": count_gmac(model, size),
        "calibration": calibration,
        "training_seconds": round(seconds, 1),
        "file_digests": {name: digest(data) for name, data in contents.items()},
    }
    return contents, fields, curve


def _calibrate(trainer: Trainer) -> Calibration:
    recipe, val = trainer.recipe, trainer.val
    if not (recipe.fit_temperature or recipe.fit_thresholds):
        return Calibration()
    if len(val.present_classes()) < 2:
        log.warning("The validation set has fewer than two classes, so no temperature or thresholds were fitted.")
        return Calibration()
    logits = trainer.outputs(val, np.arange(len(val)))[0]
    tempered = Calibration(temperature=fit_temperature(logits, val.labels) if recipe.fit_temperature else 1.0)
    thresholds = fit_thresholds(probabilities_of(logits, tempered), val.labels) if recipe.fit_thresholds else None
    return Calibration(temperature=tempered.temperature, thresholds=thresholds)
