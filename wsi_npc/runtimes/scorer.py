"""From patches to probabilities, in a reduced precision where that leaves the labels as they are in fp32."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wsi_npc.geometry import Floats, Pixels
from wsi_npc.machine import threaded_map
from wsi_npc.models.card import ModelCard
from wsi_npc.models.decision import probabilities_of, votes_of
from wsi_npc.models.familiarity import Familiarity, hues_of
from wsi_npc.tiling.resize import resize_patches

Runtime = Callable[[Pixels], tuple[Floats, Floats]]

# A patch's lead is the log of the ratio of its best two votes. Below the margin, it is redone in fp32.
_NARROWEST_MARGIN, _WIDEST_MARGIN = 0.1, 0.625
_MARGIN_PER_ERROR = 2.5
_SAFE_LEAD = 4
_MOST_REDONE = 0.35


class Predictions(NamedTuple):
    probabilities: Floats
    strangeness: Floats

    @classmethod
    def join(cls, parts: Sequence["Predictions"], classes: int) -> "Predictions":
        none = cls(np.empty((0, classes), np.float32), np.empty(0, np.float32))
        return cls(*(np.concatenate(column) for column in zip(none, *parts, strict=True)))


class Scorer:
    """Scores uint8 patches from any thread. With a `reduced` runtime, close calls are redone in the exact one."""

    def __init__(
        self, card: ModelCard, familiarity: Familiarity, exact: Runtime, reduced: tuple[str, Runtime] | None = None
    ) -> None:
        self._card, self._familiarity, self._exact = card, familiarity, exact
        self.precision, self._first = reduced or ("fp32", exact)
        self._margin = _WIDEST_MARGIN

    def __call__(self, patches: Pixels) -> Predictions:
        patches = resize_patches(patches, self._card.input_size)
        logits, features = self._first(patches)
        hues = hues_of(patches)
        strangeness = self._familiarity.strangeness(features, hues)
        if self._first is not self._exact:
            votes = np.sort(self._log_votes(logits))
            # Written so that a NaN from an overflow counts as close.
            close = ~((votes[:, -1] - votes[:, -2] >= self._margin) & (abs(strangeness - 1) >= 0.05))
            if close.any():
                logits[close], redone = self._exact(patches[close])
                strangeness[close] = self._familiarity.strangeness(redone, hues[close])
        return Predictions(probabilities_of(logits, self._card.calibration), strangeness)

    def _log_votes(self, logits: Floats) -> Floats:
        votes = votes_of(probabilities_of(logits, self._card.calibration), self._card.calibration)
        return np.asarray(np.log(votes + 1e-30), np.float32)

    def probe(self, patches: Pixels) -> bool:
        """Set the margin from the error on these patches. False where it is large, or too many would be redone."""
        if not len(patches):
            return False
        singles = resize_patches(patches, self._card.input_size)[:, None]
        exact, reduced = (
            self._log_votes(np.concatenate([logits for logits, _ in threaded_map(runtime, singles)]))
            for runtime in (self._exact, self._first)
        )
        best_two = np.argsort(exact)[:, -2:]
        lead, reduced_lead = (np.diff(np.take_along_axis(votes, best_two, 1)) for votes in (exact, reduced))
        # Rounding grows with the logits, and matters only where the lead is small.
        needed = _MARGIN_PER_ERROR * float(np.max(abs(reduced_lead - lead) / np.maximum(1, lead / _SAFE_LEAD)))
        if not needed <= _WIDEST_MARGIN:
            return False
        self._margin = max(_NARROWEST_MARGIN, needed)
        return bool(np.mean(lead < self._margin) <= _MOST_REDONE)
