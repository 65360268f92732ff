"""Whether a slide is too pale for a model, found by darkening some of its patches.

No limit on colour will do: faded carcinoma is as dark as healthy stroma, and some models cope with fading.
"""

from collections.abc import Callable, Sequence

import numpy as np

from wsi_npc.geometry import Pixels
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.machine import threaded_map
from wsi_npc.runtimes.scorer import Predictions, Scorer

_PATCHES = 16
_SOLID = 0.75
_GLASS = 245
_TWICE_THE_DENSITY = np.rint(_GLASS * np.minimum(np.arange(256) / _GLASS, 1) ** 2).astype(np.uint8)
_MUCH_MORE_FAMILIAR = 0.8
_MANY_TURN = 0.25


def looks_faded(result: SlideResult, scorer: Scorer, positive: str, read: Callable[[Sequence[int]], Pixels]) -> bool:
    """True where darker patches are clearly more like the training data, or no less so and often positive."""
    label = result.facts.classes.index(positive)
    candidates = np.flatnonzero((result.tissue >= _SOLID) & (result.labels != label))
    if len(candidates) < _PATCHES // 2:
        return False
    rows = candidates[np.unique(np.linspace(0, len(candidates) - 1, _PATCHES, dtype=int))]
    parts = threaded_map(lambda row: scorer(_TWICE_THE_DENSITY[read([row])]), rows.tolist())
    darker = Predictions.join(list(parts), len(result.facts.classes))
    strangeness = darker.strangeness / np.maximum(result.strangeness[rows], 1e-6)
    turned = (darker.probabilities.argmax(1) == label) & (strangeness < 1)
    return bool(np.median(strangeness) < _MUCH_MORE_FAMILIAR or turned.mean() >= _MANY_TURN)
