"""Comparing and listing the IDs and class names that people type."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import PureWindowsPath

from wsi_npc.errors import InputError
from wsi_npc.slides.naming import PICTURE_SUFFIXES, SLIDE_SUFFIXES

_FILE_SUFFIXES = SLIDE_SUFFIXES | PICTURE_SUFFIXES
# An exponent needs its sign, since 12E3 is more likely an ID than a number.
_NUMBER = re.compile(r"\d{1,40}([.,](?P<decimals>\d{0,40}))?(e\+(?P<exponent>\d{1,3}))?")
# Thousands, as in 1,234,567.00. A lone .000 is decimals.
_GROUPED = re.compile(r"(?!\d+\.000$)(?P<whole>[1-9]\d{0,2}(?P<mark>[,. '\u2019])\d{3}((?P=mark)\d{3})*)([.,]00?)?")
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = re.compile(rf"\d\d?-{_MONTH}(-\d\d)?|{_MONTH}-\d\d")
_NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "-", "–", "—", "?"})
_EXCEL_DIGITS = 15  # it replaces any further digits with zeros


def id_key(text: str) -> str:
    """The form in which IDs and class names are compared."""
    return unicodedata.normalize("NFC", text.strip()).casefold()


def patient_key(text: str) -> str:
    """The form in which patient IDs are compared. Spreadsheets and pandas turn 007 into 7, 7.0 or 7.000000e+00."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removeprefix("'")
    if grouped := _GROUPED.fullmatch(key):
        return re.sub(r"\D", "", grouped["whole"])
    if _NUMBER.fullmatch(key):
        plain = f"{Decimal(key.replace(',', '.')):f}"
        return plain.rstrip("0").rstrip(".") if "." in plain else plain
    return key


def is_spoilt(text: str) -> bool:
    """Whether a spreadsheet has made of an ID something that cannot be turned back: 1.23457E+11, or 12-Mar."""
    number = _NUMBER.fullmatch(id_key(text))
    if number and number["exponent"]:
        return len(number["decimals"] or "") < int(number["exponent"])
    return bool(_DATE.fullmatch(text.strip()))


def refuse_spoilt_patients(patient_ids: Iterable[str | None]) -> None:
    """Stop where IDs no longer tell who is who."""
    given = sorted({text for text in patient_ids if text})
    spoilt = [text for text in given if is_spoilt(text)]
    long_numbers = {key for key in map(patient_key, given) if key.isdecimal() and len(key) > _EXCEL_DIGITS + 1}
    for number in sorted(long_numbers):
        cut = number[:_EXCEL_DIGITS].ljust(len(number), "0")
        if cut != number and cut in long_numbers:
            spoilt.append(f"{cut} (for {number})")
    if spoilt:
        raise InputError(
            f"A spreadsheet has rounded these patient IDs or made dates of them: {listing(spoilt)}. "
            "Format the column as text, type them again, and give the table with --manifest."
        )


def spellings(names: Iterable[str | None], key: Callable[[str], str] = id_key) -> dict[str, str]:
    """One spelling for each key, whatever the order of `names`."""
    return {key(name): name for name in sorted({name for name in names if name}, reverse=True)}


def slide_id_from(text: str) -> str:
    """The slide ID in a file name or path. Any other text is an ID already, dots and slashes included."""
    path = PureWindowsPath(text)  # understands both kinds of slash
    return path.stem.strip() if path.suffix.lower() in _FILE_SUFFIXES else text


class SlideIndex:
    """Finds a slide by its ID, file name or path. `x.ome.tif` also answers to `x`, and `x` to `x.ome.tif`."""

    def __init__(self, slide_ids: Iterable[str]) -> None:
        self._exact = {id_key(slide_id): slide_id for slide_id in slide_ids}
        self._short = {key.removesuffix(".ome"): slide_id for key, slide_id in self._exact.items()}

    def find(self, name: str) -> str | None:
        key = id_key(slide_id_from(name))
        return self._exact.get(id_key(name)) or self._exact.get(key) or self._short.get(key.removesuffix(".ome"))


def is_blank(text: str) -> bool:
    """Whether a cell is empty, or holds what people and programs write for that."""
    return id_key(text) in _NO_VALUE


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names for a message, cut short when there are many."""
    texts = [str(name)[:160] for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
