"""`wsi-npc profile`."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from wsi_npc.machine import core_count, resolve_device, threaded_map
from wsi_npc.models.card import CARD
from wsi_npc.models.classifier import Classifier
from wsi_npc.models.complexity import count_gmac
from wsi_npc.models.encoders.loading import load_encoder
from wsi_npc.models.export import export_classifier
from wsi_npc.models.model_files import ONNX
from wsi_npc.reports.study_table import efficiency_index
from wsi_npc.runtimes.openvino_runtime import OpenVinoBackend
from wsi_npc.runtimes.predictor import Predictor
from wsi_npc.runtimes.runtime import EXACT, Backend, Runtime
from wsi_npc.runtimes.torch_runtime import TorchBackend
from wsi_npc.settings import StrPath, require_range

_SECONDS = 1.0


class _Subject(NamedTuple):
    backend: Backend
    device: str
    size: int
    parameters: int
    gmac: float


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
    rows = []
    for name in [models] if isinstance(models, str | Path) else models:
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            if Path(name, CARD).is_file():
                subject = _from_folder(Path(name), device)
            else:
                subject = _from_name(str(name), classes, input_size, resolve_device(device), Path(scratch))
            batch = 1 if subject.device == "cpu" else subject.backend.batch_size(subject.gmac)
            speed = _speed(subject.backend.runtime(EXACT), subject.size, batch)
        index = None if accuracy is None else efficiency_index(accuracy, subject.parameters, subject.gmac)
        size = {"name": str(name), "parameters": subject.parameters, "gmac": subject.gmac}
        rows.append(size | speed | {"efficiency_index": index, "device": subject.device})
    return rows


def _from_folder(folder: Path, device: str) -> _Subject:
    predictor = Predictor(folder, "fp32", device)
    card = predictor.card
    return _Subject(predictor.backend, predictor.device, card.input_size, card.parameters, card.gmac)


def _from_name(name: str, classes: int, size: int, device: str, scratch: Path) -> _Subject:
    model = Classifier.on(load_encoder(name.split("+"), size, pretrained=False), classes)
    parameters, gmac = model.parameter_count(), count_gmac(model, size)
    if device != "cpu":
        return _Subject(TorchBackend(model, device), device, size, parameters, gmac)
    export_classifier(model, scratch / ONNX)
    return _Subject(OpenVinoBackend(scratch / ONNX), device, size, parameters, gmac)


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
