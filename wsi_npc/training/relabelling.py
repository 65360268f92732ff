"""A linear head from diagnoses: find each one's witnesses, then fit a logistic regression to them. Needs no torch."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import softmax

from wsi_npc.cohort.names import listing
from wsi_npc.errors import InputError
from wsi_npc.geometry import Floats, Integers
from wsi_npc.models.heads.stored_head import Layer, StoredHead
from wsi_npc.training.bags import FOLDS, Bags, ReadFeatures
from wsi_npc.training.logistic import fit_logistic
from wsi_npc.training.sampling import capped_sample
from wsi_npc.training.supervision import Supervision
from wsi_npc.training.whitening import Whitening
from wsi_npc.training.witnesses import ROUNDS, WitnessSearch

_PENALTY, _VARIANCE = 3, 0.005
_MOST_FITTED = 24_000
_LEAST_WEIGHT = 2000  # a handful of patches would otherwise leave every probability near one half
_RAREST = 0.1  # the least prior that a class has, against the commonest


@dataclass(frozen=True)
class FittedHead:
    """`labels` has the class that each row of `bags` was taken for, or −1.

    `logits` are the rows', each from a head that had not seen its patient if `cross_validated`.
    """

    head: StoredHead
    bags: Bags
    labels: Integers
    logits: Floats
    cross_validated: bool


def fit_by_relabelling(
    supervision: Supervision,
    read: ReadFeatures,
    width: int,
    most: int,
    passes: int,
    rng: np.random.Generator,
    rounds: int = ROUNDS,
) -> FittedHead:
    """Holds `most` rows at once. Where the slides have more, `passes` over all of them fetch the most suspicious."""
    sample = partial(Bags.sample, supervision, read, width, most, rng)
    bags = sample()
    shown = {*np.unique(bags.diagnosis), *np.unique(bags.outlined)}
    if absent := [name for label, name in enumerate(supervision.classes) if label not in shown]:
        raise InputError(f"No training slide with {listing(absent)} has a usable patch. Make another split.")
    whitening = Whitening.fit(bags.features)
    labels, trust = _relabel(supervision, bags, whitening, rounds, None)
    for _ in range(0 if bags.is_whole else passes):
        (layer,) = _fit_layers(supervision, bags, labels, trust, whitening, folds=0)
        del bags  # before the next takes as much memory
        bags = sample(partial(_suspicion, layer, supervision.background))
        labels, trust = _relabel(supervision, bags, whitening, rounds, layer)
    in_folds = [len(np.unique(bags.folds[labels == label])) for label in range(len(supervision.classes))]
    layer, *by_fold = _fit_layers(supervision, bags, labels, trust, whitening, FOLDS if min(in_folds) > 1 else 0)
    logits = layer(bags.features)
    for fold, unseen in enumerate(by_fold):
        logits[bags.folds == fold] = unseen(bags.features)[bags.folds == fold]
    return FittedHead(StoredHead(layer), bags, labels, logits, bool(by_fold))


def lead_of(label: int, logits: Floats) -> Floats:
    """A class's log-odds against its strongest rival."""
    return np.asarray(logits[:, label] - np.delete(logits, label, 1).max(1), np.float32)


def _suspicion(layer: Layer, background: int | None, features: Floats) -> Floats:
    logits = layer(features)
    return np.asarray(softmax(logits, 1).max(1)) if background is None else -lead_of(background, logits)


def _relabel(
    supervision: Supervision, bags: Bags, whitening: Whitening, rounds: int, last: Layer | None
) -> tuple[Integers, Floats]:
    """Each row's class or −1, and how far that is trusted."""
    labels, trust = bags.outlined.copy(), np.ones(len(bags.outlined), np.float32)
    logits = None if last is None else last(bags.features)
    for label in range(len(supervision.classes)):
        unknown = (bags.diagnosis == label) & (bags.outlined < 0)
        if label == supervision.background:
            labels[unknown] = label
        elif unknown.any():
            found = WitnessSearch(bags, label, whitening).run(
                rounds, None if logits is None else lead_of(label, logits)
            )
            labels[unknown & (found > 0)], trust[unknown] = label, found[unknown]
    return labels, trust


def _fit_layers(
    supervision: Supervision, bags: Bags, labels: Integers, trust: Floats, whitening: Whitening, folds: int
) -> list[Layer]:
    """One for all rows, then one without each fold. Classes weigh the same in the fit, and get their priors after."""
    classes, rows = len(supervision.classes), np.flatnonzero(labels >= 0)
    weights = trust * bags.stands_for / np.sqrt(bags.sizes[bags.bags])
    totals = np.bincount(labels[rows], weights[rows], classes)
    log_priors = np.log(np.maximum(totals / totals.max(), _RAREST))
    rows = rows[capped_sample(labels[rows], _MOST_FITTED)]
    inputs, layers = whitening.apply(bags.features[rows], _PENALTY), []
    for left_out in (-1, *range(folds)):
        kept = bags.folds[rows] != left_out
        truth, shares = labels[rows[kept]], weights[rows[kept]]
        balanced = shares / np.bincount(truth, shares)[truth] * max(len(truth), _LEAST_WEIGHT) / classes
        fitted = fit_logistic(inputs[kept], truth, balanced, np.zeros((len(truth), classes), np.float32), _VARIANCE)
        layers.append(whitening.on_features(Layer.of(fitted.weight, fitted.bias + log_priors), _PENALTY))
    return layers
