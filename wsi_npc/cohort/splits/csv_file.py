"""A split as a file that people can read and edit."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from wsi_npc.cohort.headers import HEADERS
from wsi_npc.cohort.inputs import read_bytes
from wsi_npc.cohort.names import id_key, is_blank, listing
from wsi_npc.cohort.splits.values import Split, SplitRow
from wsi_npc.cohort.tables import Problem, Row, read_table, refuse_problems
from wsi_npc.errors import InputError
from wsi_npc.files import csv_text, spreadsheet_text, write_atomically
from wsi_npc.settings import SUBSET_NAMES

_HEADERS = {
    "slide_id": HEADERS["slide"],
    "patient_id": HEADERS["patient"],
    "split": ("split", "subset", "set"),
    "fold": ("fold",),
    "patch": ("patch",),
}
_NUMBER = re.compile(r"\d{1,9}([.,]\d{1,2})?([eE]\+0\d)?")


def check_csv_path(path: Path) -> None:
    if path.suffix.lower() in (".xlsx", ".xls") or path.is_dir():
        raise InputError(f"A split is written as a CSV file, which {path} is not. Give --out a name ending in .csv.")


def write_split(split: Split, path: Path, overwrite: bool = False) -> None:
    check_csv_path(path)
    if path.exists():
        if _holds(path, split):
            return
        if not overwrite:
            raise InputError(f"{path} already holds a different split. Replace it with --overwrite, or change --out.")
    header = ["slide_id", "patient_id", "split"]
    if split.folds:
        header.append("fold")
    if split.by_patch:
        header.append("patch")
    write_atomically(path, csv_text(header, ([getattr(row, name) for name in header] for row in split.rows)))


def append_rows(rows: Sequence[SplitRow], path: Path) -> None:
    """Add rows in the file's own layout, leaving all that it holds as it is."""
    table, content = read_table(path, _HEADERS), read_bytes(path)
    held = content.decode(table.encoding)
    newline = "\r\n" if "\r" in held else "\n"
    text = io.StringIO()
    text.write(held if held.endswith(("\n", "\r")) else held + newline)
    writer = csv.writer(text, delimiter=table.separator, lineterminator=newline)
    for row in rows:
        cells = [""] * len(table.header)
        for field, position in table.positions.items():
            value = getattr(row, field)
            cells[position] = "" if value is None else spreadsheet_text(str(value))
        writer.writerow(cells)
    try:
        write_atomically(path, text.getvalue().encode(table.encoding))
    except UnicodeEncodeError as error:
        raise InputError(f"{path} is in an encoding that cannot hold the new IDs. Save it as 'CSV UTF-8'.") from error


def _holds(path: Path, split: Split) -> bool:
    try:
        return set(read_split(path).rows) == set(split.rows)
    except InputError:
        return False


def read_split(path: Path) -> Split:
    """Read a split as it stands; `check_split` looks for leaks."""
    if not path.exists():
        raise InputError(f"There is no split at {path}. Make one with `wsi-npc split`, or name one with --splits.")
    table = read_table(path, _HEADERS)
    for column in ("slide_id", "split"):
        if column not in table.positions:
            found = listing(filter(None, table.header), 20) or "none"
            raise InputError(f"{path} has no column '{column}'. Its columns are: {found}. Add or rename one.")
    if not table.rows and not table.problems:
        raise InputError(f"{path} lists no slides. Make it again with `wsi-npc split --overwrite`.")
    numbered = [column for column in ("fold", "patch") if any(row.cells.get(column) for row in table.rows)]
    problems = [Problem(row.line, fault) for row in table.rows for fault in _faults(row, numbered)]
    refuse_problems(path, table.problems + problems)
    return Split(tuple(dict.fromkeys(map(_split_row, table.rows))))


def _faults(row: Row, numbered: list[str]) -> Iterator[str]:
    if not row.cells["slide_id"]:
        yield "the slide ID is missing. Fill it in or delete the row."
    if id_key(row.cells["split"]) not in SUBSET_NAMES:
        yield f"'{row.cells['split']}' is not a subset. Write train, val or test, or delete the row to leave it out."
    for column in numbered:
        if _whole_number(row.cells[column]) is None:
            yield f"the {column} is '{row.cells[column]}'. Write a whole number from 0."


def _whole_number(text: str) -> int | None:
    number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
    return int(number) if number is not None and number.is_integer() else None


def _split_row(row: Row) -> SplitRow:
    cells = row.cells
    fold, patch = _whole_number(cells.get("fold", "")), _whole_number(cells.get("patch", ""))
    patient_id = None if is_blank(cells.get("patient_id", "")) else cells["patient_id"]
    return SplitRow(cells["slide_id"], patient_id, SUBSET_NAMES[id_key(cells["split"])], fold, patch)
