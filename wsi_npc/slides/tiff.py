"""Tiled TIFF: the direct path for JPEG tiles, and the reader for pyramids that OpenSlide does not see."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from wsi_npc.errors import SlideError, UnreadableRegionError
from wsi_npc.geometry import Box, Canvas, Colour, Pixels
from wsi_npc.slides.byte_reader import LARGEST_TILE_BYTES, ByteReader
from wsi_npc.slides.mosaic import Mosaic, Pieces, decode_jpeg
from wsi_npc.slides.planes import Description, UnknownLayoutError, nominal_downsample

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it comments on every vendor's quirks

_JPEG, _RGB, _YCBCR, _SEPARATE_PLANES = 7, 2, 6, 2
_MICRONS_PER_TIFF_UNIT = {2: 25_400, 3: 10_000, 4: 1000, 5: 1}
_MICRONS_PER_OME_UNIT = {"µm": 1, "μm": 1, "um": 1, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
_JFIF = b"\xff\xe0"
# Tells libjpeg that the components are RGB; otherwise it guesses YCbCr and the colours are silently wrong.
_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class TiffLayout:
    def __init__(self, path: Path, pages: Sequence[Any], downsamples: Sequence[float]) -> None:
        self._path, self._pages, self._downsamples, self._bytes = path, pages, downsamples, ByteReader()
        self.is_jpeg = all(map(_is_plain_jpeg, pages))
        scalable = self.is_jpeg and not any(page.tilewidth % 8 or page.tilelength % 8 for page in pages)
        self.reductions = (1, 2, 4, 8) if scalable else (1,)

    def plane(self, number: int, reduction: int, background: Colour) -> Mosaic:
        page, path, reader = self._pages[number], self._path, self._bytes
        across, down = -(-page.imagewidth // page.tilewidth), -(-page.imagelength // page.tilelength)
        planes = page.samplesperpixel if page.planarconfig == _SEPARATE_PLANES else 1
        if len(page.databytecounts) != across * down * planes or len(page.dataoffsets) != len(page.databytecounts):
            raise SlideError("The TIFF file is damaged: it lists the wrong number of tiles. Copy or export it again.")
        is_jpeg = _is_plain_jpeg(page)

        def stored(segment: int) -> bytes:
            return reader.read(path, page.dataoffsets[segment], page.databytecounts[segment])

        def decode(tile: int) -> Pixels:
            if is_jpeg:
                return decode_jpeg(_whole_jpeg(stored(tile), page), page.tilewidth, page.tilelength, reduction)
            segments = range(tile, len(page.dataoffsets), across * down)
            return np.concatenate([_decode_other(page, stored(segment), segment) for segment in segments], 2)[..., :3]

        lengths = np.array(page.databytecounts[: across * down], np.int64)
        tiles = np.flatnonzero(lengths)
        width, height = page.tilewidth // reduction, page.tilelength // reduction
        left, top = tiles % across * width, tiles // across * height
        right = np.minimum(left + width, -(-page.imagewidth // reduction))
        bottom = np.minimum(top + height, -(-page.imagelength // reduction))
        pieces = Pieces(tiles, left, top, left, top, right, bottom, lengths[tiles])
        # Tiny tiles cost more in bookkeeping than in pixels.
        return Mosaic(
            self._downsamples[number] * reduction, pieces, decode, max(3 * width * height, 16_384), background
        )

    def close(self) -> None:
        self._bytes.close()


def _is_colour(page: Any) -> bool:
    is_rgb = page.photometric == _RGB or (page.photometric == _YCBCR and page.compression == _JPEG)
    return bool(is_rgb and page.dtype == np.uint8 and page.samplesperpixel in (3, 4))


def _is_plain_jpeg(page: Any) -> bool:
    interleaved = page.samplesperpixel == 3 and page.planarconfig != _SEPARATE_PLANES
    return bool(page.compression == _JPEG and interleaved and _is_colour(page))


def _whole_jpeg(tile: bytes, page: Any) -> bytes:
    tables = page.jpegtables[2:-2] if page.jpegtables else b""
    # A JFIF header means YCbCr, whatever the TIFF's tag says.
    marker = _ADOBE_RGB_MARKER if page.photometric == _RGB and tile[2:4] != _JFIF else b""
    return b"".join([tile[:2], marker, tables, memoryview(tile)[2:]])


def _decode_other(page: Any, data: bytes, segment: int) -> Pixels:
    try:
        if page.compression == _JPEG and page.planarconfig == _SEPARATE_PLANES:
            return decode_jpeg(_whole_jpeg(data, page), page.tilewidth, page.tilelength)[..., :1]
        pixels: Pixels = page.decode(data, segment, jpegtables=page.jpegtables, _fullsize=True)[0][0]
    except Exception as error:  # Each codec has its own error type.
        raise UnreadableRegionError(f"a stored tile cannot be decoded: {error}") from error
    return pixels


class TiffFile:
    """Raises UnknownLayoutError for a file that is not a TIFF."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with tifffile.TiffFile(path, _multifile=False) as file:
                self._ome = file.ome_metadata
                self._pages: list[Any] = [page.aspage() for page in file.pages[:64]]
                self._first = self._pages[0]
                self._pages += [page.aspage() for page in self._first.pages or ()]
                self._resolution = self._first.resolution, self._first.resolutionunit
                for page in self._pages:
                    _ = page.is_tiled and page.compression != _JPEG and page.decode  # prepared while the file is open
        except Exception as error:  # tifffile raises whatever a malformed header leads to.
            raise UnknownLayoutError from error

    def matching(self, sizes: Sequence[tuple[int, int]], description: Description) -> TiffLayout | None:
        """The direct path for the levels that OpenSlide sees, where all are plain JPEG tiles."""
        by_size = {(page.imagewidth, page.imagelength): page for page in reversed(self._pages) if page.is_tiled}
        if description.vendor not in ("aperio", "generic-tiff") or not all(size in by_size for size in sizes):
            return None
        pages = [by_size[size] for size in sizes]
        if description.vendor == "aperio" and any(0 in page.databytecounts for page in pages):
            return None  # OpenSlide rebuilds such tiles from finer levels
        layout = TiffLayout(self._path, pages, description.downsamples)
        return layout if layout.is_jpeg else None

    def pyramid(self) -> list[Any]:
        """The first image and its reduced copies: tiled, in colour and of the same shape."""
        first = self._first
        if not first.is_tiled or not _is_colour(first) or 4 * first.tilewidth * first.tilelength > LARGEST_TILE_BYTES:
            return []
        levels = [first]
        copies = list(first.pages or ()) if self._ome else self._pages
        for page in sorted(
            (p for p in self._pages if any(p.offset == c.offset for c in copies)), key=lambda p: -p.imagewidth
        ):
            same_shape = abs(page.imagelength - first.imagelength * page.imagewidth / first.imagewidth) < 2
            if page.is_tiled and _is_colour(page) and same_shape and 0 < page.imagewidth < levels[-1].imagewidth:
                levels.append(page)
        return levels

    def refusal(self) -> str:
        if not self._first.is_tiled:
            return "This TIFF is not tiled, so it is not a whole-slide image. Convert it to a tiled pyramid"
        return "This TIFF is not an 8-bit colour image. Export the slide as brightfield RGB"

    def standalone(self) -> tuple[Description, TiffLayout]:
        pages = self.pyramid()
        width, height = full = self._first.imagewidth, self._first.imagelength
        downsamples = [nominal_downsample(full, (p.imagewidth, p.imagelength), width / p.imagewidth) for p in pages]
        canvas = Canvas(width, height, Box(0, 0, width, height))
        mpp = self.ome_mpp() or self._tag_mpp()
        return Description("ome-tiff" if self._ome else "tiff", canvas, downsamples, mpp, None), TiffLayout(
            self._path, pages, downsamples
        )

    def ome_mpp(self) -> tuple[float, float] | None:
        if not self._ome:
            return None
        from defusedxml import ElementTree

        try:
            pixels = ElementTree.fromstring(self._ome).find("{*}Image/{*}Pixels").attrib
            x, y = (
                float(pixels[key]) * _MICRONS_PER_OME_UNIT[pixels.get(f"{key}Unit", "µm")]
                for key in ("PhysicalSizeX", "PhysicalSizeY")
            )
        except (ElementTree.ParseError, AttributeError, KeyError, ValueError):
            return None
        return x, y

    def _tag_mpp(self) -> tuple[float, float] | None:
        (x, y), unit = self._resolution
        microns = _MICRONS_PER_TIFF_UNIT.get(unit)
        return (microns / x, microns / y) if microns and x and y else None
