"""`wsi-npc profile`."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wsi_npc.evaluation.complexity import count_gmac
from wsi_npc.machine import core_count, resolve_device, threaded_map
from wsi_npc.models.card import CARD, Architecture, read_card
from wsi_npc.models.classifier import build_classifier, channels_last
from wsi_npc.models.export import export_onnx
from wsi_npc.reports.study_table import efficiency_index
from wsi_npc.runtimes.openvino_runtime import OpenVinoRuntime
from wsi_npc.runtimes.scorer import Runtime
from wsi_npc.runtimes.torch_runtime import TorchRuntime
from wsi_npc.settings import StrPath, require_range

_SECONDS = 1.0


def profile(
    models: StrPath | Sequence[StrPath],
    *,
    classes: int = 4,
    input_size: int = 224,
    accuracy: float | None = None,
    device: str = "auto",
) -> list[dict[str, Any]]:
    """The size and fp32 speed of model names or folders. The efficiency index needs `accuracy`, as a fraction."""
    require_range("--classes", classes, 2, 10_000)
    require_range("--input-size", input_size, 16, 1024)
    require_range("--accuracy", accuracy, 0, 1, " a share")
    rows, device = [], resolve_device(device)
    for name in [models] if isinstance(models, str | Path) else models:
        architecture, count = (
            Architecture(backbones=str(name).split("+"), hidden=0, dropout=0, input_size=input_size),
            classes,
        )
        if Path(name, CARD).is_file():
            card = read_card(Path(name))
            architecture, count = card.architecture, len(card.classes)
        model, size = channels_last(build_classifier(architecture, count)), architecture.input_size
        parameters, gmac = model.parameter_count(), count_gmac(model, size)
        runtime = OpenVinoRuntime(export_onnx(model, size)) if device == "cpu" else TorchRuntime(model, device)
        index = None if accuracy is None else efficiency_index(accuracy, parameters, gmac)
        row = {"name": str(name), "parameters": parameters, "gmac": gmac} | _speed(
            runtime, size, 1 if device == "cpu" else 64
        )
        rows.append(row | {"efficiency_index": index, "device": device})
    return rows


def _timings(work: Callable[[], object]) -> list[float]:
    work()
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < _SECONDS or len(marks) < 4:
        work()
        marks.append(time.perf_counter())
    return list(np.diff(marks))


def _speed(runtime: Runtime, size: int, batch: int) -> dict[str, float]:
    """Latency is for one patch on one core or the GPU; throughput uses them all."""
    patches = np.random.default_rng(0).integers(256, size=(batch, size, size, 3), dtype=np.uint8)
    latency = statistics.median(_timings(lambda: runtime(patches[:1])))
    each = threaded_map(lambda _: batch / statistics.mean(_timings(lambda: runtime(patches))), range(core_count()))
    return {"latency_ms": round(1000 * latency, 3), "patches_per_second": round(sum(each), 1)}
