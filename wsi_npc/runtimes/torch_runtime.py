"""The PyTorch model, for a GPU and for predictions during training."""

import threading

import torch

from wsi_npc.geometry import Floats, Pixels
from wsi_npc.models.classifier import Classifier

# Larger batches are slower on a CPU, because their activations leave the cache.
_CPU_BATCH = 4


def to_device(patches: Pixels, device: str) -> torch.Tensor:
    tensor = torch.from_numpy(patches)
    return tensor if device == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


class TorchRuntime:
    """Threads upload their own batches and take turns on the device."""

    def __init__(self, model: Classifier, device: str, reduced: torch.dtype | None = None) -> None:
        self._model, self._device, self._reduced = model.to(device).eval(), device, reduced
        self._turn = threading.Lock()

    def __call__(self, patches: Pixels) -> tuple[Floats, Floats]:
        batch = to_device(patches, self._device)
        autocast = torch.autocast(batch.device.type, self._reduced, enabled=self._reduced is not None)
        with self._turn, torch.inference_mode(), autocast:
            outputs = [self._model(part) for part in batch.split(_CPU_BATCH if batch.is_cpu else len(batch))]
            logits, features = (torch.cat(parts).float() for parts in zip(*outputs, strict=True))
        return logits.cpu().numpy(), features.cpu().numpy()
