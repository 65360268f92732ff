"""The one training loop."""

import io
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wsi_npc.errors import InputError
from wsi_npc.evaluation.calibration import log_loss
from wsi_npc.files import write_atomically
from wsi_npc.geometry import Floats, Integers, Mask
from wsi_npc.inference.embedding import ensure_features
from wsi_npc.machine import threaded_map
from wsi_npc.models.card import Calibration
from wsi_npc.models.classifier import Classifier
from wsi_npc.models.decision import probabilities_of
from wsi_npc.models.encoders.encoder import as_images
from wsi_npc.progress import Advance, task
from wsi_npc.runtimes.embedder import EncoderRequest
from wsi_npc.runtimes.torch_runtime import TorchRuntime, to_device
from wsi_npc.store.patch_set import FeatureSet, PatchSet
from wsi_npc.training.augmentation import augment
from wsi_npc.training.features import stream_outputs
from wsi_npc.training.optimisers import build_optimisers
from wsi_npc.training.recipe import Augmentation, Recipe
from wsi_npc.training.sampling import Pool, spread_sample

log = logging.getLogger(__name__)

Curve = list[dict[str, float]]
_CURVE_PATCHES = 512
_FEATURE_BATCH = 1024
_WARMUP_SHARE, _DECAY_SHARE = 0.05, 0.6


def has_bf16(device: str) -> bool:
    if device == "cpu":
        return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return bool(torch.cuda.is_bf16_supported(including_emulation=False))


def rate_factor(recipe: Recipe, epoch: int, progress: float) -> float:
    """`progress` is the share of the whole run that is done."""
    if recipe.schedule == "cosine":
        return (1 + math.cos(math.pi * epoch / recipe.epochs)) / 2
    return min(progress / _WARMUP_SHARE, 1, (1 - progress) / _DECAY_SHARE)


class Trainer:
    """Takes a recipe that `feasible_recipe` has passed."""

    def __init__(
        self,
        model: Classifier,
        recipe: Recipe,
        train: PatchSet,
        val: PatchSet,
        seed: int,
        device: str,
    ) -> None:
        self.model, self.recipe, self.train, self.val, self.seed, self.device = model, recipe, train, val, seed, device
        self.size = model.encoder.size
        self.runtime = TorchRuntime(model, device)
        self.pool = Pool.build(train.labels, train.slide_index, recipe, np.random.default_rng(seed))
        self.augmented: Mask = self.pool.grown | (not recipe.augment_only_grown)
        self.augmented &= recipe.augment != Augmentation() or recipe.small_crop_share > 0
        self.trainable = model.head if recipe.frozen else model
        self.loss_weights = to_tensor(self.pool.class_weights(), device) if recipe.class_weights else None
        self.optimisers = build_optimisers(model, recipe)
        self._peak_rates = [group["lr"] for group in self._groups()]
        self.stored = self._stored_features() if recipe.frozen else {}

    def _stored_features(self) -> dict[PatchSet, FeatureSet]:
        """For the patches that a frozen encoder sees unaugmented."""
        recipe, sets = self.recipe, (self.val,) if self.augmented.all() else (self.train, self.val)
        request = EncoderRequest(
            tuple(recipe.model), self.train.size, self.size, tuple(recipe.weights), recipe.inner_stages
        )
        slide_ids = sorted({name for patches in sets for name in patches.slide_ids})
        encoder = ensure_features(self.train.store, slide_ids, request, loaded=self.model.encoder, device=self.device)
        return {patches: FeatureSet(patches, encoder.identity, encoder.width) for patches in sets}

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self.optimisers for group in optimiser.param_groups]

    def fit(self, checkpoint: Path) -> Curve:
        """Train to the last epoch, starting after the one in `checkpoint`."""
        curve: Curve = []
        if checkpoint.exists():
            state = torch.load(checkpoint, "cpu", weights_only=True)
            self.trainable.load_state_dict(state["model"])
            for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
                optimiser.load_state_dict(saved)
            curve = state["curve"]
            log.info("Resuming after epoch %d.", len(curve))
        epochs = self.recipe.epochs
        with task("Training", (epochs - len(curve)) * len(self.pool.patches)) as advance:
            for epoch in range(len(curve), epochs):
                figures = self._epoch(epoch, advance) | self._validate()
                curve.append({"epoch": epoch + 1} | figures)
                self._save(checkpoint, curve)
                described = ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in figures.items())
                log.info("Epoch %d/%d: %s", epoch + 1, epochs, described)
        return curve

    def _save(self, checkpoint: Path, curve: Curve) -> None:
        optimisers = [optimiser.state_dict() for optimiser in self.optimisers]
        content = io.BytesIO()
        torch.save({"model": self.trainable.state_dict(), "optimisers": optimisers, "curve": curve}, content)
        write_atomically(checkpoint, content.getvalue())

    def _enter_stage(self, progress: float) -> int:
        """The side of this step's images. Early steps see small crops, which cost less, and the last whole patches."""
        if progress < self.recipe.small_crop_share:
            return self.model.encoder.small_crop() or self.size
        # The first blocks see little more than a nucleus, so they have learnt what they can from the crops.
        if self.recipe.settled_blocks:
            for backbone in self.model.encoder:
                backbone.settle(self.recipe.settled_blocks)
        return self.size

    def _epoch(self, epoch: int, advance: Advance) -> dict[str, float]:
        # Seeding each epoch afresh makes a resumed run equal to an unbroken one.
        rng = np.random.default_rng([self.seed, 1, epoch])
        torch.manual_seed(int(rng.integers(2**62)))
        recipe, batches = self.recipe, self.pool.epoch(self.recipe, rng)
        self.trainable.train()
        totals = torch.zeros(2, device=self.device)
        for step, (batch, loaded) in enumerate(zip(batches, threaded_map(self._load, batches, 4), strict=True)):
            progress = (epoch + (step + 0.5) / len(batches)) / recipe.epochs
            for group, peak in zip(self._groups(), self._peak_rates, strict=True):
                group["lr"] = peak * rate_factor(recipe, epoch, progress)
            side = self._enter_stage(progress)
            labels = to_tensor(self.pool.labels[batch], self.device)
            logits = self._logits(batch, *loaded, side)
            loss = functional.cross_entropy(logits, labels, self.loss_weights, label_smoothing=recipe.label_smoothing)
            self.trainable.zero_grad()
            loss.backward()
            with self._reduced_precision():  # for Muon's matrix products
                for optimiser in self.optimisers:
                    optimiser.step()
            totals += torch.stack([loss.detach() * len(batch), (logits.argmax(1) == labels).sum()])
            advance(len(batch))
        mean_loss, accuracy = (totals / sum(map(len, batches))).tolist()
        if not math.isfinite(mean_loss):
            raise InputError(f"Training diverged in epoch {epoch + 1}. Lower `learning_rate` with --set.")
        return {"loss": mean_loss, "accuracy": accuracy}

    def _reduced_precision(self) -> torch.autocast:
        return torch.autocast(torch.device(self.device).type, torch.bfloat16, enabled=has_bf16(self.device))

    def _load(self, batch: Integers) -> tuple[Tensor, Tensor | None]:
        """Pixels, and stored features. With those, pixels are read only for the patches to augment."""
        rows, stored = self.pool.patches[batch], self.stored.get(self.train)
        pixels = self.train.read(rows[self.augmented[batch]] if stored else rows, self.size)
        return to_device(pixels, self.device), to_tensor(stored.read(rows), self.device) if stored else None

    def _logits(self, batch: Integers, pixels: Tensor, stored: Tensor | None, crop: int) -> Tensor:
        images, chosen = as_images(pixels), torch.from_numpy(self.augmented[batch])
        if chosen.any() and (stored is not None or chosen.all()):
            images = augment(images, self.recipe.augment, crop)
        elif chosen.any():
            images[chosen] = augment(images[chosen], self.recipe.augment, self.size)
        with self._reduced_precision():
            with torch.set_grad_enabled(not self.recipe.frozen):
                features = self.model.encoder(images) if stored is None else stored
                if stored is not None and len(images):
                    features[chosen] = self.model.encoder(images).float()
            logits: Tensor = self.model.head(features)
        return logits.float()

    def outputs(self, patches: PatchSet, rows: Integers, keep_features: bool = False) -> tuple[Floats, Floats]:
        """The finished model's logits, and optionally features, for unaugmented patches."""
        self.model.eval()
        stored = self.stored.get(patches)
        batches = self._head_outputs(stored, rows) if stored else stream_outputs(self.runtime, patches, rows, self.size)
        logits, features = [], [np.empty((0, self.model.encoder.width), np.float32)]
        for batch_logits, batch_features in batches:
            logits.append(batch_logits)
            if keep_features:
                features.append(batch_features)
        return np.concatenate(logits), np.concatenate(features)

    def _head_outputs(self, stored: FeatureSet, rows: Integers) -> Iterator[tuple[Floats, ...]]:
        for batch in np.array_split(rows, len(rows) // _FEATURE_BATCH + 1):
            features = stored.read(batch)
            yield self.model.head(to_tensor(features, self.device)).numpy(force=True), features

    def _validate(self) -> dict[str, float]:
        """Figures on a class-balanced sample, small enough not to slow training."""
        rows = spread_sample(self.val.labels, min(_CURVE_PATCHES, max(64, len(self.train) // 16)))
        if not len(rows):
            return {}
        probabilities = probabilities_of(self.outputs(self.val, rows)[0], Calibration())
        truth = self.val.labels[rows]
        return {
            "val_loss": log_loss(probabilities, truth),
            "val_accuracy": float(np.mean(probabilities.argmax(1) == truth)),
        }


def to_tensor(values: np.ndarray, device: str) -> Tensor:
    return torch.from_numpy(values).to(device, non_blocking=True)
