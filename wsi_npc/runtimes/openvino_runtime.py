"""The model's ONNX export on the CPU."""

import sys
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from wsi_npc.geometry import Floats, Pixels
from wsi_npc.machine import core_count

# Importing openvino imports its converter, which sends a usage event; a None entry makes that import fail quietly.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

from wsi_npc.runtimes.int8 import quantise, range_meter  # noqa: E402

_CORE = openvino.Core()
_HEADROOM = 1.25  # for patches that excite a layer more than any in the sample did


def cpu_has_bf16() -> bool:
    return "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _compile(graph: Any, bf16: bool = False) -> Any:
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "NUM_STREAMS": str(core_count()),
        "INFERENCE_NUM_THREADS": core_count(),
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    return _CORE.compile_model(graph, "CPU", options)


def measure_ranges(onnx: bytes, patches: Pixels) -> dict[str, float]:
    """The values that each layer must be able to hold if it is to run in int8."""
    names, meter = range_meter(_CORE.read_model(onnx))
    compiled = _compile(meter)
    largest = np.max([compiled(patch[None]).to_tuple() for patch in patches], 0)
    return dict(zip(names, np.maximum(_HEADROOM * largest, 1e-6).tolist(), strict=True))


class OpenVinoRuntime:
    """Each calling thread runs one patch at a time on its own core, which keeps activations in the cache."""

    def __init__(self, onnx: bytes, *, bf16: bool = False, int8_ranges: Mapping[str, float] | None = None) -> None:
        graph = _CORE.read_model(onnx)
        if int8_ranges:
            quantise(graph, int8_ranges)
        self._compiled = _compile(graph, bf16)
        self._local = threading.local()
        # The bindings set themselves up on first use, inside C++ static initialisers that let go of the GIL. Two
        # threads that enter one together wait for each other for ever, so this thread makes every call first.
        self(np.zeros(tuple(self._compiled.input().shape), np.uint8))

    def __call__(self, patches: Pixels) -> tuple[Floats, Floats]:
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        request: Any = self._local.request
        pixels, outputs = request.get_input_tensor().data, []
        for patch in patches:
            pixels[0] = patch  # handing it to `infer` instead adds a tenth to DSR-VGG's time
            outputs.append(request.infer().to_tuple())
        logits, features = (np.concatenate(parts) for parts in zip(*outputs, strict=True))
        return logits, features
