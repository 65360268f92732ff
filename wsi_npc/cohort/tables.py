"""Named columns from a CSV, TSV or xlsx table, as text."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from wsi_npc.cohort.inputs import MAX_FILE_BYTES, check_size, decode, read_bytes
from wsi_npc.cohort.names import id_key, listing
from wsi_npc.errors import InputError
from wsi_npc.files import plain_text

HEADER_SEARCH_ROWS = 50
MAX_SHEET_CELLS = 5_000_000
_INVISIBLE = dict.fromkeys([0, 0x200B, 0x200E, 0x200F, 0xFEFF])
_TEXT_FORMULA = re.compile(r'="(.*)"')
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_TOTALS = re.compile(
    r"((grand |sub-?)?totals?|jumlah( besar| keseluruhan)?|合计|总计|总数|小计|合計|總計|共)"
    r"[\s:\uff1a=(n\d)]*(slides?|cases?|patients?|slaid|kes|例|张)?[\s:\uff1a=\d)]*"
)
_MOST_PROBLEMS = 30
_SPOILT = "\uffff"  # stands for a spreadsheet cell whose text is lost

Line = tuple[int, list[str]]
Headers = Mapping[str, Sequence[str]]


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


class Problem(NamedTuple):
    line: int
    text: str


@dataclass(frozen=True)
class Table:
    """`problems` are those of the lines that gave no row. Add your own, and call `refuse_problems`."""

    header: tuple[str, ...]
    positions: dict[str, int]
    rows: list[Row]
    problems: list[Problem]
    separator: str
    encoding: str


class _Header(NamedTuple):
    positions: dict[str, int]
    line: int
    cells: list[str]
    separator: str = ","


def read_table(path: Path, headers: Headers) -> Table:
    """Read the fields in `headers`, each under the first of its headers that the file has.

    The header row, the separator and the sheet are those that show the most fields. The caller checks
    `positions` for the fields that it cannot do without.
    """
    content, encoding = read_bytes(path), "utf_8"
    if content.startswith(b"PK\x03\x04"):
        header, lines = _best_sheet(path, content, headers)
    elif content.startswith(_OLD_WORKBOOK):
        raise InputError(f"{path} is in the old Excel format, or has a password. Save it as xlsx or 'CSV UTF-8'.")
    else:
        text, encoding = decode(path, content)
        if re.match(r"\s*<(\?xml|!doctype|html|table)", text, re.IGNORECASE):
            raise InputError(f"{path} is a web page or XML. Open it in Excel, and save it as xlsx or 'CSV UTF-8'.")
        header, lines = _best_separator(path, text, headers)
    found = list(_rows(header, lines)) if header.positions else []
    rows = [row for row in found if isinstance(row, Row)]
    problems = [*_repeated_columns(header), *(problem for problem in found if isinstance(problem, Problem))]
    return Table(tuple(map(_clean, header.cells)), header.positions, rows, problems, header.separator, encoding)


def refuse_problems(path: Path, problems: Iterable[Problem]) -> None:
    """Report all that is wrong with a table at once."""
    lines = [f"line {line}: {text}" for line, text in sorted(problems)]
    if len(lines) == 1:
        raise InputError(f"{path}, {lines[0]}")
    if lines:
        rest = [f"and {len(lines) - _MOST_PROBLEMS} more."] if len(lines) > _MOST_PROBLEMS else []
        raise InputError("\n  ".join([f"{path} has {len(lines)} problems:", *lines[:_MOST_PROBLEMS], *rest]))


def _repeated_columns(header: _Header) -> Iterator[Problem]:
    keys = [_header_key(cell) for cell in header.cells]
    for position in set(header.positions.values()):
        if keys.count(keys[position]) > 1:
            yield Problem(header.line, f"two columns are named '{header.cells[position]}'. Rename or delete one.")


def _rows(header: _Header, lines: Iterable[Line]) -> Iterator[Row | Problem]:
    width = len(header.cells)
    titles = {field: _clean(header.cells[position]) for field, position in header.positions.items()}
    for line, cells in lines:
        if line <= header.line or _is_totals(cells):
            continue
        padded = cells + [""] * (width - len(cells))
        values = {field: _clean(padded[position]) for field, position in header.positions.items()}
        if any(cell.strip() for cell in cells[width:]):
            yield Problem(line, "more cells than the header has. Put quotes around text that holds the separator.")
        elif _SPOILT in values.values():
            yield Problem(line, "a cell holds a date or an error. Format the column as text and type the value again.")
        elif any(values.values()) and values != titles:  # tables pasted together repeat their header
            yield Row(line, values)


def _is_totals(cells: list[str]) -> bool:
    first = next((cell for cell in cells if cell.strip()), "")
    return len(first) < 50 and bool(_TOTALS.fullmatch(id_key(first)))


def _clean(cell: str) -> str:
    text = cell.translate(_INVISIBLE).strip()
    formula = _TEXT_FORMULA.fullmatch(text)
    return formula[1] if formula else plain_text(text)


def _header_key(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold()) or text.strip()


class _Columns:
    """A row that may be the header."""

    def __init__(self, cells: list[str]) -> None:
        self._positions = {_header_key(cell): position for position, cell in enumerate(cells)}
        parts = (re.split(r"[()/\n\uff08\uff09]", cell) for cell in cells)
        self._parts = [{_header_key(part) for part in of_cell if part.strip()} for of_cell in parts]

    def find(self, keys: Sequence[str]) -> int | None:
        """The column with the first of these headers, or else with two of them, as in "Patient ID (MRN)"."""
        for key in keys:
            if key in self._positions:
                return self._positions[key]
        return next((n for n, parts in enumerate(self._parts) if len(parts) > 1 and parts.issubset(keys)), None)


def _find_header(lines: Iterable[Line], headers: Headers) -> _Header:
    found = [_Header({}, 0, [])]
    keys = {field: [_header_key(name) for name in names] for field, names in headers.items()}
    for line, cells in islice(lines, HEADER_SEARCH_ROWS):
        columns = _Columns(cells)
        positions = {field: columns.find(of_field) for field, of_field in keys.items()}
        found.append(_Header({field: n for field, n in positions.items() if n is not None}, line, cells))
    return max(found, key=_likelihood)


def _likelihood(header: _Header) -> tuple[int, int]:
    # With nothing recognised, the widest row is the one to show in the message.
    return len(header.positions), 0 if header.positions else sum(map(bool, header.cells))


def _best_separator(path: Path, text: str, headers: Headers) -> tuple[_Header, Iterable[Line]]:
    csv.field_size_limit(MAX_FILE_BYTES)  # one outline's WKT can exceed the default
    start = text[:65_536]
    found = {mark: _find_header(_csv_lines(path, start, mark, strict=False), headers) for mark in ",;\t|"}
    separator = max(found, key=lambda mark: (_likelihood(found[mark]), len(found[mark].cells)))
    return found[separator]._replace(separator=separator), _csv_lines(path, text, separator, strict=True)


def _csv_lines(path: Path, text: str, separator: str, strict: bool) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check the quotation marks there.") from error


def _best_sheet(path: Path, content: bytes, headers: Headers) -> tuple[_Header, Iterable[Line]]:
    sheets = _read_sheets(path, content)
    found = {name: _find_header(lines, headers) for name, lines in sheets.items()}
    if not found:
        raise InputError(f"{path} has no visible sheet. Unhide the one with the table.")
    best = max(found, key=lambda name: _likelihood(found[name]))
    rivals = [name for name in found if len(found[name].positions) == len(found[best].positions) > 0]
    if len(rivals) > 1:
        raise InputError(f"{path} has such a table on several sheets ({listing(rivals)}). Join them, or keep one.")
    return found[best], sheets[best]


def _read_sheets(path: Path, content: bytes) -> dict[str, list[Line]]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            workbook = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except InputError:
        raise
    except Exception as error:  # openpyxl has no error class for a damaged file
        raise InputError(f"{path} is not a readable workbook ({error}). Save it as xlsx or 'CSV UTF-8'.") from error
    return {sheet.title: _sheet_lines(path, sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}


def _sheet_lines(path: Path, sheet: Any) -> list[Line]:
    if sheet.max_row * sheet.max_column > MAX_SHEET_CELLS:
        raise InputError(f"{path}: sheet '{sheet.title}' spans more than {MAX_SHEET_CELLS:,} cells. Save it as CSV.")
    grid = [[_shown_text(cell) for cell in row] for row in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:  # one patient's cell is often merged down over their slides
        for row in grid[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]
    return list(enumerate(grid, start=1))


def _shown_text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if cell.is_date or cell.data_type == "e":
        return _SPOILT
    if cell.data_type == "n" and float(cell.value).is_integer():
        # A format such as 000 is how a spreadsheet shows leading zeros.
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(cell.value)).zfill(digits)
    return str(cell.value)
