"""The table that says whose slide each one is."""

import logging
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from wsi_npc.cohort.names import (
    id_key,
    is_spoilt,
    listing,
    patient_key,
    refuse_spoilt_patients,
    slide_id_from,
    spellings,
)
from wsi_npc.cohort.tables import Row, Table, read_table
from wsi_npc.errors import InputError

log = logging.getLogger(__name__)

# In order of preference: one patient can have several cases, so `patient` comes before `case`.
HEADERS = {
    "slide": ("slide_id", "slide", "slide_name", "filename", "file", "slide_path", "path", "image_id", "image", "wsi"),
    "patient": ("patient_id", "patient", "subject_id", "subject", "case_id", "case"),
    "label": ("label", "diagnosis", "slide_label", "class", "subtype"),
    "site": ("site", "site_id", "hospital", "centre", "center", "institution"),
    "mpp": ("mpp", "slide_mpp", "µm/px", "um/px", "microns_per_pixel", "mpp (µm/px)", "mpp (um/px)"),
}
_NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "-", "–", "—", "?"})
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # ASCII as East Asian keyboards type it
_MPP = re.compile(r"(\d*[.,]?\d+(?:e[+-]?\d+)?) ?(?:[μu]m(?:/px|/pixel)?)?")


@dataclass(frozen=True)
class SlideRecord:
    slide_id: str
    patient_id: str | None = None
    label: str | None = None
    site: str | None = None
    mpp: float | None = None


@dataclass(frozen=True)
class Manifest:
    records: tuple[SlideRecord, ...]

    @cached_property
    def _by_slide(self) -> dict[str, SlideRecord]:
        return {id_key(record.slide_id): record for record in self.records}

    def find(self, slide_id: str) -> SlideRecord | None:
        return self._by_slide.get(id_key(slide_id))


def read_manifest(path: Path, columns: Mapping[str, str] | None = None) -> Manifest:
    """Read a manifest, sorted by slide ID. `columns` gives the file's own header for any field in `HEADERS`."""
    named = {field: (header,) for field, header in (columns or {}).items() if header}
    if unknown := named.keys() - HEADERS.keys():
        raise InputError(f"A manifest has no field {listing(sorted(unknown))}. Its fields are {listing(HEADERS)}.")
    table = read_table(path, {**HEADERS, **named})
    _check_columns(path, table, named)
    seen: dict[str, tuple[int, SlideRecord]] = {}
    for row in table.rows:
        record = _record(f"{path}, line {row.line}", row)
        line, earlier = seen.setdefault(id_key(record.slide_id), (row.line, record))
        _check_agreement(f"{path}, lines {line} and {row.line}", earlier, record)
    if not seen:
        raise InputError(f"{path} lists no slides. Add a row for each slide below the header.")
    records = [record for _, (_, record) in sorted(seen.items())]
    refuse_spoilt_patients(record.patient_id for record in records)
    _warn_of_respelt_patients(path, records)
    return Manifest(_spelt_alike(records))


def _check_columns(path: Path, table: Table, named: Mapping[str, tuple[str]]) -> None:
    found = f"Its columns are: {listing(filter(None, table.header), 20) or 'none'}."
    for field in ("slide", *named):
        if field not in table.positions:
            header = named.get(field, HEADERS[field])[0]
            raise InputError(f"{path} has no column '{header}'. {found} Name the right one with --{field}-column.")
    # A manifest may leave patients out, but an unrecognised column could be them.
    unrecognised = any(cell and index not in table.positions.values() for index, cell in enumerate(table.header))
    if "patient" not in table.positions and unrecognised:
        raise InputError(
            f"{path} has no column 'patient_id'. {found} Name the right one with --patient-column "
            "(the slide column, if every slide is from a different patient)."
        )


def _record(place: str, row: Row) -> SlideRecord:
    values = {field: _tidied(text) for field, text in row.cells.items() if id_key(text) not in _NO_VALUE}
    if "slide" not in values:
        raise InputError(f"{place}: the slide ID is missing. Fill it in or delete the row.")
    slide_id = slide_id_from(row.cells["slide"])
    if "patient" in row.cells and "patient" not in values:
        raise InputError(f"{place}: slide {slide_id} has no patient. Fill in the patient ID or delete the row.")
    for text in (slide_id, values.get("patient", "")):
        if is_spoilt(text):
            raise InputError(
                f"{place}: a spreadsheet rounded or changed an ID to {text}. Format the column as text and retype it."
            )
    mpp = _mpp(place, values["mpp"]) if "mpp" in values else None
    return SlideRecord(slide_id, values.get("patient"), values.get("label"), values.get("site"), mpp)


def _tidied(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split())).translate(_FULL_WIDTH)


def _mpp(place: str, text: str) -> float:
    number = _MPP.fullmatch(id_key(text)) if len(text) < 50 else None
    mpp = float(number[1].replace(",", ".")) if number else 0.0
    if not 0 < mpp < 100:
        raise InputError(f"{place}: '{text}' is not a resolution. Give µm per pixel, such as 0.25, or leave it empty.")
    return mpp


def _check_agreement(place: str, first: SlideRecord, second: SlideRecord) -> None:
    for what, key, one, other in (
        ("patients", patient_key, first.patient_id, second.patient_id),
        ("labels", id_key, first.label, second.label),
        ("sites", id_key, first.site, second.site),
        ("resolutions", id_key, first.mpp, second.mpp),
    ):
        if key(str(one)) != key(str(other)):
            raise InputError(
                f"{place}: slide {first.slide_id} has two {what}, '{one or ''}' and '{other or ''}'. Keep one row."
            )


def _spelt_alike(records: list[SlideRecord]) -> tuple[SlideRecord, ...]:
    patients = spellings((record.patient_id for record in records), patient_key)
    labels = spellings(record.label for record in records)
    sites = spellings(record.site for record in records)
    return tuple(
        replace(
            record,
            patient_id=patients.get(patient_key(record.patient_id or "")),
            label=labels.get(id_key(record.label or "")),
            site=sites.get(id_key(record.site or "")),
        )
        for record in records
    )


def _warn_of_respelt_patients(path: Path, records: list[SlideRecord]) -> None:
    by_patient: dict[str, set[str]] = {}
    for record in records:
        if record.patient_id:
            by_patient.setdefault(patient_key(record.patient_id), set()).add(id_key(record.patient_id))
    if alike := [" and ".join(sorted(ids)) for ids in by_patient.values() if len(ids) > 1]:
        log.warning("%s: %s count as one patient. If they are two, give them different IDs.", path, listing(alike))
