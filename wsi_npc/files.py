"""Writing a file whole or not at all, locks, hashes and CSV text."""

import csv
import hashlib
import io
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from wsi_npc.errors import InputError
from wsi_npc.progress import task

_ASCII_UNITS = str.maketrans("²µ×–−", "2ux--")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_flushed(path: Path, content: str | bytes) -> None:
    """A file that is renamed before it is flushed can be empty after a power cut."""
    with path.open("wb") as file:
        file.write(as_bytes(content))
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp")
    try:
        write_flushed(draft, content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def json_text(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: object) -> None:
    write_atomically(path, json_text(value))


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def plain_text(cell: str) -> str:
    """The inverse of `spreadsheet_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]], separator: str = ",") -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(map(spreadsheet_text, header))
    writer.writerows([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    # Excel reads a file in the local code page unless it starts with a byte-order mark. ASCII is the same in all.
    return text.getvalue() if text.getvalue().isascii() else "\ufeff" + text.getvalue()


def ascii_units(text: str) -> str:
    """Our own symbols in ASCII, so that they alone do not give a table a byte-order mark."""
    return text.translate(_ASCII_UNITS)


def workspace_of(target: Path) -> Path:
    """A hidden folder beside `target` for its locks, drafts and checkpoints."""
    target = target.resolve()
    return target.with_name(f".{target.name}.work")


@contextmanager
def locked(workspace: Path, name: str) -> Iterator[None]:
    """Wait for other runs that hold the same lock. The system frees the lock of a killed run."""
    from filelock import FileLock, Timeout

    workspace.mkdir(parents=True, exist_ok=True)
    lock = FileLock(workspace / f"{digest(name)}.lock")
    with task(f"Waiting for {name}", 0) as still_waiting:
        while not lock.is_locked:
            try:
                with suppress(Timeout):
                    lock.acquire(timeout=1)
            except (OSError, NotImplementedError) as error:
                raise InputError(
                    f"Cannot lock a file in {workspace} ({error}). Choose an --out on a local disk, or have the share "
                    "mounted with file locks."
                ) from error
            still_waiting(0)
    try:
        yield
    finally:
        lock.release()


def digest(*parts: object) -> str:
    """A short hash of bytes, and of plain text, numbers and lists of them. For settings, use `content_digest`."""
    hashed = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else repr(part).encode()
        hashed.update(len(data).to_bytes(8) + data)
    return hashed.hexdigest()[:24]


def file_digest(path: Path) -> str:
    """Equals `digest(path.read_bytes())`, without holding gigabytes in memory."""
    with path.open("rb") as file:
        length = path.stat().st_size.to_bytes(8)
        return hashlib.file_digest(file, lambda: hashlib.sha256(length)).hexdigest()[:24]


def content_digest(value: object) -> str:
    """A short hash of JSON-like content, whatever the order of its keys."""
    return digest(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())
