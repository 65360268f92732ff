"""A trained model, ready to score patches on this machine."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsi_npc.geometry import Floats, Pixels
from wsi_npc.inference.decision import probabilities_of, votes_of
from wsi_npc.inference.familiarity import Familiarity, hues_of
from wsi_npc.machine import resolve_device, threaded_map
from wsi_npc.models.card import FAMILIARITY, ONNX, ModelCard, read_card
from wsi_npc.settings import Precision, StrPath
from wsi_npc.tiling.resize import resize_patches

log = logging.getLogger(__name__)

Runtime = Callable[[Pixels], tuple[Floats, Floats]]

# The lead of the best class below which a patch is redone in fp32.
_NARROWEST_MARGIN, _WIDEST_MARGIN = 0.1, 0.3
_PROBE_PATCHES = 32
_WORTH_REDUCING = 256


class Predictions(NamedTuple):
    probabilities: Floats
    strangeness: Floats

    @classmethod
    def join(cls, parts: Sequence["Predictions"], classes: int) -> "Predictions":
        none = cls(np.empty((0, classes), np.float32), np.empty(0, np.float32))
        return cls(*(np.concatenate(column) for column in zip(none, *parts, strict=True)))


class Scorer:
    """Scores uint8 patches from any thread. With a `reduced` runtime, close calls are redone in the exact one."""

    def __init__(
        self, card: ModelCard, familiarity: Familiarity, exact: Runtime, reduced: tuple[str, Runtime] | None = None
    ) -> None:
        self._card, self._familiarity, self._exact = card, familiarity, exact
        self.precision, self._first = reduced or ("fp32", exact)
        self._margin = _WIDEST_MARGIN

    def __call__(self, patches: Pixels) -> Predictions:
        patches = resize_patches(patches, self._card.input_size)
        logits, features = self._first(patches)
        hues = hues_of(patches)
        strangeness = self._familiarity.strangeness(features, hues)
        if self._first is not self._exact:
            votes = np.sort(self._votes(logits))
            # Written so that a NaN from an overflow counts as close.
            close = ~((votes[:, -1] - votes[:, -2] >= self._margin) & (abs(strangeness - 1) >= 0.05))
            if close.any():
                logits[close], redone = self._exact(patches[close])
                strangeness[close] = self._familiarity.strangeness(redone, hues[close])
        return Predictions(probabilities_of(logits, self._card.calibration), strangeness)

    def _votes(self, logits: Floats) -> Floats:
        return votes_of(probabilities_of(logits, self._card.calibration), self._card.calibration)

    def probe(self, patches: Pixels) -> bool:
        """Set the margin to several times the error on these patches. False where the error is too large for that."""
        if not len(patches):
            return False
        singles = resize_patches(patches, self._card.input_size)[:, None]
        errors = threaded_map(lambda one: self._votes(self._first(one)[0]) - self._votes(self._exact(one)[0]), singles)
        needed = 4 * float(np.abs(list(errors)).max())
        if trusted := needed <= _WIDEST_MARGIN:
            self._margin = max(_NARROWEST_MARGIN, needed)
        return trusted


class Predictor:
    def __init__(self, model: StrPath, precision: Precision = "auto", device: str = "auto") -> None:
        self.folder, self.precision, self.device = Path(model), precision, resolve_device(device)
        self.card = read_card(self.folder)
        self._familiarity = Familiarity.from_bytes(self.card.read_file(self.folder, FAMILIARITY))
        self._exact = self._runtime(None)
        # A CPU takes a batch patch by patch, and a large backbone must still report progress every few seconds.
        self.batch_size = 64 if self.device != "cpu" else int(np.clip(32 / max(self.card.gmac, 0.01), 1, 64))

    def _runtime(self, reduced: str | None) -> Runtime:
        if self.device == "cpu":
            from wsi_npc.inference.openvino_runtime import OpenVinoRuntime

            return OpenVinoRuntime(self.card.read_file(self.folder, ONNX), bf16=reduced is not None)
        import torch

        from wsi_npc.inference.torch_runtime import TorchRuntime
        from wsi_npc.models.classifier import load_classifier

        torch.backends.cudnn.allow_tf32 = False
        dtype = {None: None, "bf16": torch.bfloat16, "fp16": torch.float16}[reduced]
        return TorchRuntime(load_classifier(self.folder, self.card), self.device, dtype)

    @cached_property
    def _reduced(self) -> tuple[str, Runtime] | None:
        if self.device == "cpu":
            from wsi_npc.inference.openvino_runtime import cpu_has_bf16

            if not cpu_has_bf16():
                if self.precision == "bf16":
                    log.warning("This CPU has no bf16, so the model runs in fp32.")
                return None
        name = "bf16" if self.device == "cpu" or self.precision == "bf16" else "fp16"
        return name, self._runtime(name)

    def scorer(self, count: int = 0, sample: Callable[[list[int]], Pixels] | None = None) -> Scorer:
        """A scorer for `count` patches. `auto` reduces precision only where a `sample` of them agrees with fp32."""
        exact = Scorer(self.card, self._familiarity, self._exact)
        forced = self.precision == "bf16"
        if self.precision == "fp32" or (count < _WORTH_REDUCING and not forced) or self._reduced is None:
            return exact
        reduced = Scorer(self.card, self._familiarity, self._exact, self._reduced)
        numbers = np.unique(np.linspace(0, count - 1, _PROBE_PATCHES, dtype=int)).tolist()
        trusted = sample is not None and count > 0 and reduced.probe(sample(numbers))
        return reduced if trusted or forced else exact


@lru_cache(maxsize=1)
def shared_predictor(folder: Path, identity: str, precision: Precision, device: str) -> Predictor:
    """Compiles a model once per process. `identity` keeps a retrained model from meeting the old one's entry."""
    return Predictor(folder, precision, device)
