"""Which slides must stay together, and what each one holds."""

import logging
from collections.abc import Sequence

import numpy as np

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import id_key, listing, spellings
from wsi_npc.cohort.splits.values import CohortSlide
from wsi_npc.errors import InputError
from wsi_npc.geometry import Integers

log = logging.getLogger(__name__)

MAX_SLIDE_LABELS = 200


def patient_units(records: Sequence[SlideRecord]) -> Integers:
    if unknown := [record.slide_id for record in records if not record.patient_id]:
        raise InputError(
            f"No patient ID is known for {len(unknown)} of {len(records)} slides ({listing(unknown)}). "
            "Give the IDs with --manifest, or use --by slide if every slide is from a different patient."
        )
    return _numbered([record.patient_id or "" for record in records])


def slide_units(records: Sequence[SlideRecord]) -> Integers:
    units = _numbered([f"patient {r.patient_id}" if r.patient_id else f"slide {r.slide_id}" for r in records])
    if units.max() + 1 < len(records):
        log.warning("Some patients have several slides. These are kept together, so that no patient is in two subsets.")
    return units


def site_units(records: Sequence[SlideRecord]) -> Integers:
    if unknown := [record.slide_id for record in records if not record.site]:
        raise InputError(f"No site is known for slides {listing(unknown)}. Give --manifest a table with a site column.")
    first_seen: dict[str, SlideRecord] = {}
    for record in records:
        first = first_seen.setdefault(id_key(record.patient_id), record) if record.patient_id else record
        if id_key(first.site or "") != id_key(record.site or ""):
            raise InputError(
                f"Patient {record.patient_id} has slides from {first.site} and from {record.site}, so a split by site "
                "would leak. If these are different people, give them different IDs; otherwise use --by patient."
            )
    return _numbered([record.site or "" for record in records])


def _numbered(names: Sequence[str]) -> Integers:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(id_key(name), len(numbers)) for name in names], dtype=np.int64)


def class_counts(slides: Sequence[CohortSlide], classes: Sequence[str]) -> tuple[list[str], Integers]:
    """What to balance, and how much of it each slide has: labelled patches, or failing those its own label."""
    patches = np.array([patch_counts(slide.patch_labels, len(classes)) for slide in slides], dtype=np.int64)
    columns = sorted(np.flatnonzero(patches.any(axis=0)).tolist(), key=lambda column: id_key(classes[column]))
    slide_labels = [None if counts.any() else slide.record.label for slide, counts in zip(slides, patches, strict=True)]
    labels = dict(sorted(spellings(slide_labels).items()))
    if len(labels) > MAX_SLIDE_LABELS:
        raise InputError(
            f"The slides have {len(labels)} different labels, and at most {MAX_SLIDE_LABELS} can be balanced. "
            "Choose a column of classes with --label-column."
        )
    keys = np.array([id_key(label or "") for label in slide_labels])
    names = [f"Class '{classes[column]}'" for column in columns] + [f"Label '{label}'" for label in labels.values()]
    return names, np.column_stack([patches[:, columns], *(keys == key for key in labels)])


def patch_counts(labels: Integers | None, classes: int) -> Integers:
    if labels is None:
        return np.zeros(classes, dtype=np.int64)
    return np.bincount(labels[labels >= 0], minlength=classes)
