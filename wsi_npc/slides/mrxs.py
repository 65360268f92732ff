"""Where an MRXS slide's stored images lie on its canvas."""

from contextlib import closing
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsi_npc.errors import SlideError, UnreadableRegionError
from wsi_npc.geometry import Colour, Integers, Mask, Pixels
from wsi_npc.slides.byte_reader import ByteReader
from wsi_npc.slides.mosaic import Mosaic, Pieces, decode_jpeg
from wsi_npc.slides.mrxs_files import Images, Index, Ini, damaged, parse_positions
from wsi_npc.slides.planes import UnknownLayoutError

MOST_IMAGES, MOST_FIELDS, MOST_LEVELS = 1 << 26, 1 << 22, 24
_POSITION_LAYERS = {"VIMSLIDE_POSITION_BUFFER": False, "StitchingIntensityLayer": True}  # whether it is deflated


class _Level(NamedTuple):
    concat: int  # how many of the scanner's images lie along one side of a stored image
    size: Integers
    overlap: tuple[float, float]
    is_jpeg: bool
    images: Images


class MrxsLayout:
    """Raises SlideError for damage that could also hang or mislead OpenSlide, so build it first."""

    reductions = (1,)

    def __init__(self, folder: Path) -> None:
        ini = Ini(folder)
        if "FLUORESCEN" in ini.text("GENERAL", "SLIDE_TYPE", "").upper():
            raise SlideError("This is a fluorescence slide. Only brightfield slides can be used.")
        self._grid = np.array([ini.count("GENERAL", f"IMAGENUMBER_{axis}", 1, 1 << 16) for axis in "XY"])
        self._divisions = ini.count("GENERAL", "CameraImageDivisionsPerSide", 1, 64, "1")
        self._fields = self._grid // self._divisions
        if self._grid.prod() > MOST_IMAGES or not 0 < self._fields.prod() <= MOST_FIELDS:
            raise damaged(f"it claims an impossible grid of {self._grid[0]} × {self._grid[1]} images")
        file_count = ini.count("DATAFILE", "FILE_COUNT", 1, 10_000)
        self._paths = [folder / ini.text("DATAFILE", f"FILE_{number}") for number in range(file_count)]
        self._bytes = ByteReader()
        index = Index(ini)
        self._levels: list[_Level] = []
        for number in range(ini.count("HIERARCHICAL", "HIER_0_COUNT", 1, MOST_LEVELS)):
            self._levels.append(self._level(ini, number, index.images(number)))
        self._positions = self._recorded_positions(ini, index)
        if any(path.exists() and not path.is_file() for path in self._paths):
            raise damaged("one of its data files is not a regular file")
        sizes = np.array([path.stat().st_size if path.exists() else 0 for path in self._paths])
        whole = [level.images.fit_in(sizes) for level in self._levels]
        if not any(whole):
            raise damaged("its data files are missing or cut short at every zoom level")
        self.level_count = len(whole)
        self.whole_levels = len(whole) - whole[::-1].index(True)  # up to the coarsest level that is all there

    def _level(self, ini: Ini, number: int, images: Images) -> _Level:
        section = ini.text("HIERARCHICAL", f"HIER_0_VAL_{number}_SECTION")
        finer_concat = self._levels[-1].concat if number else 1
        concat = finer_concat << ini.count(section, "IMAGE_CONCAT_FACTOR", 0, 16)
        size = np.array([ini.count(section, f"DIGITIZER_{side}", 1, 8192) for side in ("WIDTH", "HEIGHT")])
        across, down = (ini.number(section, f"OVERLAP_{axis}", -8192, 8192) for axis in "XY")
        if concat > 1 << 16 or not self._are_possible(images, concat):
            raise damaged(f"its index lists impossible images at level {number}")
        return _Level(concat, size, (across, down), ini.text(section, "IMAGE_FORMAT") == "JPEG", images)

    def _are_possible(self, images: Images, concat: int) -> bool:
        negative = any((column < 0).any() for column in images)
        outside = (images.number >= self._grid.prod()).any() or (images.file >= len(self._paths)).any()
        misaligned = (self._places(images) % concat).any()
        repeated = (np.diff(np.sort(images.number)) == 0).any()
        return not (negative or outside or misaligned or repeated)

    def _places(self, images: Images) -> Integers:
        """Each image's column and row in the scanner's grid."""
        rows, columns = np.divmod(images.number, self._grid[0])
        return np.stack([columns, rows], 1)

    def _recorded_positions(self, ini: Ini, index: Index) -> Integers | None:
        slots, slot = {}, 0
        for layer in range(ini.count("HIERARCHICAL", "NONHIER_COUNT", 0, 1000)):
            slots[ini.text("HIERARCHICAL", f"NONHIER_{layer}_NAME")] = slot
            slot += ini.count("HIERARCHICAL", f"NONHIER_{layer}_COUNT", 0, 100_000)
        for name, deflated in _POSITION_LAYERS.items():
            if name in slots and (record := index.record(slots[name])):
                offset, length, file = record
                if not 0 <= file < len(self._paths) or not self._paths[file].is_file():
                    raise damaged("the data file with its camera positions is missing")
                try:
                    with closing(ByteReader()) as reader:
                        data = reader.read(self._paths[file], offset, length)
                except UnreadableRegionError as error:
                    raise damaged(f"its camera positions cannot be read ({error})") from error
                # A re-saved slide records them at its reduced size.
                return parse_positions(data, int(self._fields.prod()), deflated) * self._levels[0].concat
        return None

    def plane(self, number: int, reduction: int, background: Colour) -> Mosaic:
        level = self._levels[number]
        if not level.is_jpeg or (self._grid % self._divisions).any():
            raise UnknownLayoutError
        width, height = level.size.tolist()
        images, paths, reader = level.images, self._paths, self._bytes

        def decode(tile: int) -> Pixels:
            data = reader.read(paths[images.file[tile]], int(images.offset[tile]), int(images.length[tile]))
            return decode_jpeg(data, width, height)

        downsample = level.concat / self._levels[0].concat
        return Mosaic(downsample, self._pieces(level), decode, 3 * width * height, background)

    def _pieces(self, level: _Level) -> Pieces:
        """A coarse image holds several camera fields, overlaps and all, and each goes to its own position."""
        base = self._levels[0]
        abutting = self._positions is None and base.overlap == (0, 0)
        step = level.concat if abutting else min(level.concat, self._divisions)
        places = self._scanned_places(level if abutting else base, step)
        tile = self._tiles_at(level, places)
        field = places // self._divisions
        positions = self._positions_of(field)
        kept = (tile >= 0) & _is_placed(field, positions)
        tile, places, positions = tile[kept], places[kept], positions[kept]

        on_canvas = (positions + places % self._divisions * base.size) / level.concat
        in_tile = places % level.concat * level.size / level.concat
        size = step * level.size / level.concat
        origin = _rounded(on_canvas - in_tile)
        origin_x, origin_y = origin.T
        left, top = (origin + _rounded(in_tile)).T
        right, bottom = (origin + _rounded(in_tile + size)).T
        return Pieces(tile, origin_x, origin_y, left, top, right, bottom, level.images.length[tile])

    def _scanned_places(self, level: _Level, step: int) -> Integers:
        """The places of the scanner's grid, `step` apart and row by row, that the level's images cover."""
        across, down = -(-self._grid // step)
        scanned = np.zeros((down, across), bool)
        corners = self._places(level.images)
        for offset in product(range(0, level.concat, step), repeat=2):
            columns, rows = (corners + offset).T
            inside = (columns < self._grid[0]) & (rows < self._grid[1])
            scanned[rows[inside] // step, columns[inside] // step] = True
        rows, columns = scanned.nonzero()
        return np.stack([columns, rows], 1) * step

    def _tiles_at(self, level: _Level, places: Integers) -> Integers:
        """Which of the level's images holds each place, or -1."""
        across, down = -(-self._grid // level.concat)
        tiles = np.full((down, across), -1, np.int32)
        columns, rows = (self._places(level.images) // level.concat).T
        tiles[rows, columns] = np.arange(len(rows))
        columns, rows = (places // level.concat).T
        return np.asarray(tiles[rows, columns], np.int64)

    def _positions_of(self, field: Integers) -> Integers:
        if self._positions is None:
            base = self._levels[0]
            spacing = base.size * self._divisions - np.array(base.overlap)
            return np.asarray(field * spacing).astype(np.int64)
        columns, rows = field.T
        return np.asarray(self._positions[rows * self._fields[0] + columns])

    def close(self) -> None:
        self._bytes.close()


def _is_placed(field: Integers, positions: Integers) -> Mask:
    """Only the first camera field can truly lie at (0, 0)."""
    return np.asarray(positions.any(1) | ~field.any(1))


def _rounded(values: np.ndarray) -> Integers:
    return np.asarray(np.floor(values + 0.5), np.int64)
