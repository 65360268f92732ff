"""What a model and the familiarity check see of unaugmented patches."""

from collections.abc import Iterator

import numpy as np

from wsi_npc.geometry import Floats, Integers
from wsi_npc.machine import threaded_map
from wsi_npc.models.familiarity import hues_of
from wsi_npc.runtimes.torch_runtime import TorchRuntime
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.tiling.quality import blur_score

_BATCH = 64


def stream_outputs(runtime: TorchRuntime, patches: PatchSet, rows: Integers, size: int) -> Iterator[tuple[Floats, ...]]:
    """Logits and features, a batch at a time."""
    batches = (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))
    return map(runtime, threaded_map(lambda batch: patches.read(batch, size), batches, 2))


def looks_of(patches: PatchSet, rows: Integers) -> tuple[Floats, Floats]:
    """The hue and the blur of each patch: those stored with its features, or else from its pixels.

    Imported features have neither, and count as grey and sharp.
    """
    hues, blur = np.full((len(rows), 3), 1 / 3, np.float32), np.zeros(len(rows), np.float32)
    for slide, places, numbers in patches.by_slide(rows):
        if (stored := slide.hues) is not None:
            hues[places], blur[places] = stored[numbers], slide.array("blur")[numbers]
        elif slide.has_pixels:
            for place, number in zip(places, numbers, strict=True):
                patch = slide.patch(int(number))
                hues[place], blur[place] = hues_of(patch[None])[0], blur_score(patch)
    return hues, blur
