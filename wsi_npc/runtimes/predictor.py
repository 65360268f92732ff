"""A trained model, ready to score patches on this machine."""

import json
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from wsi_npc.geometry import Pixels
from wsi_npc.machine import resolve_device
from wsi_npc.models.card import FAMILIARITY, ONNX, RANGES, read_card
from wsi_npc.models.familiarity import Familiarity
from wsi_npc.runtimes.scorer import Runtime, Scorer
from wsi_npc.settings import Precision, StrPath

log = logging.getLogger(__name__)

_PROBE_PATCHES = 32
_WORTH_REDUCING = 256


class Predictor:
    def __init__(self, model: StrPath, precision: Precision = "auto", device: str = "auto") -> None:
        self.folder, self.precision, self.device = Path(model), precision, resolve_device(device)
        self.card = read_card(self.folder)
        self._familiarity = Familiarity.from_bytes(self.card.read_file(self.folder, FAMILIARITY))
        self._runtime = cache(self._load)
        self._exact = self._runtime("fp32")
        self._reductions = self._possible_reductions()
        # A CPU takes a batch patch by patch, and a large backbone must still report progress every few seconds.
        self.batch_size = 64 if self.device != "cpu" else int(np.clip(32 / max(self.card.gmac, 0.01), 1, 64))

    def _load(self, precision: str) -> Runtime:
        if self.device == "cpu":
            from wsi_npc.runtimes.openvino_runtime import OpenVinoRuntime

            ranges = json.loads(self.card.read_file(self.folder, RANGES)) if "int8" in precision else None
            return OpenVinoRuntime(self.card.read_file(self.folder, ONNX), bf16="bf16" in precision, int8_ranges=ranges)
        import torch

        from wsi_npc.models.classifier import load_classifier
        from wsi_npc.runtimes.torch_runtime import TorchRuntime

        torch.backends.cudnn.allow_tf32 = False
        dtype = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
        return TorchRuntime(load_classifier(self.folder, self.card), self.device, dtype)

    def _possible_reductions(self) -> list[str]:
        """The reduced precisions to try, the fastest first."""
        if self.precision == "fp32":
            return []
        if self.device != "cpu":
            return ["bf16" if self.precision == "bf16" else "fp16"]
        from wsi_npc.runtimes.openvino_runtime import cpu_has_bf16

        with_int8 = self.precision == "auto" and RANGES in self.card.file_digests
        if cpu_has_bf16():
            return ["int8+bf16", "bf16"] if with_int8 else ["bf16"]
        if self.precision == "bf16":
            log.warning("This CPU has no bf16, so the model runs in fp32.")
        return ["int8"] if with_int8 else []

    def scorer(self, count: int = 0, sample: Callable[[list[int]], Pixels] | None = None) -> Scorer:
        """A scorer for `count` patches. `auto` reduces precision only where a `sample` of them agrees with fp32."""
        forced = self.precision == "bf16"
        if self._reductions and (forced or count >= _WORTH_REDUCING):
            numbers = np.unique(np.linspace(0, count - 1, _PROBE_PATCHES, dtype=int)).tolist()
            with ThreadPoolExecutor(1) as reader:  # reads while the reduced model compiles
                patches = reader.submit(sample, numbers) if sample and count else None
                for name in self._reductions:
                    reduced = Scorer(self.card, self._familiarity, self._exact, (name, self._runtime(name)))
                    if (patches and reduced.probe(patches.result())) or forced:
                        return reduced
        return Scorer(self.card, self._familiarity, self._exact)


@lru_cache(maxsize=1)
def shared_predictor(folder: Path, identity: str, precision: Precision, device: str) -> Predictor:
    """Compiles a model once per process. `identity` keeps a retrained model from meeting the old one's entry."""
    return Predictor(folder, precision, device)
