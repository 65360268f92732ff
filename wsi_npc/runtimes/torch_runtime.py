"""A PyTorch network, for a GPU and for predictions during training."""

import threading
from functools import cache, partial

import torch
from torch import nn

from wsi_npc.geometry import Floats, Pixels
from wsi_npc.runtimes.runtime import EXACT, Numerics, Runtime
from wsi_npc.settings import Precision

# Larger batches are slower on a CPU, because their activations leave the cache.
_CPU_BATCH = 4
_GPU_BATCH = 64
_REDUCED_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def to_device(patches: Pixels, device: str) -> torch.Tensor:
    tensor = torch.from_numpy(patches)
    return tensor if device == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


class TorchRuntime:
    """Threads upload their own batches and take turns on the device. The network takes uint8 and gives a tuple."""

    def __init__(self, network: nn.Module, device: str, numerics: Numerics = EXACT) -> None:
        self._network, self._device = network.to(device).eval(), device
        self._reduced = _REDUCED_TYPES.get(numerics.floats)
        self._turn = threading.Lock()

    def __call__(self, patches: Pixels) -> tuple[Floats, ...]:
        batch = to_device(patches, self._device)
        autocast = torch.autocast(batch.device.type, self._reduced, enabled=self._reduced is not None)
        with self._turn, torch.inference_mode(), autocast:
            per_part = [self._network(part) for part in batch.split(_CPU_BATCH if batch.is_cpu else len(batch))]
            outputs = [torch.cat(parts).float() for parts in zip(*per_part, strict=True)]
        return tuple(output.cpu().numpy() for output in outputs)


class TorchBackend:
    def __init__(self, network: nn.Module, device: str) -> None:
        torch.backends.cudnn.allow_tf32 = False  # so that fp32 is what a CPU gives
        self._runtime = cache(partial(TorchRuntime, network, device))

    def reductions(self, precision: Precision) -> list[Numerics]:
        if precision == "fp32":
            return []
        return [Numerics("bf16" if precision == "bf16" else "fp16")]

    def runtime(self, numerics: Numerics) -> Runtime:
        return self._runtime(numerics)

    def batch_size(self, gmac: float) -> int:
        return _GPU_BATCH
