"""The slide's score, and the two limits on it: built in, or fitted on other patients."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from wsi_npc.models.operating_point import Limits

LEAST_TISSUE_MM2 = 0.5
# Weights are log-odds × mm². A focus of 0.1 mm² at an evidence of 0.92 weighs 0.25, and is never called benign.
_LEAST_POSITIVE_WEIGHT = 0.25
MOST_BENIGN_WEIGHT = 0.135
_WIDEST_ALLOWANCE = 0.1
UNFITTED = Limits(lower=_LEAST_POSITIVE_WEIGHT / 3, false_weight=0)


class Sample(NamedTuple):
    """The heaviest region in some tissue of one patient."""

    patient: str
    weight: float
    tissue_mm2: float


def score_of(weight: float) -> float:
    """From 0 to 1, with 0.5 at the least weight that can be positive."""
    return weight / (weight + _LEAST_POSITIVE_WEIGHT)


def weight_of(odds: float) -> float:
    """The weight whose score is the probability that has these odds."""
    return odds * _LEAST_POSITIVE_WEIGHT


def upper_weight(limits: Limits, tissue_mm2: float) -> float:
    return max(_LEAST_POSITIVE_WEIGHT, limits.false_weight * _chances(tissue_mm2))


def _chances(tissue_mm2: float) -> float:
    """How the heaviest false region grows with the amount of tissue."""
    return math.sqrt(max(tissue_mm2, LEAST_TISSUE_MM2))


def fit_limits(diseased: Sequence[Sample], healthy: Sequence[Sample], sensitivity: float, specificity: float) -> Limits:
    """Conformal limits: a new patient is as likely as any of these to be the most extreme.

    Mistakes cluster in patients, so each counts once, by their worst slide. Where there are too few for the most
    extreme one to promise the rate, the limit moves further out.
    """
    lightest: dict[str, float] = {}
    for sample in diseased:
        lightest[sample.patient] = min(lightest.get(sample.patient, math.inf), sample.weight)
    rank, patients_allowance = _conformal_rank(len(lightest), 1 - sensitivity)
    _, slides_allowance = _conformal_rank(len(diseased), 1 - sensitivity)
    highest = MOST_BENIGN_WEIGHT if patients_allowance == 1 else UNFITTED.lower
    lower = min(sorted(lightest.values())[rank] * slides_allowance * 0.999, highest)

    heaviest: dict[str, float] = {}
    for sample in healthy:
        heaviest[sample.patient] = max(heaviest.get(sample.patient, 0), sample.weight / _chances(sample.tissue_mm2))
    rank, allowance = _conformal_rank(len(heaviest), 1 - specificity)
    false_weight = sorted(heaviest.values(), reverse=True)[rank] / math.sqrt(allowance)
    return Limits(lower=round(lower, 6), false_weight=round(false_weight * 1.001, 6))


def _conformal_rank(count: int, error_rate: float) -> tuple[int, float]:
    """Which of `count` values, from the most extreme, bounds the rate; and a factor that is 1 where one does."""
    rank = math.floor(error_rate * (count + 1) + 1e-9) - 1
    allowance = count * error_rate / (1 - error_rate) + 1e-9  # exact where small weights are evenly spread
    return min(max(rank, 0), count - 1), min(max(allowance, _WIDEST_ALLOWANCE), 1)
