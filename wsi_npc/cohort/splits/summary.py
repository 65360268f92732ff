"""What a split puts where."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import id_key, spellings
from wsi_npc.cohort.splits.units import patch_counts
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
    labelled = any(patch_counts(slide.patch_labels, len(classes)).any() for slide in slides)
    names = classes if labelled else sorted(spellings(slide.record.label for slide in slides).values(), key=id_key)
    summary = []
    for fold in split.folds or (None,):
        selected = split.select(fold)
        for subset in SUBSETS:
            members = [_part(by_id[id_key(slide_id)], part) for slide_id, part in selected.members(subset).items()]
            if members:
                holders = _class_holders(members, names) if labelled else _label_holders(members, names)
                summary += [_count(fold, subset, name, held) for name, held in zip(names, holders, strict=True)]
                summary.append(_count(fold, subset, "all", [(slide.record, _size(slide)) for slide in members]))
    return summary


Holders = list[tuple[SlideRecord, int]]


def _part(slide: CohortSlide, patches: Integers | None) -> CohortSlide:
    if patches is None or slide.patch_labels is None:
        return slide
    return CohortSlide(slide.record, slide.patch_labels[patches])


def _size(slide: CohortSlide) -> int:
    return 0 if slide.patch_labels is None else len(slide.patch_labels)


def _class_holders(slides: Sequence[CohortSlide], classes: Sequence[str]) -> Iterator[Holders]:
    counts = [(slide.record, patch_counts(slide.patch_labels, len(classes)).tolist()) for slide in slides]
    for column in range(len(classes)):
        yield [(record, patches[column]) for record, patches in counts if patches[column]]


def _label_holders(slides: Sequence[CohortSlide], labels: Sequence[str]) -> Iterator[Holders]:
    holders: dict[str, Holders] = {}
    for slide in slides:
        holders.setdefault(id_key(slide.record.label or ""), []).append((slide.record, _size(slide)))
    return (holders.get(id_key(label), []) for label in labels)


def _count(fold: int | None, subset: str, name: str, holders: Holders) -> SubsetCount:
    patients = {id_key(record.patient_id) for record, _ in holders if record.patient_id}
    return SubsetCount(fold, subset, name, len(patients), len(holders), sum(patches for _, patches in holders))
