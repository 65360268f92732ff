"""What a slide's diagnosis says about its unlabelled patches, once a model has scored them."""

import numpy as np

from wsi_npc.geometry import Floats, Integers
from wsi_npc.models.card import Calibration
from wsi_npc.models.decision import evidence_for, votes_of

_HARDEST, _ORDINARY, _SUREST = 32, 16, 16


def healthy_labels(probabilities: Floats, positive: int, calibration: Calibration) -> tuple[Integers, Integers]:
    """Rows and classes: the most suspicious patches of a healthy slide and a few others, each as its likeliest rival."""
    ranked = np.argsort(-evidence_for(positive, probabilities, calibration), kind="stable")
    rows = np.union1d(ranked[:_HARDEST], ranked[:: max(1, len(ranked) // _ORDINARY)])
    votes = votes_of(probabilities[rows], calibration).copy()
    votes[:, positive] = -1
    return rows, votes.argmax(1)


def diseased_labels(
    probabilities: Floats, positive: int, calibration: Calibration, at_least: int = 0
) -> tuple[Integers, Integers]:
    """Rows and classes: the few patches of a diseased slide that are surest to show it. The rest stay unlabelled."""
    evidence = evidence_for(positive, probabilities, calibration)
    count = min(max(int((evidence > 0.5).sum()), at_least), _SUREST, len(evidence) // 2)
    rows = np.sort(np.argsort(-evidence, kind="stable")[:count])
    return rows, np.full(count, positive, np.int64)
