"""Making a split, and making one larger."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import get_args

import numpy as np

from wsi_npc.cohort.names import id_key, listing, refuse_spoilt_patients
from wsi_npc.cohort.splits.balancing import FREE
from wsi_npc.cohort.splits.placing import Units, place_in_folds, place_in_subsets
from wsi_npc.cohort.splits.units import class_counts, linked_units, require_patients, site_units, warn_of_links
from wsi_npc.cohort.splits.values import CohortSlide, Fractions, Split, SplitRow
from wsi_npc.errors import InputError
from wsi_npc.geometry import Integers
from wsi_npc.settings import SUBSETS, SplitUnit

log = logging.getLogger(__name__)

DEFAULT_FRACTIONS: Fractions = (0.5, 0.25, 0.25)
_FOLD_FRACTIONS: Fractions = (0.8, 0.2, 0.0)  # of what a fold's test set leaves

_Item = tuple[CohortSlide, int | None]  # a slide, or one of its patches


def make_split(
    slides: Sequence[CohortSlide],
    classes: Sequence[str],
    *,
    by: SplitUnit = "patient",
    fractions: Fractions | None = None,
    folds: int | None = None,
    seed: int = 0,
    kept: Split | None = None,
) -> Split:
    """Split a cohort. The result depends on the seed, and not on the order of `slides` or `classes`.

    The rows of `kept`, which must have these slides' IDs, stay as they are, and the rest is balanced around them.
    """
    kept = kept or Split(())
    _check_request(slides, by, fractions, folds, seed)
    slides = sorted(slides, key=lambda slide: id_key(slide.record.slide_id))
    names, counts = class_counts(slides, classes)
    tested, linked = _units(slides, classes, counts, by)
    if by == "site" and folds is None and fractions is None:
        folds = max(2, len(np.unique(tested.index)))
    if folds is not None and folds > len(tested.index):
        raise InputError(f"Too few {tested.noun} for {folds} folds. Lower --folds.")
    items = _items(slides, by == "patch")
    numbers = [None] if folds is None else _fold_numbers(kept, folds)
    places = _kept_places(kept, items, numbers)
    rng = np.random.default_rng(seed)
    if folds is None:
        places[0] = place_in_subsets(tested, linked, places[0], fractions or DEFAULT_FRACTIONS, rng)
    else:
        places = place_in_folds(tested, linked, places, fractions or _FOLD_FRACTIONS, rng)
    subsets = dict(zip(numbers, places, strict=True))
    _warn_of_absent_classes(subsets, tested, names)
    rows = (
        SplitRow(slide.record.slide_id, slide.record.patient_id, SUBSETS[subset], fold, patch)
        for fold, in_fold in subsets.items()
        for (slide, patch), subset in zip(items, in_fold.tolist(), strict=True)
    )
    return Split(tuple(rows))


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


def _units(slides: Sequence[CohortSlide], classes: Sequence[str], counts: Integers, by: str) -> tuple[Units, Units]:
    """The units of test sets, and the smallest that stay together, which are those of a fold's validation set."""
    if by == "patch":
        patches = _patch_units(slides, classes)
        return patches, patches
    records = [slide.record for slide in slides]
    refuse_spoilt_patients(record.patient_id for record in records)
    if by == "patient":
        require_patients(records)
    warn_of_links(slides, by)
    linked = Units("independent slides" if by == "slide" else "patients", linked_units(slides), counts)
    if by == "site":
        return Units("sites", site_units(records, linked.index), counts), linked
    return linked, linked


def _patch_units(slides: Sequence[CohortSlide], classes: Sequence[str]) -> Units:
    per_slide = [slide.patch_labels for slide in slides if slide.patch_labels is not None]
    if len(per_slide) < len(slides):
        raise InputError("--by patch needs a store: a manifest lists no patches. Run `wsi-npc tile` first.")
    labels = np.concatenate(per_slide)
    by_name = sorted(np.unique(labels[labels >= 0]), key=lambda label: id_key(classes[label]))
    ranks = np.full(len(classes) + 1, -1)  # the extra entry is for −1
    ranks[by_name] = np.arange(len(by_name))
    return Units("patches", ranks[labels], None)


def _items(slides: Sequence[CohortSlide], by_patch: bool) -> list[_Item]:
    if by_patch:
        return [(slide, patch) for slide in slides for patch in range(slide.patches)]
    return [(slide, None) for slide in slides]


def _fold_numbers(kept: Split, folds: int) -> Sequence[int | None]:
    first_new = max(kept.folds, default=-1) + 1
    return [*kept.folds, *range(first_new, first_new + folds - len(kept.folds))]


def _kept_places(kept: Split, items: Sequence[_Item], folds: Sequence[int | None]) -> Integers:
    """The subset of each item in each fold, or FREE."""
    places = np.full((len(folds), len(items)), FREE, dtype=np.int64)
    columns = {(slide.record.slide_id, patch): column for column, (slide, patch) in enumerate(items)}
    for row in kept.rows:
        places[folds.index(row.fold), columns[row.slide_id, row.patch]] = SUBSETS.index(row.split)
    return places


def _warn_of_absent_classes(subsets: dict[int | None, Integers], units: Units, names: Sequence[str]) -> None:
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
