"""Putting a head's slide scores on the scale of log-odds."""

import numpy as np

from wsi_npc.evaluation.metrics import auroc
from wsi_npc.geometry import Floats, Integers
from wsi_npc.inference.pooling import surest_mean
from wsi_npc.models.card import Pooling
from wsi_npc.training.logistic import fit_logistic
from wsi_npc.training.relabelling import FittedHead, lead_of
from wsi_npc.training.supervision import Supervision

_VARIANCE = 4  # of the slope, so that it is finite where the scores part the diagnoses perfectly
_LEAST_SLOPE = 0.2  # per standard deviation of the scores


def _bag_scores(fitted: FittedHead, label: int) -> tuple[Floats, Integers]:
    """Each diagnosed bag's score for a class, which is its highest slide's, and its diagnosis."""
    bags, leads = fitted.bags, lead_of(label, fitted.logits)
    scores, diagnoses = np.full(bags.bags.max() + 1, -np.inf, np.float32), np.full(bags.bags.max() + 1, -1)
    for rows in np.split(np.arange(len(leads)), np.flatnonzero(np.diff(bags.slides)) + 1):
        bag = bags.bags[rows[0]]
        scores[bag] = max(scores[bag], surest_mean(leads[rows], float(bags.stands_for[rows].sum())))
        diagnoses[bag] = bags.diagnosis[rows[0]]
    return scores[diagnoses >= 0], diagnoses[diagnoses >= 0]


def fit_pooling(fitted: FittedHead, supervision: Supervision) -> Pooling:
    """For the positive class, or else for all diseases together. Both outcomes count the same."""
    classes = supervision.classes
    diseases = [classes.index(supervision.positive)] if supervision.positive else range(len(classes))
    scored = {label: _bag_scores(fitted, label) for label in diseases if label != supervision.background}
    scores = np.concatenate([scores for scores, _ in scored.values()])
    truth = np.concatenate([diagnoses == label for label, (_, diagnoses) in scored.items()]).astype(np.int64)
    mean, spread = float(scores.mean()), float(scores.std()) + 1e-3
    inputs = ((scores[:, None] - mean) / spread).astype(np.float32)
    weights = (len(truth) / 2 / np.bincount(truth)[truth]).astype(np.float32)
    line = fit_logistic(inputs, truth, weights, np.zeros((len(truth), 2), np.float32), _VARIANCE)
    slope = max(float(np.diff(line.weight[:, 0])[0]), _LEAST_SLOPE) / spread
    return Pooling(slope=round(slope, 6), centre=round(mean - float(np.diff(line.bias)[0]) / slope, 6))


def cross_validated_auroc(fitted: FittedHead, supervision: Supervision) -> float | None:
    """Of the training patients' scores for the positive class."""
    if not fitted.cross_validated or supervision.positive is None:
        return None
    label = supervision.classes.index(supervision.positive)
    scores, diagnoses = _bag_scores(fitted, label)
    return auroc(diagnoses == label, scores)
