"""From patches to features, in a reduced precision where that leaves them close to fp32's."""

import cv2
import numpy as np

from wsi_npc.geometry import Floats, Mask, Pixels
from wsi_npc.machine import threaded_map
from wsi_npc.runtimes.runtime import EXACT, Numerics, Runtime
from wsi_npc.schema import Strict
from wsi_npc.tiling.resize import resize_patches

_LEAST_COSINE_ON_SAMPLE = 0.992  # leaves room for the other patches to stay above 0.99
_FLAT = 3.0  # the mean step in grey levels from one row of pixels to the next


class EncoderFacts(Strict):
    name: str
    identity: str
    input_size: int
    width: int
    gmac: float


def cosines(first: Floats, second: Floats) -> Floats:
    """Row by row. Two rows of zeros agree."""
    first64, second64 = first.astype(np.float64), second.astype(np.float64)
    lengths = np.linalg.norm(first64, axis=1) * np.linalg.norm(second64, axis=1)
    same = (first == second).all(1)
    return np.where(same, 1, (first64 * second64).sum(1) / np.maximum(lengths, 1e-30)).astype(np.float32)


def _flat(patches: Pixels) -> Mask:
    """Glass, fat and deep blur, where rounding would be most of what a network sees."""
    return np.array([cv2.norm(patch[1:], patch[:-1], cv2.NORM_L1) / patch.size < _FLAT for patch in patches], bool)


class Extractor:
    """Gives N × width float32 features for uint8 patches of any size, from any thread."""

    def __init__(self, facts: EncoderFacts, exact: Runtime, reduced: tuple[Numerics, Runtime] | None = None) -> None:
        numerics, self._first = reduced or (EXACT, exact)
        self._facts, self._exact, self.precision = facts, exact, str(numerics)

    def __call__(self, patches: Pixels) -> Floats:
        patches = resize_patches(patches, self._facts.input_size)
        features = np.full((len(patches), self._facts.width), np.nan, np.float32)
        if self._first is not self._exact:
            _fill(features, self._first, patches, ~_flat(patches))
        # What is left, and whatever overflowed.
        _fill(features, self._exact, patches, ~np.isfinite(features.sum(1)))
        return features

    def agrees_on(self, patches: Pixels, exact: Floats) -> bool:
        return bool(len(patches) and cosines(one_by_one(self, patches), exact).min() >= _LEAST_COSINE_ON_SAMPLE)


def _fill(features: Floats, runtime: Runtime, patches: Pixels, chosen: Mask) -> None:
    if chosen.any():
        (features[chosen],) = runtime(patches if chosen.all() else patches[chosen])


def textured(patches: Pixels, size: int) -> Pixels:
    """Those that a reduced precision would be used for."""
    patches = resize_patches(patches, size)
    return patches[~_flat(patches)]


def one_by_one(extractor: Extractor, patches: Pixels) -> Floats:
    """On all cores."""
    return np.concatenate([extractor(patches[:0]), *threaded_map(extractor, patches[:, None])])
