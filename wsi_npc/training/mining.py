"""What a slide's diagnosis says about its unlabelled patches, once a model has scored them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wsi_npc.geometry import Floats, Integers
from wsi_npc.models.card import Calibration
from wsi_npc.models.decision import evidence_for, probabilities_of, votes_of
from wsi_npc.progress import task
from wsi_npc.store.patch_set import PatchSet

_HARDEST, _ORDINARY, _SUREST = 32, 16, 16


def healthy_labels(probabilities: Floats, positive: int, calibration: Calibration) -> tuple[Integers, Integers]:
    """Rows and classes: a healthy slide's most suspicious patches and a few others, each as its likeliest rival."""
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


@dataclass(frozen=True)
class DiagnosedPatches:
    """Unlabelled patches. Their `labels` are `positive` where the slide has that class somewhere, and otherwise −1."""

    patches: PatchSet
    positive: int

    def mine(self, logits_of: Callable[[Integers], Floats]) -> PatchSet:
        """Those that their slide's diagnosis and a model's scores can label."""
        patches, found, classes = self.patches, [], []
        with task("Mining diagnosed slides", len(patches)) as advance:
            for _, places, _ in patches.by_slide(np.arange(len(patches))):
                choose = diseased_labels if patches.labels[places[0]] == self.positive else healthy_labels
                rows, labels = choose(probabilities_of(logits_of(places), Calibration()), self.positive, Calibration())
                found.append(places[rows])
                classes.append(labels)
                advance(len(places))
        mined, rows = copy.copy(patches), np.concatenate(found)
        mined.slide_index, mined.patch_number = patches.slide_index[rows], patches.patch_number[rows]
        mined.labels = np.concatenate(classes)
        return mined
