"""Reading a user's file within a size limit."""

import logging
import math
import re
from pathlib import Path
from typing import NamedTuple

from wsi_npc.errors import InputError

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 256 * 2**20
_USUAL_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252", "gb18030"]
_SUPERSETS = {"gb2312": "gb18030", "iso-8859-1": "cp1252"}  # what Windows writes under these names


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} holds more than the limit of {MAX_FILE_BYTES // 2**20} MB. Export only what is needed."
        )


def read_bytes(path: Path) -> bytes:
    try:
        check_size(path, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode(path: Path, content: bytes, declared: str | None = None) -> Decoded:
    """Text in the encoding that it declares, or in one that Windows programs save.

    A declared Unicode encoding is not taken on trust: editors change the bytes and keep the declaration.
    """
    from charset_normalizer import from_bytes

    candidates = _USUAL_ENCODINGS
    if declared and not declared.lower().startswith("utf"):
        candidates = [_SUPERSETS.get(declared.lower(), declared)]
    readings = from_bytes(content, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False)
    # Tables of IDs look like no language, so the library's ranking would now and then pass over good UTF-8.
    best = next((reading for reading in readings if reading.encoding == "utf_8"), readings.best())
    if best is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8 (in Excel: 'CSV UTF-8' or xlsx).")
    text = str(best).removeprefix("\ufeff")
    encoding = "utf_8" if best.encoding == "ascii" else best.encoding
    if encoding != "utf_8":
        word = re.search(r"\w{0,12}[^\x00-\x7f]\w{0,12}", text)
        doubt = f" If '{word[0]}' is not what it says, save it as UTF-8." if word else ""
        log.info("Read %s as %s.%s", path, encoding.upper().replace("_", "-"), doubt)
    return Decoded(text, encoding)
