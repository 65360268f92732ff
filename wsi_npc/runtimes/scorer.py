"""From patches to probabilities, in a reduced precision where that leaves every decision as it is in fp32."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wsi_npc.geometry import Floats, Integers, Pixels
from wsi_npc.machine import threaded_map
from wsi_npc.models.card import ModelCard
from wsi_npc.models.decision import probabilities_of, votes_of
from wsi_npc.models.familiarity import Familiarity, hues_of
from wsi_npc.runtimes.runtime import EXACT, Numerics, Runtime
from wsi_npc.tiling.resize import resize_patches

Watch = Callable[[Floats], Floats]

# Distances are in log-odds. A patch nearer than the margin to any boundary is redone in fp32.
_NARROWEST_MARGIN, _WIDEST_MARGIN = 0.1, 0.625
_MARGIN_PER_ERROR = 2.5
_SAFE_DISTANCE, _FAR = 4, 60
_MOST_REDONE = 0.35
_STRANGENESS_MARGIN = 0.05


@dataclass(frozen=True)
class Predictions:
    """A row per patch. `features` is None unless the scorer was asked to keep them, and the model gives some."""

    probabilities: Floats
    strangeness: Floats
    features: Floats | None = None

    def __iter__(self) -> Iterator[Floats]:
        """The arrays that it holds."""
        return (column for column in (self.probabilities, self.strangeness, self.features) if column is not None)

    @classmethod
    def join(cls, parts: Sequence["Predictions"], classes: int) -> "Predictions":
        if not parts:
            return cls(np.empty((0, classes), np.float32), np.empty(0, np.float32))
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def take(self, rows: Integers) -> "Predictions":
        return Predictions(*(column[rows] for column in self))


class Scorer:
    """Scores uint8 patches from any thread. With a `reduced` runtime, close calls are redone in the exact one.

    Without `familiarity`, no patch is strange.
    """

    def __init__(
        self,
        card: ModelCard,
        familiarity: Familiarity | None,
        exact: Runtime,
        reduced: tuple[Numerics, Runtime] | None = None,
        *,
        watch: Watch | None = None,
        keep_features: bool = False,
    ) -> None:
        self._card, self._familiarity, self._watch, self._keep_features = card, familiarity, watch, keep_features
        numerics, self._first = reduced or (EXACT, exact)
        self._exact, self.precision = exact, str(numerics)
        self._margin = _WIDEST_MARGIN

    def __call__(self, patches: Pixels) -> Predictions:
        patches = resize_patches(patches, self._card.input_size)
        predictions = self._predict(self._first, patches)
        if self._first is not self._exact:
            clear = self._nearest(predictions.probabilities) >= self._margin
            clear &= abs(predictions.strangeness - 1) >= _STRANGENESS_MARGIN
            close = ~clear  # which includes a NaN from an overflow
            if close.any():
                for column, redone in zip(predictions, self._predict(self._exact, patches[close]), strict=True):
                    column[close] = redone
        return predictions

    def _predict(self, runtime: Runtime, patches: Pixels) -> Predictions:
        logits, *others = runtime(patches)
        features = others[0] if others else None
        strangeness = np.zeros(len(patches), np.float32)
        if self._familiarity and features is not None:
            strangeness = self._familiarity.strangeness(features, hues_of(patches))
        probabilities = probabilities_of(logits, self._card.calibration)
        return Predictions(probabilities, strangeness, features if self._keep_features else None)

    def _log_votes(self, probabilities: Floats) -> Floats:
        return np.asarray(np.log(votes_of(probabilities, self._card.calibration) + 1e-30), np.float32)

    def _distances(self, probabilities: Floats, labels: Integers) -> Floats:
        """A column for the lead of `labels` over each class, and one for the watched boundaries."""
        votes, own = self._log_votes(probabilities), labels[:, None]
        distances = np.take_along_axis(votes, own, 1) - votes
        np.put_along_axis(distances, own, _FAR, 1)
        if self._watch:
            distances = np.column_stack([distances, abs(self._watch(probabilities))])
        return np.asarray(np.minimum(distances, _FAR), np.float32)

    def _nearest(self, probabilities: Floats) -> Floats:
        return np.asarray(self._distances(probabilities, self._log_votes(probabilities).argmax(1)).min(1))

    def probe(self, patches: Pixels) -> bool:
        """Set the margin from the error on these patches. False where it is large, or too many would be redone."""
        if not len(patches):
            return False
        singles = resize_patches(patches, self._card.input_size)[:, None]

        def probabilities_from(runtime: Runtime) -> Floats:
            logits = np.concatenate([outputs[0] for outputs in threaded_map(runtime, singles)])
            return probabilities_of(logits, self._card.calibration)

        exact, reduced = probabilities_from(self._exact), probabilities_from(self._first)
        labels = self._log_votes(exact).argmax(1)
        distances = self._distances(exact, labels)
        errors = abs(self._distances(reduced, labels) - distances)
        # Rounding grows with the logits, and matters only near a boundary.
        needed = _MARGIN_PER_ERROR * float(np.max(errors / np.maximum(1, distances / _SAFE_DISTANCE)))
        if not needed <= _WIDEST_MARGIN:
            return False
        self._margin = max(_NARROWEST_MARGIN, needed)
        return bool(np.mean(distances.min(1) < self._margin) <= _MOST_REDONE)
