"""Whether a slide is too pale to be called benign, found by darkening its patches.

No limit on colour will do: faded carcinoma is as dark as healthy stroma, and some models cope with fading.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wsi_npc.geometry import Integers, Pixels
from wsi_npc.inference.call import Call
from wsi_npc.inference.limits import MOST_BENIGN_WEIGHT
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.runtimes.scorer import Predictions

_PROBE_PATCHES = 16
_SOLID = 0.75
_GLASS = 245
_TWICE_THE_DENSITY = np.rint(_GLASS * np.minimum(np.arange(256) / _GLASS, 1) ** 2).astype(np.uint8)
# The strangeness of darkened patches over their own. Well-stained tissue gives 1.1 and more.
_CLEARLY_FADED, _PERHAPS_FADED = 0.8, 1.05


def darkened(patches: Pixels) -> Pixels:
    return np.asarray(_TWICE_THE_DENSITY[patches], np.uint8)


def hides_behind_fading(
    result: SlideResult, point: OperatingPoint, score_darkened: Callable[[Integers], Predictions]
) -> bool:
    """True where darker patches are far more like the training data, or no less so and make the slide positive."""
    call, solid = Call(result, point), np.flatnonzero(result.tissue >= _SOLID)
    could_be_benign = call.findings.assessed and call.weight <= 2 * MOST_BENIGN_WEIGHT
    if not could_be_benign or not len(solid) or not result.strangeness.any():
        return False
    probe = solid[np.unique(np.linspace(0, len(solid) - 1, _PROBE_PATCHES, dtype=int))]
    change = np.median(score_darkened(probe).strangeness / np.maximum(result.strangeness[probe], 1e-6))
    if not _CLEARLY_FADED <= change < _PERHAPS_FADED:
        return bool(change < _CLEARLY_FADED)
    second_look = score_darkened(np.arange(len(result.coords)))
    return Call(replace(result, probabilities=second_look.probabilities), point).status == "positive"
