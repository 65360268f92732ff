"""Finding the patches that show a diagnosis, by fitting a linear discriminant and relabelling in turn.

A patch of a diagnosed patient is a witness if it scores above nearly all patches of patients without that diagnosis.
Two things keep the discriminant from confirming its own mistakes. Each patient is scored by one that was fitted on
other patients. And the false witnesses are cancelled by those patches of the other patients that score as high.
"""

import numpy as np

from wsi_npc.geometry import Floats, Mask
from wsi_npc.training.bags import FOLDS, Bags
from wsi_npc.training.whitening import Whitening

# The first rounds have little to go on, so they keep to the directions in which tissue varies most.
_PENALTIES = [100, 100, 30, 30, 10, 10, 3, 3]
ROUNDS = len(_PENALTIES)
_FALSE_RATES = np.geomspace(0.1, 0.005, 12)
_ENRICHMENT = 2.5
_MOST_CANCELLED = 0.8
_LEAST_TRUST = 0.1
_MOST_OF_A_BAG = 0.501  # or whatever sets a whole slide apart, such as its stain, would pass for the disease
_FEWEST_FOR_TWO = 8  # patches in a bag, for its best two to be witnesses whatever they score


class WitnessSearch:
    """For one class. Its outlined patches are witnesses throughout."""

    def __init__(self, bags: Bags, label: int, whitening: Whitening) -> None:
        self._bags, self._whitening = bags, whitening
        self._sure = bags.outlined == label
        self._open = (bags.diagnosis == label) & (bags.outlined < 0)
        self._negative = ~self._sure & ~self._open
        self._shares = bags.stands_for / bags.sizes[bags.bags]  # every bag counts the same
        unproven = np.bincount(bags.bags, self._sure) == 0
        members = enumerate(bags.rows_by_bag())
        self._candidates = [(rows[self._open[rows]], unproven[bag]) for bag, rows in members if self._open[rows].any()]

    def run(self, rounds: int, start: Floats | None = None) -> Floats:
        """How far each row is trusted to show the class, from 0 to 1. `start` has an earlier head's scores."""
        if not self._open.any():
            return np.asarray(self._sure, np.float32)
        over = np.zeros_like(self._open) if self._sure.any() else self._open
        trust = np.ones(len(over), np.float32)
        penalties = [_PENALTIES[(step * ROUNDS - 1) // rounds] for step in range(1, rounds + 1)]
        if start is not None:
            (over, trust), penalties = self._relabel(start), penalties[rounds // 2 :]
        for penalty in penalties:
            over, trust = self._relabel(self._scores(over, trust, penalty))
        return np.asarray(np.where(self._sure, 1, trust * (over & self._open)), np.float32)

    def _contrast(self, over: Mask, trust: Floats, rows: Mask) -> Floats | None:
        """Weights whose sum over features is the witnesses' mean less the negatives'. None if either is lacking."""
        negative, candidates = self._shares * (self._negative & rows), self._shares * trust * (self._open & rows)
        witnesses, sure = candidates * over, self._shares * (self._sure & rows)
        if not negative.any() or not (witnesses.any() or sure.any()):
            return None
        negative /= negative.sum()
        false = negative * over * candidates.sum()
        false *= min(1, _MOST_CANCELLED * witnesses.sum() / max(false.sum(), 1e-12))
        positive = sure + witnesses - false
        return np.asarray(positive / positive.sum() - negative, np.float32)

    def _scores(self, over: Mask, trust: Floats, penalty: float) -> Floats:
        """In standard deviations of the negatives, so that the folds' scores can be compared."""
        features, folds = self._bags.features, self._bags.folds
        whole = self._contrast(over, trust, folds >= 0)
        assert whole is not None
        others = (self._contrast(over, trust, folds != fold) for fold in range(FOLDS))
        contrasts = np.stack([whole if contrast is None else contrast for contrast in others])
        scores = features @ self._whitening.discriminants(contrasts @ features, penalty).T
        negatives, weights = scores[self._negative], self._shares[self._negative]
        mean = np.average(negatives, 0, weights)
        spread = np.sqrt(np.average(np.square(negatives - mean), 0, weights)) + 1e-12
        return np.asarray(((scores - mean) / spread)[np.arange(len(scores)), folds], np.float32)

    def _relabel(self, scores: Floats) -> tuple[Mask, Floats]:
        """The rows over the threshold, and the share of each row's bag's witnesses that chance does not explain."""
        bags, weights = self._bags.bags, self._shares[self._negative]
        thresholds = np.quantile(scores[self._negative], 1 - _FALSE_RATES, weights=weights, method="inverted_cdf")
        rates = np.array([np.average(scores[self._open] > at, weights=self._shares[self._open]) for at in thresholds])
        # The lowest threshold that leaves most witnesses true, or else the one where they stand out most.
        enriched = np.flatnonzero(rates >= _ENRICHMENT * _FALSE_RATES)
        best = enriched[0] if len(enriched) else np.argmax((rates - _FALSE_RATES) / np.sqrt(rates + _FALSE_RATES))
        over = scores > thresholds[best]
        for rows, unproven in self._candidates:
            ranked = rows[np.argsort(-scores[rows])]
            over[ranked[np.cumsum(self._shares[ranked]) > _MOST_OF_A_BAG]] = False
            if unproven:
                over[ranked[: 2 if len(rows) >= _FEWEST_FOR_TWO else 1]] = True
        found = np.bincount(bags, self._shares * over)
        trust = np.clip(1 - _FALSE_RATES[best] / np.maximum(found, 1e-12), _LEAST_TRUST, 1)
        return over, trust[bags].astype(np.float32)
