"""Giving slides, or patches, their subsets, around those that have one already."""

from dataclasses import dataclass

import numpy as np

from wsi_npc.cohort.splits.balancing import FREE, Bins, assign, assign_patches
from wsi_npc.cohort.splits.values import Fractions
from wsi_npc.errors import InputError
from wsi_npc.geometry import Integers
from wsi_npc.settings import SUBSETS

TEST = SUBSETS.index("test")
_NEEDS = np.array([10_000.0, 1.0, 100.0])  # a class is needed in train, then in test, then in val


@dataclass(frozen=True)
class Units:
    """What is shared out, and the unit of each slide. By patch, `counts` is None and `index` holds the labels."""

    noun: str
    index: Integers
    counts: Integers | None

    def followed(self, places: Integers) -> Integers:
        """Free slides take the commonest place of their unit, if it has one."""
        settled = places != FREE
        if self.counts is None or not settled.any():
            return places
        votes = np.zeros((self.index.max() + 1, places.max() + 1), dtype=np.int64)
        np.add.at(votes, (self.index[settled], places[settled]), 1)
        of_unit = np.where(votes.any(axis=1), votes.argmax(axis=1), FREE)
        return np.where(settled, places, of_unit[self.index])

    def share_out(
        self, places: Integers, targets: Integers, bins: Bins, rng: np.random.Generator, advice: str
    ) -> Integers:
        """Give everything that is free one of `targets`, which `bins` describe. Other places count for nothing."""
        places = self.followed(places).copy()
        among = np.flatnonzero((places == FREE) | np.isin(places, targets))
        free = among[places[among] == FREE]
        units, inverse = np.unique(self.index[among], return_inverse=True)
        available = len(among) if self.counts is None else len(units)
        if len(free) == len(among) and available < len(targets):
            raise InputError(f"Too few {self.noun}: {available} cannot fill {len(targets)} {advice}")
        if self.counts is None:
            places[free] = targets[assign_patches(self.index[free], bins, rng)]
            return places
        counts = np.zeros((len(units), self.counts.shape[1]), dtype=np.int64)
        np.add.at(counts, inverse, self.counts[among])
        settled = np.empty(len(units), dtype=np.int64)
        settled[inverse] = np.where(places[among] == FREE, FREE, np.searchsorted(targets, places[among]))
        unit_places = targets[assign(counts, settled, bins, rng)]
        places[free] = unit_places[np.searchsorted(units, self.index[free])]
        return places

    def subsets(self, places: Integers, fractions: Fractions, rng: np.random.Generator, advice: str) -> Integers:
        used = np.flatnonzero(fractions)
        shares = np.array(fractions, dtype=np.float64)[used]
        return self.share_out(places, used, Bins(shares / shares.sum(), _NEEDS[used]), rng, advice)


def place_in_subsets(
    tested: Units, linked: Units, places: Integers, fractions: Fractions, rng: np.random.Generator
) -> Integers:
    advice = "subsets. Give a subset a share of 0 with --fractions, or use --folds."
    return tested.subsets(linked.followed(places), fractions, rng, advice)


def place_in_folds(
    tested: Units, linked: Units, places: Integers, fractions: Fractions, rng: np.random.Generator
) -> Integers:
    """`places` and the result have a row for each fold. `fractions` share out what a fold's test set leaves."""
    folds = len(places)
    places = np.array([linked.followed(row) for row in places])
    # An edited split may never test a slide. Its fold is then one past the last.
    test_fold = np.where((places == TEST).any(axis=0), (places == TEST).argmax(axis=0), folds)
    test_fold[(places == FREE).all(axis=0)] = FREE
    bins = Bins(np.full(folds, 1 / folds), np.ones(folds))
    test_fold = tested.share_out(
        test_fold, np.arange(folds), bins, rng, "folds. Lower --folds, or choose another --by."
    )
    advice = "subsets beside a fold's test set. Use more --folds, or --fractions 1 0 0 for no validation set."
    for fold, row in enumerate(places):
        row[(test_fold == fold) & (row == FREE)] = TEST
        places[fold] = linked.subsets(row, (fractions[0], fractions[1], 0), rng, advice)
    return places
