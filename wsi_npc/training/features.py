"""A model's features for unaugmented patches, and their cache for frozen backbones."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from wsi_npc.files import digest, locked
from wsi_npc.geometry import Floats, Integers
from wsi_npc.machine import threaded_map
from wsi_npc.progress import task
from wsi_npc.runtimes.torch_runtime import TorchRuntime
from wsi_npc.store.patch_set import PatchSet

_BATCH = 64


def stream_outputs(runtime: TorchRuntime, patches: PatchSet, rows: Integers, size: int) -> Iterator[tuple[Floats, ...]]:
    """Logits and features, a batch at a time."""
    batches = (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))
    return map(runtime, threaded_map(lambda batch: patches.read(batch, size), batches, 2))


class FeatureCache:
    """One file per slide, so that a study's folds and seeds share it. `key` identifies the backbones' weights."""

    def __init__(self, folder: Path, key: str, runtime: TorchRuntime, patches: PatchSet, size: int, width: int) -> None:
        self._patches, self._width, self._files = patches, width, []
        self._starts = np.searchsorted(patches.slide_index, np.arange(len(patches.slides) + 1))
        with task("Computing features", len(patches)) as advance:
            for slide, start, stop in zip(patches.slides, self._starts, self._starts[1:], strict=False):
                source = [
                    slide.attributes[name] for name in ("stamp", "fingerprint", "source_mpp", "settings", "count")
                ]
                path = folder / digest(key, size, source, patches.patch_number[start:stop].tobytes())
                with locked(folder, path.name):
                    if path.exists():
                        advance(int(stop - start))
                    else:
                        with path.with_suffix(".tmp").open("wb") as draft:
                            for _, features in stream_outputs(runtime, patches, np.arange(start, stop), size):
                                draft.write(features.tobytes())
                                advance(len(features))
                        path.with_suffix(".tmp").replace(path)
                self._files.append(path)

    def read(self, rows: Integers) -> Floats:
        features = np.empty((len(rows), self._width), np.float32)
        for row, slide, out in zip(rows, self._patches.slide_index[rows], features, strict=True):
            with self._files[slide].open("rb", buffering=0) as file:
                file.seek(int(row - self._starts[slide]) * out.nbytes)
                file.readinto(out.data)
        return features
