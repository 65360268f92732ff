"""A split, and the slides that it is made from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import listing
from wsi_npc.errors import InputError
from wsi_npc.geometry import Integers
from wsi_npc.settings import SUBSETS


@dataclass(frozen=True)
class CohortSlide:
    """`patch_labels` index the cohort's classes (−1 is unlabelled), and are None without a store."""

    record: SlideRecord
    patch_labels: Integers | None = None


@dataclass(frozen=True, slots=True)
class SplitRow:
    slide_id: str
    patient_id: str | None
    split: str
    fold: int | None = None
    patch: int | None = None


@dataclass(frozen=True)
class Split:
    rows: tuple[SplitRow, ...]

    @cached_property
    def folds(self) -> tuple[int, ...]:
        return tuple(sorted({row.fold for row in self.rows if row.fold is not None}))

    @cached_property
    def by_patch(self) -> bool:
        return any(row.patch is not None for row in self.rows)

    def select(self, fold: int | None) -> "Split":
        """One fold. None will do when there is nothing to choose between."""
        if fold is None and len(self.folds) <= 1:
            return self
        if not self.folds:
            raise InputError("The split has no folds. Leave out --fold, or make a split with --folds.")
        if fold not in self.folds:
            wrong = "" if fold is None else f", and no fold {fold}"
            raise InputError(f"The split has folds {listing(self.folds, 20)}{wrong}. Choose one with --fold.")
        return Split(tuple(row for row in self.rows if row.fold == fold))

    def members(self, subset: str) -> dict[str, Integers | None]:
        """The sorted patch indices of each slide in a subset of one fold; None stands for the whole slide."""
        if subset not in SUBSETS:
            raise InputError(f"There is no subset '{subset}'. Choose from {listing(SUBSETS)}.")
        patches: dict[str, list[int | None]] = {}
        for row in self.select(None).rows:
            if row.split == subset:
                patches.setdefault(row.slide_id, []).append(row.patch)
        return {
            slide_id: None if None in indices else np.unique(np.array(indices, dtype=np.int64))
            for slide_id, indices in patches.items()
        }
