"""From patches to features, in a reduced precision where that leaves them close to fp32's."""

import cv2
import numpy as np

from wsi_npc.geometry import Floats, Mask, Pixels
from wsi_npc.machine import threaded_map
from wsi_npc.runtimes.runtime import EXACT, Backend, Numerics, Runtime
from wsi_npc.schema import Strict
from wsi_npc.tiling.resize import resize_patches

# A sample must do better than 0.99, to leave room for the other patches. Edges and faint ones vary more.
_LEAST_COSINE, _LEAST_COSINE_OF_EDGES, _LEAST_COSINE_IF_FAINT = 0.992, 0.995, 0.997
_FAINT = 3.0  # the mean step in grey levels from one row of pixels to the next
_BLOCKS, _BARE, _BARE_SHARE = 8, 1.5, 1 / 8  # a patch is an edge if this share of its blocks has steps under _BARE
_FEWEST_SAMPLED = 2
_GLASS, _GLASS_NOISE = 238, 0.5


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


def _faint(patches: Pixels) -> Mask:
    """Glass, fat and blur, where rounding is much of what a network sees."""
    return np.array([cv2.norm(patch[1:], patch[:-1], cv2.NORM_L1) / patch.size < _FAINT for patch in patches], bool)


def _edges(patches: Pixels) -> Mask:
    """Tissue beside bare glass, whose part of the features suffers as a faint patch does."""
    steps = (cv2.absdiff(patch[1:], patch[:-1]) for patch in patches)
    by_block = (cv2.resize(step, (_BLOCKS, _BLOCKS), interpolation=cv2.INTER_AREA).mean(2) for step in steps)
    return np.array([np.mean(blocks < _BARE) >= _BARE_SHARE for blocks in by_block], bool)


def _kinds(patches: Pixels) -> tuple[Mask, Mask, Mask]:
    """Which are textured throughout, which are faint, and which are edges."""
    faint = _faint(patches)
    edges = _edges(patches) & ~faint
    return ~faint & ~edges, faint, edges


class Extractor:
    """Gives N × width float32 features for uint8 patches of any size, from any thread.

    `precision` names the numerics of most patches, and is fp32 only if all have that.
    """

    def __init__(
        self,
        facts: EncoderFacts,
        backend: Backend,
        textured: Numerics = EXACT,
        faint: Numerics = EXACT,
        edges: Numerics = EXACT,
    ) -> None:
        by_kind = textured, faint, edges
        self._facts, self.precision = facts, str(next((kind for kind in by_kind if kind != EXACT), EXACT))
        self._exact, self._by_kind = backend.runtime(EXACT), [backend.runtime(numerics) for numerics in by_kind]

    def __call__(self, patches: Pixels) -> Floats:
        patches = resize_patches(patches, self._facts.input_size)
        features = np.empty((len(patches), self._facts.width), np.float32)
        for runtime, chosen in zip(self._by_kind, _kinds(patches), strict=True):
            _fill(features, runtime, patches, chosen)
        _fill(features, self._exact, patches, ~np.isfinite(features.sum(1)))  # whatever overflowed
        return features


def _fill(features: Floats, runtime: Runtime, patches: Pixels, chosen: Mask) -> None:
    if chosen.any():
        (features[chosen],) = runtime(patches if chosen.all() else patches[chosen])


def checked_extractor(facts: EncoderFacts, backend: Backend, reductions: list[Numerics], sample: Pixels) -> Extractor:
    """Each kind of patch gets the fastest numerics in which the sample's patches of that kind agree with fp32."""
    sample = resize_patches(sample, facts.input_size)
    is_textured, is_faint, is_edge = _kinds(sample)
    # The early layers, which int8 leaves alone, are where bf16 loses faint texture.
    gentler = [Numerics("fp32", int8=True) if numerics.int8 else numerics for numerics in reductions]
    textured = faint = edges = EXACT
    if is_textured.sum() >= _FEWEST_SAMPLED:
        textured = _fastest(backend, reductions, sample[is_textured], _LEAST_COSINE)
    if is_edge.any():
        edges = _fastest(backend, gentler, sample[is_edge], _LEAST_COSINE_OF_EDGES)
    if is_faint.sum() >= _FEWEST_SAMPLED:
        # Glass is the hardest case.
        glass = np.random.default_rng(0).normal(_GLASS, _GLASS_NOISE, sample[:1].shape).astype(np.uint8)
        faint = _fastest(backend, gentler, np.concatenate([sample[is_faint], glass]), _LEAST_COSINE_IF_FAINT)
    return Extractor(facts, backend, textured, faint, edges)


def _fastest(backend: Backend, candidates: list[Numerics], patches: Pixels, least_cosine: float) -> Numerics:
    def features_in(numerics: Numerics) -> Floats:
        return np.concatenate([features for (features,) in threaded_map(backend.runtime(numerics), patches[:, None])])

    exact = features_in(EXACT)
    for numerics in candidates:
        if cosines(features_in(numerics), exact).min() >= least_cosine:
            return numerics
    return EXACT
