"""OpenVINO, imported so that it sends nothing, and set up for one patch on each core."""

import sys
from pathlib import Path
from typing import Any

from wsi_npc.machine import core_count
from wsi_npc.runtimes.runtime import EXACT, Numerics

# Importing openvino imports its converter, which sends a usage event; a None entry makes that import fail quietly.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402
from openvino import opset13 as opset  # noqa: E402

__all__ = ["compile_graph", "cpu_has_bf16", "openvino", "opset", "read_graph"]

_CORE = openvino.Core()


def cpu_has_bf16() -> bool:
    return "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def read_graph(path: Path) -> Any:
    return _CORE.read_model(path)


def compile_graph(graph: Any, numerics: Numerics = EXACT, cache: Path | None = None) -> Any:
    """`graph` may be a file, which is not read at all once `cache` holds what it compiles to."""
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if numerics.floats == "bf16" else "f32",
        "NUM_STREAMS": str(core_count()),
        "INFERENCE_NUM_THREADS": core_count(),
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    if cache:
        options["CACHE_DIR"] = str(cache)
    return _CORE.compile_model(graph, "CPU", options)
