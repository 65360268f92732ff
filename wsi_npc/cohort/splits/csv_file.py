"""A split as a file that people can read and edit."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from wsi_npc.cohort.inputs import read_bytes
from wsi_npc.cohort.manifest import HEADERS
from wsi_npc.cohort.names import id_key, listing
from wsi_npc.cohort.splits.values import Split, SplitRow
from wsi_npc.cohort.tables import Row, read_table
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
    newline = "\r\n" if b"\r" in content else "\n"
    text = io.StringIO()
    if not content.endswith((b"\n", b"\r")):
        text.write(newline)
    writer = csv.writer(text, delimiter=table.separator, lineterminator=newline)
    for row in rows:
        cells = [""] * len(table.header)
        for field, position in table.positions.items():
            value = getattr(row, field)
            cells[position] = "" if value is None else spreadsheet_text(str(value))
        writer.writerow(cells)
    write_atomically(path, content + text.getvalue().encode())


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
    if not table.rows:
        raise InputError(f"{path} lists no slides. Make it again with `wsi-npc split --overwrite`.")
    numbered = [column for column in ("fold", "patch") if any(row.cells.get(column) for row in table.rows)]
    return Split(tuple(dict.fromkeys(_split_row(path, row, numbered) for row in table.rows)))


def _split_row(path: Path, row: Row, numbered: list[str]) -> SplitRow:
    cells = row.cells
    if not cells["slide_id"]:
        raise InputError(f"{path}, line {row.line}: the slide ID is missing. Fill it in or delete the row.")
    subset = SUBSET_NAMES.get(id_key(cells["split"]))
    if subset is None:
        raise InputError(
            f"{path}, line {row.line}: '{cells['split']}' is not a subset. "
            "Write train, val or test, or delete the row to leave the slide out."
        )
    numbers = {}
    for column in numbered:
        number = float(cells[column].replace(",", ".")) if _NUMBER.fullmatch(cells[column]) else None
        if number is None or not number.is_integer():
            raise InputError(
                f"{path}, line {row.line}: the {column} is '{cells[column]}'. Write a whole number from 0."
            )
        numbers[column] = int(number)
    return SplitRow(
        cells["slide_id"], cells.get("patient_id") or None, subset, numbers.get("fold"), numbers.get("patch")
    )
