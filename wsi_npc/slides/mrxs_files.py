"""An MRXS slide's folder, Slidedat.ini and index. Nothing in them is trusted."""

import re
import struct
import zlib
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from wsi_npc.errors import SlideError
from wsi_npc.geometry import Integers
from wsi_npc.slides.discovery import entry_in_any_case
from wsi_npc.slides.planes import finite_number

LARGEST_INI, LARGEST_INDEX = 1 << 20, 512 << 20
_INDEX_VERSION = b"01.02"
_DECIMAL_COMMA = re.compile(rb"(?m)^((?:OVERLAP|MICROMETER_PER_PIXEL)_[XY]\s*=\s*-?\d*),")


class DoubtfulMrxsError(SlideError):
    """The direct path cannot make sense of the slide, but it is safe to let OpenSlide try."""


def damaged(problem: str) -> SlideError:
    return SlideError(f"The MRXS slide is damaged: {problem}. Copy or export it again.")


def data_folder(path: Path) -> Path:
    """The folder beside the file or, for a symbolic link, beside its target."""
    for file in (path, path.resolve()):
        folder = entry_in_any_case(file.parent, file.stem)
        if folder is not None and folder.is_dir():
            return folder
    raise SlideError(
        f"{path.name} is only a preview, and its data folder {path.with_suffix('')} is missing. "
        "Copy the folder with the file, and keep their names the same."
    )


def stand_in(folder: Path, scratch: Path, levels: int) -> Path:
    """Link a slide into `scratch` in a form that OpenSlide opens.

    It needs a lower-case extension, the folder right beside the file, decimal points, and all of the coarsest level.
    """
    (scratch / "slide").mkdir()
    ini_path = _ini_path(folder)
    for file in folder.iterdir():
        if file.name.lower() != ini_path.name.lower():
            link = scratch / "slide" / file.name
            link.symlink_to(file.resolve())
            link.lstat()  # Wine reports success and makes none
    ini = _DECIMAL_COMMA.sub(rb"\1.", ini_path.read_bytes())
    ini = re.sub(rb"(?m)^HIER_0_COUNT\s*=.*$", b"HIER_0_COUNT = %d" % levels, ini)
    (scratch / "slide" / "Slidedat.ini").write_bytes(ini)
    (scratch / "slide.mrxs").touch()
    return scratch / "slide.mrxs"


def _ini_path(folder: Path) -> Path:
    return entry_in_any_case(folder, "Slidedat.ini") or folder / "Slidedat.ini"


def _read_file(path: Path, largest: int) -> bytes:
    if not path.is_file():
        raise damaged(f"{path} is missing")
    if path.stat().st_size > largest:
        raise damaged(f"{path.name} is larger than the limit of {largest >> 20} MB")
    return path.read_bytes()


class Ini:
    """configparser will not do: real files have lines with no key, and repeat keys."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._values: dict[tuple[str, str], str] = {}
        section = ""
        path = _ini_path(folder)
        content = _read_file(path, LARGEST_INI)
        self.suits_openslide = path.name == "Slidedat.ini" and not _DECIMAL_COMMA.search(content)
        for line in content.decode("utf-8-sig", "replace").split("\n"):
            key, equals, value = (part.strip() for part in line.partition("="))
            if key.startswith("[") and key.endswith("]"):
                section = key[1:-1]
            elif equals:
                self._values[section, key] = value
                names_index = section == "HIERARCHICAL" and key == "INDEXFILE"
                names_data_file = section == "DATAFILE" and key.startswith("FILE_")
                if names_index or names_data_file:
                    _refuse_escape(value)

    def text(self, section: str, key: str, default: str | None = None) -> str:
        value = self._values.get((section, key), default)
        if value is None:
            raise damaged(f"Slidedat.ini has no {key} in [{section[:60]}]")
        return value

    def number(self, section: str, key: str, low: float, high: float, default: str | None = None) -> float:
        text = self.text(section, key, default)
        value = finite_number(text)
        if value is not None and low <= value <= high:
            return value
        raise damaged(f"{key} in Slidedat.ini is {text[:30]!r}, not a number from {low:g} to {high:g}")

    def count(self, section: str, key: str, low: int, high: int, default: str | None = None) -> int:
        return int(self.number(section, key, low, high, default))


def _refuse_escape(name: str) -> None:
    if PureWindowsPath(name).name != name or name == ".." or not name.isprintable() or len(name) > 80:
        raise damaged(f"Slidedat.ini names {name[:80]!r}, which is not a file inside the slide's folder")


class Images(NamedTuple):
    """A zoom level's stored images. `number` counts along the rows of the scanner's grid."""

    number: Integers
    offset: Integers
    length: Integers
    file: Integers

    def fit_in(self, file_sizes: Integers) -> bool:
        return bool((self.offset + self.length <= file_sizes[self.file]).all())


class Index:
    def __init__(self, ini: Ini) -> None:
        self._data = _read_file(ini.folder / ini.text("HIERARCHICAL", "INDEXFILE"), LARGEST_INDEX)
        header = _INDEX_VERSION + ini.text("GENERAL", "SLIDE_ID").encode()
        if not self._data.startswith(header):
            raise damaged("its index has an unknown version or belongs to another slide")
        self._zoom_table, self._record_table = self._integers(len(header))
        self._bytes_left = len(self._data)

    def _integers(self, offset: int, layout: str = "<2i") -> tuple[int, ...]:
        if not 0 <= offset <= len(self._data) - struct.calcsize(layout):
            raise damaged("its index is cut short or points outside itself")
        return struct.unpack_from(layout, self._data, offset)

    def _items(self, table: int, slot: int, width: int) -> Integers:
        (page,) = self._integers(table + 4 * slot, "<i")
        parts: list[bytes] = []
        visited: set[int] = set()
        while page:
            count, following = self._integers(page)
            size = 4 * width * count
            # Pages do not overlap, so all of them together fit in the file.
            self._bytes_left -= 8 + size
            if page in visited:
                raise damaged("its index runs in a circle")
            if count < 0 or self._bytes_left < 0 or page + 8 + size > len(self._data):
                raise damaged("its index counts more items than it holds")
            visited.add(page)
            parts.append(self._data[page + 8 : page + 8 + size])
            page = following
        return np.frombuffer(b"".join(parts), "<i4").reshape(-1, width).astype(np.int64)

    def images(self, level: int) -> Images:
        items = self._items(self._zoom_table, level, 4)
        return Images(*items[items.any(1)].T)  # an item of zeros was never written

    def record(self, slot: int) -> tuple[int, int, int] | None:
        """The offset, length and file number of a record that is not an image of a zoom level."""
        items = self._items(self._record_table, slot, 5).tolist()
        return tuple(items[0][2:]) if items else None


def parse_positions(data: bytes, fields: int, deflated: bool) -> Integers:
    """Each camera field's x and y."""
    if deflated:
        try:
            data = zlib.decompressobj().decompress(data, 9 * fields + 1)
        except zlib.error as error:
            raise damaged("its camera positions cannot be decompressed") from error
    if len(data) != 9 * fields:
        raise damaged("it has the wrong number of camera positions")
    return np.frombuffer(data, [("flag", "u1"), ("place", "<i4", 2)])["place"].astype(np.int64)
