"""What a split puts where."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import id_key, patient_key
from wsi_npc.cohort.splits.units import patch_counts, slide_labels
from wsi_npc.cohort.splits.values import CohortSlide, Split
from wsi_npc.geometry import Integers
from wsi_npc.settings import SUBSETS


@dataclass(frozen=True)
class SubsetCount:
    """`name` is a class, or "all", which includes unlabelled patches. `patients` counts known IDs only."""

    fold: int | None
    subset: str
    name: str
    patients: int
    slides: int
    patches: int


def summarise_split(split: Split, slides: Sequence[CohortSlide], classes: Sequence[str]) -> list[SubsetCount]:
    """Counts for each subset in use, by patch class or, when no patch is labelled, by slide label."""
    by_id = {id_key(slide.record.slide_id): slide for slide in slides}
    totals = np.sum([patch_counts(slide.patch_labels, len(classes)) for slide in slides], axis=0)
    present = {column: classes[column] for column in np.flatnonzero(totals).tolist()}
    labels = [] if present else slide_labels(slides)
    summary = []
    for fold in split.folds or (None,):
        selected = split.select(fold)
        for subset in SUBSETS:
            members = [_part(by_id[id_key(slide_id)], part) for slide_id, part in selected.members(subset).items()]
            if members:
                holders = [*_class_holders(members, present, len(classes)), *_label_holders(members, labels)]
                summary += [_count(fold, subset, name, held) for name, held in holders]
                summary.append(_count(fold, subset, "all", [(slide.record, slide.patches) for slide in members]))
    return summary


Holders = list[tuple[SlideRecord, int]]


def _part(slide: CohortSlide, patches: Integers | None) -> CohortSlide:
    if patches is None or slide.patch_labels is None:
        return slide
    return CohortSlide(slide.record, slide.patch_labels[patches])


def _class_holders(
    slides: Sequence[CohortSlide], present: Mapping[int, str], classes: int
) -> Iterator[tuple[str, Holders]]:
    counts = [(slide.record, patch_counts(slide.patch_labels, classes).tolist()) for slide in slides]
    for column, name in present.items():
        yield name, [(record, patches[column]) for record, patches in counts if patches[column]]


def _label_holders(slides: Sequence[CohortSlide], labels: Sequence[str]) -> Iterator[tuple[str, Holders]]:
    holders: dict[str, Holders] = {}
    for slide in slides:
        holders.setdefault(id_key(slide.record.label or ""), []).append((slide.record, slide.patches))
    return ((label, holders.get(id_key(label), [])) for label in labels)


def _count(fold: int | None, subset: str, name: str, holders: Holders) -> SubsetCount:
    patients = {patient_key(record.patient_id) for record, _ in holders if record.patient_id}
    return SubsetCount(fold, subset, name, len(patients), len(holders), sum(patches for _, patches in holders))
