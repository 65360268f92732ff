"""The model's ONNX export on the CPU."""

import sys
import threading
from typing import Any

import numpy as np

from wsi_npc.geometry import Floats, Pixels
from wsi_npc.machine import core_count

# Importing openvino imports its converter, which sends a usage event; a None entry makes that import fail quietly.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402


def cpu_has_bf16() -> bool:
    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoRuntime:
    """Each calling thread runs one patch at a time on its own core, which keeps activations in the cache."""

    def __init__(self, onnx: bytes, *, bf16: bool) -> None:
        core = openvino.Core()
        options = {
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "NUM_STREAMS": str(core_count()),
            "INFERENCE_NUM_THREADS": core_count(),
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        self._compiled = core.compile_model(core.read_model(onnx), "CPU", options)
        self._local = threading.local()

    def __call__(self, patches: Pixels) -> tuple[Floats, Floats]:
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        request: Any = self._local.request
        outputs = [request.infer([patch[None]], share_inputs=True).to_tuple() for patch in patches]
        logits, features = (np.concatenate(parts) for parts in zip(*outputs, strict=True))
        return logits, features
