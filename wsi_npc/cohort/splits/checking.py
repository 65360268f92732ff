"""Refusing a split that leaks or does not fit the store."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import SlideIndex, is_spoilt, listing, patient_key, refuse_spoilt_patients
from wsi_npc.cohort.splits.values import Split, SplitRow
from wsi_npc.errors import InputError, LeakError
from wsi_npc.settings import SUBSETS

log = logging.getLogger(__name__)

_Pairs = list[tuple[SplitRow, SlideRecord]]


class _Place(NamedTuple):
    """Where the thing with this key was put. `name` is for the message."""

    key: str
    name: str
    subset: str


def check_split(
    split: Split, records: Sequence[SlideRecord], *, fingerprints: Mapping[str, str] = MappingProxyType({})
) -> Split:
    """Check one fold against a store's slides, and return it with the store's slide and patient IDs.

    `fingerprints` has those of the store's slide IDs. Slides that share one must share a subset.
    """
    checked = check_folds(split.select(None), records, fingerprints)
    if omitted := {record.slide_id for record in records} - {row.slide_id for row in checked.rows}:
        log.warning("The split leaves out %d of the store's slides: %s.", len(omitted), listing(sorted(omitted)))
    return checked


def check_folds(split: Split, records: Sequence[SlideRecord], fingerprints: Mapping[str, str]) -> Split:
    """As `check_split`, for every fold at once and with no word of the slides that are left out."""
    stored = _match_slides({row.slide_id for row in split.rows}, records)
    for fold in split.folds or [None]:
        pairs = [(row, stored[row.slide_id]) for row in split.select(fold).rows]
        if split.by_patch:
            _refuse_leaks(_patch_places(pairs))
        else:
            _refuse_leaks(_Place(record.slide_id, f"slide {record.slide_id}", row.split) for row, record in pairs)
            _refuse_leaks(_patient_places(pairs))
            _refuse_leaks(_data_places(pairs, fingerprints))
    return Split(tuple(dict.fromkeys(_with_stored_ids(row, stored[row.slide_id]) for row in split.rows)))


def _with_stored_ids(row: SplitRow, record: SlideRecord) -> SplitRow:
    return replace(row, slide_id=record.slide_id, patient_id=record.patient_id or row.patient_id)


def _match_slides(slide_ids: set[str], records: Sequence[SlideRecord]) -> dict[str, SlideRecord]:
    index = SlideIndex(record.slide_id for record in records)
    by_id: dict[str | None, SlideRecord] = {record.slide_id: record for record in records}
    # A spreadsheet respells slide IDs as it does patients' IDs.
    by_number: dict[str, list[SlideRecord]] = {}
    for record in records:
        by_number.setdefault(patient_key(record.slide_id), []).append(record)
    matches = {}
    for slide_id in sorted(slide_ids):
        match = by_id.get(index.find(slide_id))
        alike = [] if is_spoilt(slide_id) else by_number.get(patient_key(slide_id), [])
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
            "Tile them, delete their rows, or make a new split with `wsi-npc split --overwrite`."
        )
    return matches


def _patch_places(pairs: _Pairs) -> Iterator[_Place]:
    for row, record in pairs:
        name = f"patch {row.patch} of {record.slide_id}"
        yield _Place(name, name, row.split)


def _patient_places(pairs: _Pairs) -> Iterator[_Place]:
    refuse_spoilt_patients(record.patient_id or row.patient_id for row, record in pairs)
    for row, record in pairs:
        for patient_id in (record.patient_id, row.patient_id):
            if patient_id and not is_spoilt(patient_id):  # the store's ID stands in for one that Excel rounded
                yield _Place(patient_key(patient_id), f"patient {' '.join(patient_id.split())}", row.split)


def _data_places(pairs: _Pairs, fingerprints: Mapping[str, str]) -> Iterator[_Place]:
    copies: dict[str, list[str]] = {}
    for slide_id, fingerprint in sorted(fingerprints.items()):
        copies.setdefault(fingerprint, []).append(slide_id)
    for row, record in pairs:
        if fingerprint := fingerprints.get(record.slide_id, ""):
            yield _Place(fingerprint, f"one slide under several names ({listing(copies[fingerprint], 3)})", row.split)


def _refuse_leaks(places: Iterable[_Place]) -> None:
    first_seen: dict[str, _Place] = {}
    leaks: dict[str, set[str]] = {}
    for place in places:
        first = first_seen.setdefault(place.key, place)
        if place.subset != first.subset:
            leaks.setdefault(first.name, {first.subset}).add(place.subset)
    if leaks:
        found = (f"{name} is in {' and '.join(sorted(subsets, key=SUBSETS.index))}" for name, subsets in leaks.items())
        raise LeakError(
            f"The split leaks: {listing(found)}. "
            "Keep each in one subset, or make a new split with `wsi-npc split --overwrite`."
        )
