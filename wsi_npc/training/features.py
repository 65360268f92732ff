"""What a network makes of unaugmented patches."""

from collections.abc import Iterator

from wsi_npc.geometry import Floats, Integers
from wsi_npc.machine import threaded_map
from wsi_npc.runtimes.torch_runtime import TorchRuntime
from wsi_npc.store.patch_set import PatchSet

_BATCH = 64


def stream_outputs(runtime: TorchRuntime, patches: PatchSet, rows: Integers, size: int) -> Iterator[tuple[Floats, ...]]:
    """Logits and features, a batch at a time."""
    batches = (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))
    return map(runtime, threaded_map(lambda batch: patches.read(batch, size), batches, 2))
