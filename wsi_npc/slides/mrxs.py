"""The direct path for MRXS slides."""

from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from wsi_npc.errors import SlideError, UnreadableRegionError
from wsi_npc.geometry import Colour, Integers, Pixels
from wsi_npc.slides.byte_reader import ByteReader
from wsi_npc.slides.mosaic import Mosaic, decode_jpeg
from wsi_npc.slides.mrxs_files import DoubtfulMrxsError, Images, Index, Ini, damaged, parse_positions
from wsi_npc.slides.mrxs_geometry import Geometry, Level
from wsi_npc.slides.mrxs_losses import loses_tissue
from wsi_npc.slides.planes import SYNTHETIC_MARK, Description, UnknownLayoutError, positive_number

MOST_IMAGES, MOST_FIELDS, MOST_LEVELS = 1 << 26, 1 << 22, 24
_POSITION_LAYERS = {"VIMSLIDE_POSITION_BUFFER": False, "StitchingIntensityLayer": True}  # whether it is deflated
_DECODERS = {"PNG": "png_decode", "BMP24": "bmp_decode", "JPEGXR": "jpegxr_decode"}


class MrxsLayout:
    """Raises SlideError for damage that could also hang or mislead OpenSlide, so build it first."""

    reductions = (1,)

    def __init__(self, folder: Path) -> None:
        self._ini = ini = Ini(folder)
        if "FLUORESCEN" in ini.text("GENERAL", "SLIDE_TYPE", "").upper():
            raise SlideError("This is a fluorescence slide. Only brightfield slides can be used.")
        self._grid = np.array([ini.count("GENERAL", f"IMAGENUMBER_{axis}", 1, 1 << 16) for axis in "XY"])
        self._divisions = ini.count("GENERAL", "CameraImageDivisionsPerSide", 1, 64, "1")
        self._field_count = int((self._grid // self._divisions).prod())
        if self._grid.prod() > MOST_IMAGES or not 0 < self._field_count <= MOST_FIELDS:
            raise damaged(f"it claims an impossible grid of {self._grid[0]} × {self._grid[1]} images")
        file_count = ini.count("DATAFILE", "FILE_COUNT", 1, 10_000)
        self._paths = [folder / ini.text("DATAFILE", f"FILE_{number}") for number in range(file_count)]
        if any(path.exists() and not path.is_file() for path in self._paths):
            raise damaged("one of its data files is not a regular file")
        index = Index(ini)
        images = [index.images(number) for number in range(ini.count("HIERARCHICAL", "HIER_0_COUNT", 1, MOST_LEVELS))]
        try:
            self._geometry = Geometry(self._grid, self._divisions, self._read_levels(images), self._positions(index))
        except SlideError as error:
            raise DoubtfulMrxsError(*error.args) from error
        self._bytes = ByteReader()
        self.whole_levels = self._count_whole_levels()
        self._refuse_losses()

    def _section(self, level: int) -> str:
        return self._ini.text("HIERARCHICAL", f"HIER_0_VAL_{level}_SECTION")

    def _read_levels(self, listed: list[Images]) -> list[Level]:
        ini, levels, concat = self._ini, [], 1
        for number, images in enumerate(listed):
            section = self._section(number)
            concat <<= ini.count(section, "IMAGE_CONCAT_FACTOR", 0, 16)
            size = np.array([ini.count(section, f"DIGITIZER_{side}", 1, 8192) for side in ("WIDTH", "HEIGHT")])
            across, down = (ini.number(section, f"OVERLAP_{axis}", -8192, 8192) for axis in "XY")
            if concat > 1 << 16 or not self._are_possible(images, concat):
                raise damaged(f"its index lists impossible images at level {number}")
            image_format = ini.text(section, "IMAGE_FORMAT")
            if image_format != "JPEG" and image_format not in _DECODERS:
                raise SlideError(f"This MRXS slide has {image_format[:20]} tiles. Export it with JPEG tiles.")
            levels.append(Level(concat, size, (across, down), image_format, images))
        return levels

    def _are_possible(self, images: Images, concat: int) -> bool:
        negative = any((column < 0).any() for column in images)
        outside = (images.number >= self._grid.prod()).any() or (images.file >= len(self._paths)).any()
        misaligned = any((steps % concat).any() for steps in np.divmod(images.number, self._grid[0]))
        return not (negative or outside or misaligned)

    def _positions(self, index: Index) -> Integers | None:
        ini, slots, slot = self._ini, {}, 0
        for layer in range(ini.count("HIERARCHICAL", "NONHIER_COUNT", 0, 1000)):
            slots[ini.text("HIERARCHICAL", f"NONHIER_{layer}_NAME")] = slot
            slot += ini.count("HIERARCHICAL", f"NONHIER_{layer}_COUNT", 0, 100_000)
        name = next((name for name in _POSITION_LAYERS if name in slots), None)
        if name is None:
            return None
        record = index.record(slots[name])
        if record is None:
            raise damaged("its index does not say where its camera positions are")
        offset, length, file = record
        if not 0 <= file < len(self._paths) or not self._paths[file].is_file():
            raise damaged("the data file with its camera positions is missing")
        try:
            with closing(ByteReader()) as reader:
                data = reader.read(self._paths[file], offset, length)
        except UnreadableRegionError as error:
            raise damaged(f"its camera positions cannot be read ({error})") from error
        # A re-saved slide records them at its reduced size.
        halvings = ini.count(self._section(0), "IMAGE_CONCAT_FACTOR", 0, 16)
        return parse_positions(data, self._field_count, _POSITION_LAYERS[name]) << halvings

    def _count_whole_levels(self) -> int:
        """The levels up to the coarsest one that is all there."""
        sizes = np.array([path.stat().st_size if path.exists() else 0 for path in self._paths])
        whole = [number for number, level in enumerate(self._geometry.levels) if level.images.fit_in(sizes)]
        if not whole:
            raise damaged("its data files are missing or cut short at every zoom level")
        return whole[-1] + 1

    def _refuse_losses(self) -> None:
        with closing(ByteReader()) as reader:
            if loses_tissue(self._geometry, partial(self._decode, reader), self._fill):
                raise SlideError(
                    "The MRXS slide is an unfinished copy: it stores tissue that its index or its camera positions "
                    "leave out. Copy it again, with its whole folder."
                )

    @property
    def _fill(self) -> Colour:
        packed = int(positive_number(self._ini.text(self._section(0), "IMAGE_FILL_COLOR_BGR", "16777215")) or 0)
        return packed & 255, packed >> 8 & 255, packed >> 16 & 255

    @property
    def has_jpeg_xr(self) -> bool:
        return any(level.image_format == "JPEGXR" for level in self._geometry.levels)

    @property
    def suits_openslide(self) -> bool:
        return self.whole_levels == len(self._geometry.levels) and self._ini.suits_openslide

    @property
    def focal_planes(self) -> int:
        for layer in range(1, 16):
            if self._ini.text("HIERARCHICAL", f"HIER_{layer}_NAME", "") == "Microscope focus level":
                return self._ini.count("HIERARCHICAL", f"HIER_{layer}_COUNT", 0, 10_000, "1")
        return 1

    def describe(self) -> Description:
        """What OpenSlide would say, for a slide that it cannot open."""
        if (self._grid % self._divisions).any():
            raise SlideError("This MRXS slide has an unusual grid. Export it with JPEG tiles, or as tiled TIFF.")
        ini, levels = self._ini, self._geometry.levels
        x, y = (positive_number(ini.text(self._section(0), f"MICROMETER_PER_PIXEL_{axis}", "")) for axis in "XY")
        return Description(
            vendor="mirax",
            canvas=self._geometry.canvas(),
            downsamples=[level.concat / levels[0].concat for level in levels[: self.whole_levels]],
            mpp=(x, y or x) if x else None,
            objective=positive_number(ini.text("GENERAL", "OBJECTIVE_MAGNIFICATION", "").rstrip("xX")),
            background=self._fill,
            synthetic=ini.text("GENERAL", "PROJECT_NAME", "") == SYNTHETIC_MARK,
        )

    def plane(self, number: int, reduction: int, background: Colour) -> Mosaic:
        if (self._grid % self._divisions).any():
            raise UnknownLayoutError
        levels = self._geometry.levels
        level = levels[number]
        decode = partial(self._decode, self._bytes, level)
        tile_bytes = 3 * int(level.size.prod())
        return Mosaic(level.concat / levels[0].concat, self._geometry.pieces(level), decode, tile_bytes, background)

    def _decode(self, reader: ByteReader, level: Level, tile: int) -> Pixels:
        images = level.images
        data = reader.read(self._paths[images.file[tile]], int(images.offset[tile]), int(images.length[tile]))
        width, height = level.size.tolist()
        if level.image_format == "JPEG":
            return decode_jpeg(data, width, height)
        return _decode_other(data, level.image_format, width, height)

    def close(self) -> None:
        self._bytes.close()


def _decode_other(data: bytes, image_format: str, width: int, height: int) -> Pixels:
    import imagecodecs

    try:
        pixels: Pixels = getattr(imagecodecs, _DECODERS[image_format])(data)
    except Exception as error:  # Each codec has its own error type.
        raise UnreadableRegionError(f"a stored image cannot be decoded: {error}") from error
    if pixels.dtype != np.uint8 or pixels.shape not in ((height, width, 3), (height, width, 4)):
        raise UnreadableRegionError("a stored image is not 8-bit colour of the stated size")
    return pixels[..., :3]
