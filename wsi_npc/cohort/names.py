"""Comparing and listing the IDs and class names that people type."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import PureWindowsPath

from wsi_npc.slides.naming import SLIDE_SUFFIXES

_FILE_SUFFIXES = SLIDE_SUFFIXES | {".png", ".jpg", ".jpeg"}


def id_key(text: str) -> str:
    """The form in which IDs and class names are compared."""
    return unicodedata.normalize("NFC", text.strip()).casefold()


def patient_key(text: str) -> str:
    """The form in which patient IDs are compared. Spreadsheets and pandas turn 007 into 7 or 7.0."""
    key = " ".join(id_key(text).split())
    number = re.fullmatch(r"0*(\d+?)(?:[.,]0+)?", key)
    return number[1] if number else key


def spellings(names: Iterable[str | None]) -> dict[str, str]:
    """One spelling for each `id_key`, whatever the order of `names`."""
    return {id_key(name): name for name in sorted({name for name in names if name}, reverse=True)}


def slide_id_from(text: str) -> str:
    """The slide ID in a file name or path. Any other text is an ID already, dots and slashes included."""
    path = PureWindowsPath(text)  # understands both kinds of slash
    return path.stem.strip() if path.suffix.lower() in _FILE_SUFFIXES else text


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names for a message, cut short when there are many."""
    texts = [str(name)[:80] for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
