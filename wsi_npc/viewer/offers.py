"""Which patches to label next, and which look like a given one."""

import numpy as np

from wsi_npc.geometry import Floats, Integers, Mask

_MOST_COMPARED = 1000
_LABELS_FOR_DOUBT = 50
_REACH = 0.3  # in cosine distance


def directions(features: Floats, like: Floats) -> Floats:
    """Unit vectors, after standardising each feature by its spread in `like`."""
    spread = like.std(0)
    scaled = (features - like.mean(0)) / (spread + 0.1 * spread.mean() + 1e-12)
    return np.asarray(scaled / np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-12), np.float32)


def offered_row(features: Floats, probabilities: Floats, labelled: Mask, eligible: Mask) -> int | None:
    """The patch that stands for the most tissue which no label stands for yet.

    As labels add up, tissue counts more the less sure the head is of it. Doubt is a poor guide at first, because a
    model's worst mistakes on a new slide are confident ones.
    """
    count, rows = int(labelled.sum()), np.flatnonzero(eligible & ~labelled)
    if not len(rows):
        return None
    rows = np.random.default_rng(count).permutation(rows)[:_MOST_COMPARED]
    ranked = np.sort(probabilities[rows])
    doubt = (1 - ranked[:, -1] + ranked[:, -2]) ** min(2, count / _LABELS_FOR_DOUBT)
    candidates, known = directions(features[rows], features), directions(features[labelled][-_MOST_COMPARED:], features)
    covered = _nearness(candidates, known).max(1, initial=0)
    gains = np.maximum(_nearness(candidates, candidates) - covered, 0) @ doubt
    return int(rows[gains.argmax()])


def _nearness(ones: Floats, others: Floats) -> Floats:
    return np.exp((ones @ others.T - 1) / _REACH)


def most_alike(wanted: Floats, candidates: Floats, count: int) -> tuple[Integers, Floats]:
    """The rows of these directions that are nearest to one, and their cosines."""
    likeness = candidates @ wanted
    rows = np.argsort(-likeness)[:count]
    return rows, likeness[rows]
