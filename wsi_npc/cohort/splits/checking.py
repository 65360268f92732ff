"""Refusing a split that leaks or does not fit the store."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import id_key, listing, slide_id_from
from wsi_npc.cohort.splits.values import Split
from wsi_npc.errors import InputError, LeakError
from wsi_npc.settings import SUBSETS

log = logging.getLogger(__name__)


def check_split(split: Split, records: Sequence[SlideRecord]) -> Split:
    """Check one fold against a store's slides, and return it with the store's slide and patient IDs."""
    split = split.select(None)
    stored = _match_slides({row.slide_id for row in split.rows}, records)
    if split.by_patch:
        _refuse_leaks((f"patch {row.patch} of {stored[row.slide_id].slide_id}", row.split) for row in split.rows)
    else:
        _refuse_leaks((f"slide {stored[row.slide_id].slide_id}", row.split) for row in split.rows)
        _refuse_leaks(_patient_places(split, stored))
    if omitted := {record.slide_id for record in records} - {record.slide_id for record in stored.values()}:
        log.warning("The split leaves out %d of the store's slides: %s.", len(omitted), listing(sorted(omitted)))
    rows = (
        replace(
            row, slide_id=stored[row.slide_id].slide_id, patient_id=stored[row.slide_id].patient_id or row.patient_id
        )
        for row in split.rows
    )
    return Split(tuple(dict.fromkeys(rows)))


def _match_slides(slide_ids: set[str], records: Sequence[SlideRecord]) -> dict[str, SlideRecord]:
    by_key = {id_key(record.slide_id): record for record in records}
    # A spreadsheet saves slide 007 as 7.
    by_number: dict[str, list[SlideRecord]] = {}
    for record in records:
        if record.slide_id.isdecimal():
            by_number.setdefault(record.slide_id.lstrip("0") or "0", []).append(record)
    matches = {}
    for slide_id in sorted(slide_ids):
        match = by_key.get(id_key(slide_id)) or by_key.get(id_key(slide_id_from(slide_id)))
        alike = by_number.get(slide_id, [])
        if match is None and len(alike) > 1:
            raise InputError(
                f"Slide {slide_id} of the split could be any of {listing(record.slide_id for record in alike)}. "
                "Restore its leading zeros."
            )
        if match or alike:
            matches[slide_id] = match or alike[0]
    if unknown := sorted(slide_ids - matches.keys()):
        raise InputError(
            f"The split names slides that are not in the store: {listing(unknown)}. "
            "Tile them, delete their rows, or make a new split with `wsi-npc split`."
        )
    return matches


def _patient_places(split: Split, stored: dict[str, SlideRecord]) -> Iterator[tuple[str, str]]:
    for row in split.rows:
        for patient_id in (stored[row.slide_id].patient_id, row.patient_id):
            if patient_id:
                yield f"patient {' '.join(patient_id.split())}", row.split


def _refuse_leaks(places: Iterable[tuple[str, str]]) -> None:
    first_seen: dict[str, tuple[str, str]] = {}
    leaks: dict[str, set[str]] = {}
    for name, subset in places:
        first_name, first_subset = first_seen.setdefault(id_key(name), (name, subset))
        if subset != first_subset:
            leaks.setdefault(first_name, {first_subset}).add(subset)
    if leaks:
        found = (f"{name} is in {' and '.join(sorted(subsets, key=SUBSETS.index))}" for name, subsets in leaks.items())
        raise LeakError(
            f"The split leaks: {listing(found)}. Keep each in one subset, or make a new split with `wsi-npc split`."
        )
