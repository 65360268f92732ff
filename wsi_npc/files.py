"""Writing files and folders so that a reader sees all of one or none of it."""

import csv
import hashlib
import io
import json
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from wsi_npc.errors import InputError
from wsi_npc.progress import task

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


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
    return text.getvalue()


@contextmanager
def published_folder(target: Path, workspace: Path) -> Iterator[Path]:
    """Yield an empty draft folder that replaces `target` when the block succeeds.

    `workspace` must be on the same file system, and the caller's alone: what a killed run left there is removed.
    """
    shutil.rmtree(workspace, ignore_errors=True)
    draft = workspace / "draft"
    draft.mkdir(parents=True)
    try:
        yield draft
        if target.exists():
            target.rename(workspace / "replaced")
        draft.rename(target)
    finally:
        shutil.rmtree(workspace, ignore_errors=True)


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
            with suppress(Timeout):
                lock.acquire(timeout=1)
            still_waiting(0)
    try:
        yield
    finally:
        lock.release()


def digest(*parts: object) -> str:
    """A short hash of bytes and of values that have a stable repr."""
    hashed = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else repr(part).encode()
        hashed.update(len(data).to_bytes(8) + data)
    return hashed.hexdigest()[:24]


def content_digest(value: object) -> str:
    """A short hash of JSON-like content, whatever the order of its keys."""
    return digest(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def refuse_foreign_folder(folder: Path, marker: str, kind: str, fix: str = "Choose another --out.") -> None:
    """Never replace or mix into a folder that holds something else."""
    if folder.exists() and not (folder / marker).is_file() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder} exists and is not {kind}. {fix}")
