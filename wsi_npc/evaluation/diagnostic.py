"""Slide and patient calls against known diagnoses."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wsi_npc.evaluation.intervals import FEWEST_GROUPS, percentile_interval, wilson_interval
from wsi_npc.evaluation.metrics import auroc

_RESAMPLES = 2000


class Case(NamedTuple):
    patient: str
    diseased: bool
    status: str
    score: float | None


def diagnostic_metrics(cases: Sequence[Case]) -> dict[str, Any]:
    """An inconclusive or failed case counts as wrong. Intervals count patients, since their slides are alike."""
    figures: dict[str, Any] = {
        "count": len(cases),
        "inconclusive": sum(c.status not in ("positive", "benign") for c in cases),
    }
    for name, diseased, right in (("sensitivity", True, "positive"), ("specificity", False, "benign")):
        relevant = [case for case in cases if case.diseased == diseased]
        share = sum(case.status == right for case in relevant) / len(relevant) if relevant else None
        patients = len({case.patient for case in relevant})
        figures[name] = {"value": share, "interval": None if share is None else wilson_interval(share, patients)}
    return figures | {"auroc": _auroc([case for case in cases if case.score is not None])}


def _auroc(cases: Sequence[Case]) -> dict[str, Any]:
    diseased, scores = np.array([case.diseased for case in cases], bool), np.array([case.score for case in cases])
    value = auroc(diseased, scores)
    names, patient = np.unique([case.patient for case in cases], return_inverse=True)
    # A perfect ranking stays perfect in every resample, so its interval would claim certainty.
    if value in (None, 0, 1) or len(names) < FEWEST_GROUPS:
        return {"value": value, "interval": None}
    rng, samples = np.random.default_rng(0), []
    for _ in range(_RESAMPLES):
        drawn = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[patient]
        samples.append(auroc(diseased.repeat(drawn), scores.repeat(drawn)))
    return {"value": value, "interval": percentile_interval(np.array(samples, float))}


def threshold_for_sensitivity(diseased: Sequence[float], healthy: Sequence[float], sensitivity: float) -> float:
    """Midway between the score that reaches the sensitivity and the next healthy score below it."""
    needed = sorted(diseased, reverse=True)[math.ceil(sensitivity * len(diseased) - 1e-9) - 1]
    return (needed + max((score for score in healthy if score < needed), default=0)) / 2
