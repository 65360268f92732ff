"""An ONNX graph on the CPU."""

import logging
import sys
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from wsi_npc.geometry import Floats, Pixels
from wsi_npc.machine import core_count
from wsi_npc.runtimes.runtime import EXACT, Numerics, Runtime
from wsi_npc.settings import Precision

# Importing openvino imports its converter, which sends a usage event; a None entry makes that import fail quietly.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

from wsi_npc.runtimes.int8 import quantise, range_meter  # noqa: E402

log = logging.getLogger(__name__)

_CORE = openvino.Core()
_HEADROOM = 1.25  # for patches that excite a layer more than any in the sample did
_GMAC_PER_BATCH, _LARGEST_BATCH = 32, 64


def cpu_has_bf16() -> bool:
    return "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _compile(graph: Any, numerics: Numerics = EXACT) -> Any:
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if numerics.floats == "bf16" else "f32",
        "NUM_STREAMS": str(core_count()),
        "INFERENCE_NUM_THREADS": core_count(),
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    return _CORE.compile_model(graph, "CPU", options)


def measure_ranges(onnx: Path, patches: Pixels) -> dict[str, float]:
    """The values that each layer must be able to hold if it is to run in int8."""
    names, meter = range_meter(_CORE.read_model(onnx))
    compiled = _compile(meter)
    largest = np.max([compiled(patch[None]).to_tuple() for patch in patches], 0)
    return dict(zip(names, np.maximum(_HEADROOM * largest, 1e-6).tolist(), strict=True))


class OpenVinoRuntime:
    """Each calling thread runs one patch at a time on its own core, which keeps activations in the cache."""

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled
        self._local = threading.local()
        # The bindings set themselves up on first use, inside C++ static initialisers that let go of the GIL. Two
        # threads that enter one together wait for each other for ever, so this thread makes every call first.
        self(np.zeros(tuple(compiled.input().shape), np.uint8))

    def __call__(self, patches: Pixels) -> tuple[Floats, ...]:
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        request: Any = self._local.request
        pixels, outputs = request.get_input_tensor().data, []
        for patch in patches:
            pixels[0] = patch  # handing it to `infer` instead adds a tenth to DSR-VGG's time
            outputs.append(request.infer().to_tuple())
        return tuple(np.concatenate(parts) for parts in zip(*outputs, strict=True))


class OpenVinoBackend:
    """int8 needs the `ranges` that `measure_ranges` gives."""

    def __init__(self, onnx: Path, ranges: Mapping[str, float] | None = None) -> None:
        # Read once, so that every precision is of the same model even if its folder is replaced meanwhile.
        self._graph, self._ranges = _CORE.read_model(onnx), ranges
        self._loaded = cache(self._load)

    def reductions(self, precision: Precision) -> list[Numerics]:
        if precision == "fp32":
            return []
        halved = [Numerics("bf16")] if cpu_has_bf16() else []
        if precision == "bf16" and not halved:
            log.warning("This CPU has no bf16, so the model runs in fp32.")
        if precision == "auto" and self._ranges:
            return [Numerics("bf16" if halved else "fp32", int8=True), *halved]
        return halved

    def runtime(self, numerics: Numerics) -> Runtime:
        return self._loaded(numerics)

    def batch_size(self, gmac: float) -> int:
        """A large network must still report progress every few seconds."""
        return int(np.clip(_GMAC_PER_BATCH / max(gmac, 0.01), 1, _LARGEST_BATCH))

    def _load(self, numerics: Numerics) -> Runtime:
        graph = self._graph
        if numerics.int8 and self._ranges:
            graph = graph.clone()
            quantise(graph, self._ranges)
        return OpenVinoRuntime(_compile(graph, numerics))
