"""Where an MRXS slide's stored images lie on its canvas."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsi_npc.errors import SlideError, UnreadableRegionError
from wsi_npc.geometry import Colour, Integers, Pixels
from wsi_npc.slides.mosaic import ByteReader, Mosaic, Pieces, decode_jpeg
from wsi_npc.slides.mrxs_files import Index, Ini, damaged, parse_positions
from wsi_npc.slides.planes import UnknownLayoutError

MOST_IMAGES, MOST_FIELDS, MOST_LEVELS = 1 << 26, 1 << 22, 24
_POSITION_LAYERS = {"VIMSLIDE_POSITION_BUFFER": False, "StitchingIntensityLayer": True}  # whether it is deflated


class _Level(NamedTuple):
    concat: int  # how many of the scanner's images lie along one side of a stored image
    size: Integers
    overlap: tuple[float, float]
    is_jpeg: bool
    images: Integers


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
        self._bytes, index = ByteReader(), Index(ini)
        self._levels: list[_Level] = []
        for number in range(ini.count("HIERARCHICAL", "HIER_0_COUNT", 1, MOST_LEVELS)):
            self._levels.append(self._level(ini, number, index.images(number)))
        self._positions = self._recorded_positions(ini, index)
        if any(path.exists() and not path.is_file() for path in self._paths):
            raise damaged("one of its data files is not a regular file")
        sizes = np.array([path.stat().st_size if path.exists() else 0 for path in self._paths])
        whole = [(level.images[:, 1:3].sum(1) <= sizes[level.images[:, 3]]).all() for level in self._levels]
        if not any(whole):
            raise damaged("its data files are missing or cut short at every zoom level")
        self.level_count = len(whole)
        self.whole_levels = len(whole) - whole[::-1].index(True)  # up to the coarsest level that is all there

    def _level(self, ini: Ini, number: int, images: Integers) -> _Level:
        section = ini.text("HIERARCHICAL", f"HIER_0_VAL_{number}_SECTION")
        concat = (self._levels[-1].concat if number else 1) << ini.count(section, "IMAGE_CONCAT_FACTOR", 0, 16)
        size = np.array([ini.count(section, f"DIGITIZER_{side}", 1, 8192) for side in ("WIDTH", "HEIGHT")])
        across, down = (ini.number(section, f"OVERLAP_{axis}", -8192, 8192) for axis in "XY")
        valid = (images >= 0).all(1) & (images[:, 0] < self._grid.prod()) & (images[:, 3] < len(self._paths))
        aligned = (self._places(images) % min(concat, 1 << 16) == 0).all()
        if concat > 1 << 16 or not valid.all() or not aligned or (np.diff(np.sort(images[:, 0])) == 0).any():
            raise damaged(f"its index lists impossible images at level {number}")
        return _Level(concat, size, (across, down), ini.text(section, "IMAGE_FORMAT") == "JPEG", images)

    def _places(self, images: Integers) -> Integers:
        return np.stack(np.divmod(images[:, 0], self._grid[0])[::-1], 1)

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
                    data = self._bytes.read(self._paths[file], offset, length)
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
            _, offset, length, file = images[tile].tolist()
            return decode_jpeg(reader.read(paths[file], offset, length), width, height)

        return Mosaic(
            level.concat / self._levels[0].concat, self._pieces(level), decode, 3 * width * height, background
        )

    def _pieces(self, level: _Level) -> Pieces:
        """A coarse image holds several camera fields, overlaps and all, and each goes to its own position."""
        base, divisions = self._levels[0], self._divisions
        abutting = self._positions is None and base.overlap == (0, 0)
        step = level.concat if abutting else min(level.concat, divisions)
        # The pieces are those places of the scanner's grid, row by row, that were scanned and have an image here.
        columns = -(-self._grid // step)
        scanned = np.zeros(columns[::-1], bool)
        span = np.arange(0, level.concat if abutting else base.concat, step)
        for column, row in (
            (self._places(level.images if abutting else base.images) + offset).T for offset in _square(span)
        ):
            inside = (column < self._grid[0]) & (row < self._grid[1])
            scanned[row[inside] // step, column[inside] // step] = True
        places = np.argwhere(scanned)[:, ::-1] * step
        tiles = np.full(-(-self._grid[::-1] // level.concat), -1, np.int32)
        tiles[tuple((self._places(level.images) // level.concat).T[::-1])] = np.arange(len(level.images))
        tile = tiles[tuple((places // level.concat).T[::-1])].astype(np.int64)
        field = places // divisions
        if self._positions is None:
            positions = (field * (base.size * divisions - np.array(base.overlap))).astype(np.int64)
        else:
            positions = self._positions[field[:, 1] * self._fields[0] + field[:, 0]]
        kept = (tile >= 0) & (positions.any(1) | ~field.any(1))  # a field recorded at (0, 0) was not placed
        tile, places, positions = tile[kept], places[kept], positions[kept]
        target = (positions + places % divisions * base.size) / level.concat
        source = places % level.concat * level.size / level.concat
        origin = np.floor(target - source + 0.5).astype(np.int64)
        start, stop = (
            origin + np.floor(source + n * step * level.size / level.concat + 0.5).astype(np.int64) for n in (0, 1)
        )
        return Pieces(tile, *origin.T, *start.T, *stop.T, level.images[tile, 2])  # type: ignore[call-arg]

    def close(self) -> None:
        self._bytes.close()


def _square(side: Integers) -> Integers:
    return np.stack(np.meshgrid(side, side), -1).reshape(-1, 2)
