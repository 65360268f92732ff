"""Making a split."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from wsi_npc.cohort.names import id_key, listing
from wsi_npc.cohort.splits.balancing import Bins, assign, assign_patches
from wsi_npc.cohort.splits.units import class_counts, patient_units, site_units, slide_units
from wsi_npc.cohort.splits.values import CohortSlide, Split, SplitRow
from wsi_npc.errors import InputError
from wsi_npc.geometry import Integers
from wsi_npc.settings import SUBSETS, SplitUnit

log = logging.getLogger(__name__)

Fractions = tuple[float, float, float]

DEFAULT_FRACTIONS: Fractions = (0.5, 0.25, 0.25)
_FOLD_FRACTIONS: Fractions = (0.8, 0.2, 0.0)  # of what a fold's test set leaves
_NEEDS = np.array([10_000.0, 1.0, 100.0])  # a class is needed in train, then in test, then in val
_TEST = SUBSETS.index("test")


@dataclass(frozen=True)
class _Units:
    """What is shared out, and the unit of each slide. By patch, `counts` is None and `index` holds the labels."""

    noun: str
    index: Integers
    counts: Integers | None

    def place(self, among: Integers, bins: Bins, rng: np.random.Generator, advice: str) -> Integers:
        """The bin of each slide or patch in `among`."""
        units, inverse = np.unique(self.index[among], return_inverse=True)
        available = len(among) if self.counts is None else len(units)
        if available < len(bins.shares):
            raise InputError(f"Too few {self.noun}: {available} cannot fill {len(bins.shares)} {advice}")
        if self.counts is None:
            return assign_patches(self.index[among], bins, rng)
        counts = np.zeros((len(units), self.counts.shape[1]), dtype=np.int64)
        np.add.at(counts, inverse, self.counts[among])
        return assign(counts, bins, rng)[inverse]

    def subsets(self, among: Integers, fractions: Fractions, rng: np.random.Generator, advice: str) -> Integers:
        used = np.flatnonzero(fractions)
        shares = np.array(fractions, dtype=np.float64)[used]
        return used[self.place(among, Bins(shares / shares.sum(), _NEEDS[used]), rng, advice)]


def make_split(
    slides: Sequence[CohortSlide],
    classes: Sequence[str],
    *,
    by: SplitUnit = "patient",
    fractions: Fractions | None = None,
    folds: int | None = None,
    seed: int = 0,
) -> Split:
    """Split a cohort. The result depends on the seed, and not on the order of `slides` or `classes`."""
    _check_request(slides, by, fractions, folds, seed)
    slides = sorted(slides, key=lambda slide: id_key(slide.record.slide_id))
    names, counts = class_counts(slides, classes)
    tested, validated = _units(slides, classes, counts, by)
    if by == "site" and folds is None and fractions is None:
        folds = max(2, len(np.unique(tested.index)))
    rng = np.random.default_rng(seed)
    subsets: dict[int | None, Integers]
    if folds is None:
        advice = "subsets. Give a subset a share of 0 with --fractions, or use --folds."
        subsets = {None: tested.subsets(np.arange(len(tested.index)), fractions or DEFAULT_FRACTIONS, rng, advice)}
    else:
        subsets = _folds(tested, validated, folds, fractions or _FOLD_FRACTIONS, rng)
    _warn_of_absent_classes(subsets, tested, names)
    return Split(_rows(slides, subsets, by == "patch"))


def _check_request(
    slides: Sequence[CohortSlide], by: str, fractions: Fractions | None, folds: int | None, seed: int
) -> None:
    if by not in get_args(SplitUnit):
        raise InputError(f"Cannot split by '{by}'. Give --by one of {listing(get_args(SplitUnit))}.")
    if not slides:
        raise InputError("There are no slides to split. Give a store with slides, or --manifest.")
    if repeated := [key for key, n in Counter(id_key(slide.record.slide_id) for slide in slides).items() if n > 1]:
        raise InputError(f"Several slides have the ID {listing(repeated)}, apart from case. Rename them.")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}.")
    if folds is not None and folds < 2:
        raise InputError(f"--folds must be 2 or more, not {folds}.")
    if fractions is None:
        return
    if len(fractions) != len(SUBSETS) or not all(0 <= fraction <= 100 for fraction in fractions):
        raise InputError("--fractions takes three shares, for train, val and test, such as 0.7 0.1 0.2.")
    if folds is not None and fractions[0] == 0:
        raise InputError("With --folds, the first of --fractions (train) must be above 0.")
    if folds is None and not any(abs(sum(fractions) / whole - 1) < 0.015 for whole in (1, 100)):
        raise InputError(f"--fractions add up to {sum(fractions):g}. Make them add up to 1, such as 0.7 0.1 0.2.")


def _units(slides: Sequence[CohortSlide], classes: Sequence[str], counts: Integers, by: str) -> tuple[_Units, _Units]:
    """The units of test sets, and those of a fold's validation set."""
    records = [slide.record for slide in slides]
    if by == "site":
        return _Units("sites", site_units(records), counts), _Units("patients", patient_units(records), counts)
    if by == "patient":
        units = _Units("patients", patient_units(records), counts)
    elif by == "slide":
        units = _Units("independent slides", slide_units(records), counts)
    else:
        labels = [slide.patch_labels for slide in slides if slide.patch_labels is not None]
        if len(labels) < len(slides):
            raise InputError("--by patch needs a store: a manifest lists no patches. Run `wsi-npc tile` first.")
        log.warning("A split by patch puts one patient's tissue in training and in test, so its scores are too high.")
        present = np.unique(np.concatenate(labels))
        by_name = sorted(present[present >= 0], key=lambda label: id_key(classes[label]))
        ranks = np.full(len(classes) + 1, -1)  # the extra entry is for −1
        ranks[by_name] = np.arange(len(by_name))
        units = _Units("patches", ranks[np.concatenate(labels)], None)
    return units, units


def _folds(
    tested: _Units, validated: _Units, folds: int, fractions: Fractions, rng: np.random.Generator
) -> dict[int | None, Integers]:
    size = len(tested.index)
    if folds > size:
        raise InputError(f"Too few {tested.noun} for {folds} folds. Lower --folds.")
    advice = "folds. Lower --folds, or choose another --by."
    test_fold = tested.place(np.arange(size), Bins(np.full(folds, 1 / folds), np.ones(folds)), rng, advice)
    advice = "subsets beside a fold's test set. Use more --folds, or --fractions 1 0 0 for no validation set."
    subsets: dict[int | None, Integers] = {}
    for fold in range(folds):
        rest = np.flatnonzero(test_fold != fold)
        subsets[fold] = np.full(size, _TEST)
        subsets[fold][rest] = validated.subsets(rest, (fractions[0], fractions[1], 0), rng, advice)
    return subsets


def _warn_of_absent_classes(subsets: dict[int | None, Integers], units: _Units, names: Sequence[str]) -> None:
    for column, name in enumerate(names):
        carries = units.index == column if units.counts is None else units.counts[:, column] > 0
        gaps = [
            SUBSETS[subset] + ("" if fold is None else f" of fold {fold}")
            for fold, places in subsets.items()
            for subset in np.setdiff1d(places, places[carries])
        ]
        if gaps and carries.any():
            carriers = carries.sum() if units.counts is None else len(np.unique(units.index[carries]))
            log.warning(
                "%s is found in %d of the %s, and is absent from %s.", name, carriers, units.noun, listing(gaps)
            )


def _rows(slides: Sequence[CohortSlide], subsets: dict[int | None, Integers], by_patch: bool) -> tuple[SplitRow, ...]:
    items = [
        (slide.record, patch)
        for slide in slides
        for patch in (range(len(slide.patch_labels)) if by_patch and slide.patch_labels is not None else [None])
    ]
    return tuple(
        SplitRow(record.slide_id, record.patient_id, SUBSETS[subset], fold, patch)
        for fold, places in subsets.items()
        for (record, patch), subset in zip(items, places.tolist(), strict=True)
    )
