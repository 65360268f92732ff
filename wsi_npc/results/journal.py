"""reviews.sqlite: what people made. Rows are added and never deleted, and no run of `classify` opens it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from wsi_npc.errors import InputError

JOURNAL = "reviews.sqlite"

_VERSION = 1
_TABLES = (
    """CREATE TABLE reviews (
        id INTEGER PRIMARY KEY, slide_id TEXT NOT NULL, scan TEXT NOT NULL, reader TEXT NOT NULL, time TEXT NOT NULL,
        call TEXT, blinded_call TEXT, comment TEXT NOT NULL, verdicts TEXT NOT NULL,
        result TEXT NOT NULL, model TEXT NOT NULL, model_call TEXT, model_score REAL)""",
    """CREATE TABLE strokes (
        id INTEGER PRIMARY KEY, slide_id TEXT NOT NULL, scan TEXT NOT NULL, reader TEXT NOT NULL, time TEXT NOT NULL,
        class TEXT NOT NULL, outline TEXT NOT NULL, undone TEXT)""",
    "CREATE INDEX reviews_of_slide ON reviews (slide_id, scan, reader)",
    "CREATE INDEX strokes_of_slide ON strokes (slide_id, scan)",
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def query(folder: Path, statement: str, *values: object) -> list[sqlite3.Row]:
    """Reading makes no file, so a folder that is read-only can be viewed."""
    if not (folder / JOURNAL).exists():
        return []
    with _connected(folder) as journal:
        return journal.execute(statement, values).fetchall() if _version(journal, folder) else []


@contextmanager
def transaction(folder: Path) -> Iterator[sqlite3.Connection]:
    """Shuts out other writers from the start, and is on the disk when the block ends."""
    with _connected(folder) as journal:
        journal.execute("BEGIN IMMEDIATE")
        if not _version(journal, folder):
            for statement in (*_TABLES, f"PRAGMA user_version = {_VERSION}"):
                journal.execute(statement)
        yield journal
        journal.execute("COMMIT")


@contextmanager
def _connected(folder: Path) -> Iterator[sqlite3.Connection]:
    """With SQLite's default rollback journal, since its write-ahead log does not work on a network share."""
    try:
        with closing(sqlite3.connect(folder / JOURNAL, isolation_level=None)) as journal:
            journal.row_factory = sqlite3.Row
            yield journal
    except sqlite3.DatabaseError as error:
        fix = "Check that the disk has room, that you may write there, and that no other program holds the file."
        raise InputError(f"{folder / JOURNAL} cannot be used ({error}). {fix}") from error


def _version(journal: sqlite3.Connection, folder: Path) -> int:
    """0 for an empty file."""
    version, tables = journal.execute(
        "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    ).fetchone()
    if version > _VERSION:
        raise InputError(f"{folder / JOURNAL} was written by a newer wsi-npc. Upgrade wsi-npc to use it.")
    if tables and not version:
        raise InputError(f"{folder / JOURNAL} was not written by wsi-npc. Move or rename it.")
    return int(version)
