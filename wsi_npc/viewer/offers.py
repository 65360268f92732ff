"""Which patches to label next, and which look like a given one."""

import numpy as np

from wsi_npc.geometry import Floats, Integers, Mask

_CANDIDATES, _MOST_COMPARED = 2000, 500


def directions(features: Floats, like: Floats) -> Floats:
    """Unit vectors, after standardising each feature by its spread in `like`."""
    spread = like.std(0)
    scaled = (features - like.mean(0)) / (spread + 0.1 * spread.mean() + 1e-12)
    return np.asarray(scaled / np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-12), np.float32)


def offered_row(features: Floats, probabilities: Floats, labelled: Mask, eligible: Mask) -> int | None:
    """A patch that the head is unsure of, and that is unlike those already labelled."""
    ranked = np.sort(probabilities)
    doubt = 1 - (ranked[:, -1] - ranked[:, -2])
    rows = np.flatnonzero(eligible & ~labelled)
    rows = rows[np.argsort(-doubt[rows], kind="stable")[:_CANDIDATES]]
    if not len(rows):
        return None
    candidates, known = directions(features[rows], features), directions(features[labelled][-_MOST_COMPARED:], features)
    novelty = 1 - (candidates @ known.T).max(1, initial=0)
    return int(rows[np.argmax(doubt[rows] * novelty)])


def most_alike(wanted: Floats, candidates: Floats, count: int) -> tuple[Integers, Floats]:
    """The rows of these directions that are nearest to one, and their cosines."""
    likeness = candidates @ wanted
    rows = np.argsort(-likeness)[:count]
    return rows, likeness[rows]
