"""The split that imported patches came with."""

from collections.abc import Sequence
from dataclasses import replace

from wsi_npc.cohort.splits.units import linked_units
from wsi_npc.cohort.splits.values import CohortSlide, Split, SplitRow
from wsi_npc.errors import InputError
from wsi_npc.settings import SUBSETS


def _subsets(slide: CohortSlide) -> list[str]:
    if slide.folder_subsets is None:
        raise InputError(
            f"{slide.record.slide_id} was not imported from train, val and test folders. Choose another --by."
        )
    return [SUBSETS[subset] for subset in slide.folder_subsets.tolist()]


def folders_leak(slides: Sequence[CohortSlide]) -> bool:
    """Whether the folders part a slide, a patient or two copies of a slide."""
    units = linked_units(slides).tolist()
    places = {(unit, subset) for unit, slide in zip(units, slides, strict=True) for subset in _subsets(slide)}
    return len(places) > len(set(units))


def folder_split(slides: Sequence[CohortSlide], by_patch: bool) -> Split:
    rows = [
        SplitRow(slide.record.slide_id, slide.record.patient_id, subset, patch=patch)
        for slide in slides
        for patch, subset in enumerate(_subsets(slide))
    ]
    return Split(tuple(rows if by_patch else dict.fromkeys(replace(row, patch=None) for row in rows)))
