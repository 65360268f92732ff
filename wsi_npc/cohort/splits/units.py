"""Which slides must stay together, and what each one holds."""

import logging
from collections.abc import Hashable, Sequence

import numpy as np

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import id_key, listing, patient_key, spellings
from wsi_npc.cohort.splits.values import CohortSlide
from wsi_npc.errors import InputError
from wsi_npc.geometry import Integers

log = logging.getLogger(__name__)

MAX_SLIDE_LABELS = 200


def linked_units(slides: Sequence[CohortSlide]) -> Integers:
    """A number for each slide, shared by those that a patient or identical data link, directly or through others."""
    leaders = list(range(len(slides)))

    def leader_of(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    first_with: dict[tuple[str, str], int] = {}
    for index, slide in enumerate(slides):
        for kind, key in (("patient", patient_key(slide.record.patient_id or "")), ("data", slide.fingerprint)):
            if key:
                first = first_with.setdefault((kind, key), index)
                leaders[leader_of(index)] = leader_of(first)
    return _numbered([leader_of(index) for index in range(len(slides))])


def require_patients(records: Sequence[SlideRecord]) -> None:
    if unknown := [record.slide_id for record in records if not record.patient_id]:
        raise InputError(
            f"No patient ID is known for {len(unknown)} of {len(records)} slides ({listing(unknown)}). "
            "Give the IDs with --manifest, or use --by slide if every slide is from a different patient."
        )


def site_units(records: Sequence[SlideRecord], linked: Integers) -> Integers:
    if unknown := [record.slide_id for record in records if not record.site]:
        raise InputError(f"No site is known for slides {listing(unknown)}. Give --manifest a table with a site column.")
    first_seen: dict[int, SlideRecord] = {}
    for record, unit in zip(records, linked.tolist(), strict=True):
        first = first_seen.setdefault(unit, record)
        if id_key(first.site or "") != id_key(record.site or ""):
            raise InputError(
                f"Slides {first.slide_id} ({first.site}) and {record.slide_id} ({record.site}) share a patient or "
                "their data, so a split by site would leak. If these are different people, give them different IDs; "
                "otherwise use --by patient."
            )
    return _numbered([id_key(record.site or "") for record in records])


def _numbered(keys: Sequence[Hashable]) -> Integers:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def warn_of_links(slides: Sequence[CohortSlide], by: str) -> None:
    copies: dict[str | None, list[str]] = {}
    for slide in slides:
        copies.setdefault(slide.fingerprint, []).append(slide.record.slide_id)
    if same := [" = ".join(ids) for fingerprint, ids in copies.items() if fingerprint and len(ids) > 1]:
        log.warning("Some slides hold the same data, so they and their patients are kept together: %s.", listing(same))
    patients = [patient_key(slide.record.patient_id) for slide in slides if slide.record.patient_id]
    if by == "slide" and len(set(patients)) < len(patients):
        log.warning("Some patients have several slides. These are kept together, so that no patient is in two subsets.")


def class_counts(slides: Sequence[CohortSlide], classes: Sequence[str]) -> tuple[list[str], Integers]:
    """What to balance, and how much of it each slide has: patches of each class, and 1 for its own label."""
    patches = np.array([patch_counts(slide.patch_labels, len(classes)) for slide in slides], dtype=np.int64)
    columns = sorted(np.flatnonzero(patches.any(axis=0)).tolist(), key=lambda column: id_key(classes[column]))
    labels = slide_labels(slides)
    if len(labels) > MAX_SLIDE_LABELS and not columns:
        raise InputError(
            f"The slides have {len(labels)} different labels, and at most {MAX_SLIDE_LABELS} can be balanced. "
            "Choose a column of classes with --label-column."
        )
    if len(labels) > MAX_SLIDE_LABELS:
        log.warning("The slides have %d different labels, so only the outlined classes are balanced.", len(labels))
        labels = []
    keys = np.array([id_key(slide.record.label or "") for slide in slides])
    names = [f"Class '{classes[column]}'" for column in columns] + [f"Label '{label}'" for label in labels]
    return names, np.column_stack([patches[:, columns], *(keys == id_key(label) for label in labels)])


def slide_labels(slides: Sequence[CohortSlide]) -> list[str]:
    return sorted(spellings(slide.record.label for slide in slides).values(), key=id_key)


def patch_counts(labels: Integers | None, classes: int) -> Integers:
    if labels is None:
        return np.zeros(classes, dtype=np.int64)
    return np.bincount(labels[labels >= 0], minlength=classes)
