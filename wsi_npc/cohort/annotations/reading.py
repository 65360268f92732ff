"""Recognising an annotation file by its content."""

import codecs
import gzip
import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from defusedxml import ElementTree
from shapely.errors import ShapelyError

from wsi_npc.cohort.annotations.aperio import read_aperio
from wsi_npc.cohort.annotations.asap import read_asap
from wsi_npc.cohort.annotations.frames import Drawing
from wsi_npc.cohort.annotations.geojson import read_geojson
from wsi_npc.cohort.inputs import MAX_FILE_BYTES, check_size, decode, read_bytes
from wsi_npc.errors import InputError

# What parsers and geometry raise on content of the wrong shape. RuntimeError covers nesting without end.
_BAD_CONTENT = (ValueError, TypeError, LookupError, OverflowError, RuntimeError, SyntaxError, ShapelyError)
_BAD_ARCHIVE = (OSError, EOFError, zlib.error, zipfile.BadZipFile)


@contextmanager
def blaming(place: Path | str) -> Iterator[None]:
    """Report malformed content as an error in the user's file."""
    try:
        yield
    except _BAD_CONTENT + _BAD_ARCHIVE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).strip()[:200]
        raise InputError(f"{place} cannot be read: {cause}. Correct it, or export the annotations again.") from error


def first_bytes(path: Path) -> bytes:
    with blaming(path), path.open("rb") as file:
        return _from_first_mark(file.read(65_536))


def _from_first_mark(content: bytes) -> bytes:
    return content.removeprefix(codecs.BOM_UTF8).lstrip()


def read_json(path: Path) -> Any:
    with blaming(path):
        return json.loads(decode(path, read_bytes(path)))


def read_drawings(path: Path) -> list[Drawing]:
    """Everything drawn in a GeoJSON, ASAP or Aperio file."""
    with blaming(path):
        content = _from_first_mark(_unpacked(path, read_bytes(path)))
        if not content:
            raise ValueError("it is empty")
        if content.startswith((b"{", b"[")) or not (content.startswith(b"<") or path.suffix.lower() == ".xml"):
            return list(read_geojson(json.loads(decode(path, content))))
        root = ElementTree.fromstring(content)
        match root.tag.rpartition("}")[2]:
            case "ASAP_Annotations":
                return list(read_asap(root))
            case "Annotations":
                return list(read_aperio(root))
        raise ValueError(f"its root <{root.tag}> is neither ASAP's nor Aperio's")


def _unpacked(path: Path, content: bytes) -> bytes:
    """QuPath can export as gzip or zip."""
    if content.startswith(b"\x1f\x8b"):
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
    elif content.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack it into the annotation folder.")
        content = archive.open(names[0]).read(MAX_FILE_BYTES + 1)
    check_size(path, len(content))
    return content
