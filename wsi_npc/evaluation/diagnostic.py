"""Slide and patient calls against known diagnoses."""

from collections.abc import Callable, Sequence

import numpy as np

from wsi_npc.evaluation.cases import Case, by_patient
from wsi_npc.evaluation.intervals import FEWEST_GROUPS, percentile_interval, wilson_interval
from wsi_npc.evaluation.metrics import auroc
from wsi_npc.schema import Strict

_RESAMPLES = 2000


class Estimate(Strict):
    value: float | None = None
    interval: list[float] | None = None


class Figures(Strict):
    """Sensitivity and specificity count inconclusive and failed cases as not right. PPV and NPV leave them out."""

    count: int
    diseased: int
    right: int
    wrong: int
    inconclusive: int
    sensitivity: Estimate
    specificity: Estimate
    missed: Estimate
    false_alarms: Estimate
    ppv: Estimate
    npv: Estimate
    auroc: Estimate


class Accuracy(Strict):
    slides: Figures | None = None
    patients: Figures | None = None


def accuracy_of(slides: Sequence[Case], patients: Sequence[Case] | None = None) -> Accuracy:
    return Accuracy(
        slides=figures_of(slides), patients=figures_of(by_patient(slides) if patients is None else patients)
    )


def figures_of(cases: Sequence[Case]) -> Figures | None:
    """Of those cases that can be scored."""
    cases = [case for case in cases if not case.why_unscored]
    if not cases:
        return None
    diseased = [case for case in cases if case.diseased]
    healthy = [case for case in cases if not case.diseased]
    outcomes = [case.outcome for case in cases]
    return Figures(
        count=len(cases),
        diseased=len(diseased),
        right=outcomes.count("right"),
        wrong=outcomes.count("missed") + outcomes.count("false alarm"),
        inconclusive=outcomes.count("inconclusive"),
        sensitivity=_share(diseased, lambda case: case.status == "positive"),
        specificity=_share(healthy, lambda case: case.status == "benign"),
        missed=_share(diseased, lambda case: case.status == "benign"),
        false_alarms=_share(healthy, lambda case: case.status == "positive"),
        ppv=_share([case for case in cases if case.status == "positive"], lambda case: bool(case.diseased)),
        npv=_share([case for case in cases if case.status == "benign"], lambda case: not case.diseased),
        auroc=_auroc([case for case in cases if case.score is not None]),
    )


def _share(cases: Sequence[Case], counts: Callable[[Case], bool]) -> Estimate:
    """The interval counts patients, since their slides are alike."""
    if not cases:
        return Estimate()
    share = sum(map(counts, cases)) / len(cases)
    return Estimate(value=share, interval=wilson_interval(share, len({case.patient for case in cases})))


def _auroc(cases: Sequence[Case]) -> Estimate:
    diseased, scores = np.array([case.diseased for case in cases], bool), np.array([case.score for case in cases])
    value = auroc(diseased, scores)
    names, patient = np.unique([case.patient for case in cases], return_inverse=True)
    # A perfect ranking stays perfect in every resample, so its interval would claim certainty.
    if value in (None, 0, 1) or len(names) < FEWEST_GROUPS:
        return Estimate(value=value)
    levels, level = np.unique(scores, return_inverse=True)
    rng, samples = np.random.default_rng(0), []
    for _ in range(_RESAMPLES):
        drawn = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[patient]
        ill, well = (np.bincount(level, drawn * among, len(levels)) for among in (diseased, ~diseased))
        if ill.any() and well.any():
            samples.append(ill @ (well.cumsum() - well / 2) / (ill.sum() * well.sum()))
    return Estimate(value=value, interval=percentile_interval(np.array(samples, float)))
