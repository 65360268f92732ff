"""The direct path: decode a slide's stored tiles and paste them where they belong."""

import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import simplejpeg

from wsi_npc.errors import UnreadableRegionError
from wsi_npc.geometry import Colour, Integers, Pixels
from wsi_npc.machine import core_count

_CACHE_BYTES_PER_CORE, _LARGEST_CACHE = 48 << 20, 384 << 20
LARGEST_TILE_BYTES = 256 << 20


class Pieces(NamedTuple):
    """Parts of stored tiles. A piece shows `tile` between its edges, with the tile's corner at the origin.

    Later pieces cover earlier ones. `weight` is the tile's size in bytes, which is largest in tissue.
    """

    tile: Integers
    origin_x: Integers
    origin_y: Integers
    left: Integers
    top: Integers
    right: Integers
    bottom: Integers
    weight: Integers


class ByteReader:
    """Reads byte ranges, keeping a file open for each thread; opening is slow on a network share."""

    def __init__(self) -> None:
        self._files: dict[tuple[int, Path], BinaryIO] = {}

    def read(self, path: Path, offset: int, length: int) -> bytes:
        if offset < 0 or not 0 < length <= LARGEST_TILE_BYTES:
            raise UnreadableRegionError(f"{path.name} has a tile of impossible size")
        key = threading.get_ident(), path
        try:
            file = self._files.get(key) or self._files.setdefault(key, path.open("rb", buffering=0))
            file.seek(offset)
            data = file.read(length)
        except OSError as error:
            raise UnreadableRegionError(f"{path.name}: {error.strerror}") from error
        if len(data) < length:
            raise UnreadableRegionError(f"{path.name} is cut short")
        return data

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    __del__ = close


def decode_jpeg(data: bytes, width: int, height: int, reduction: int = 1) -> Pixels:
    """Decode a tile of known size. A reduction of 2, 4 or 8 skips most of the work."""
    try:
        if simplejpeg.decode_jpeg_header(data)[:2] != (height, width):
            raise ValueError("it has the wrong size")
        pixels: Pixels = simplejpeg.decode_jpeg(data, min_width=width // reduction, min_height=height // reduction)
    except (ValueError, KeyError) as error:
        raise UnreadableRegionError(f"a stored JPEG is damaged: {error}") from error
    return pixels


class Mosaic:
    def __init__(
        self, downsample: float, pieces: Pieces, decode: Callable[[int], Pixels], tile_bytes: int, background: Colour
    ) -> None:
        self.downsample = downsample
        self._background = background[0] if len(set(background)) == 1 else background
        by_top = np.argsort(pieces.top, kind="stable")
        self._table = np.stack([column[by_top].astype(np.int32) for column in (np.arange(len(by_top)), *pieces)])
        self._tallest = int((pieces.bottom - pieces.top).max(initial=0))
        cache_bytes = min(_CACHE_BYTES_PER_CORE * core_count(), _LARGEST_CACHE)
        self._decode = lru_cache(max(4 * core_count(), cache_bytes // tile_bytes))(decode)

    def read(self, x: int, y: int, width: int, height: int) -> Pixels:
        region = np.empty((height, width, 3), np.uint8)
        region[:] = self._background
        start, stop = self._table[5].searchsorted(np.array([y - self._tallest, y + height], np.int32))
        band = self._table[:, start:stop]
        touching = band[:, (band[4] < x + width) & (band[6] > x) & (band[7] > y)]
        for _, tile, origin_x, origin_y, left, top, right, bottom, _ in sorted(touching.T.tolist()):
            left, top, right, bottom = max(left, x), max(top, y), min(right, x + width), min(bottom, y + height)
            piece = self._decode(tile)[top - origin_y : bottom - origin_y, left - origin_x : right - origin_x]
            region[top - y : bottom - y, left - x : right - x] = piece
        return region

    def busy_corners(self, count: int) -> list[tuple[int, int]]:
        """Corners where the most detailed pieces meet their neighbours, spread from top to bottom."""
        weights = self._table[8]
        busy = np.flatnonzero(weights >= weights.max(initial=0) * 0.6)
        chosen = {int(part[len(part) // 2]) for part in np.array_split(busy, count) if len(part)}
        return [(int(self._table[4, piece]), int(self._table[5, piece])) for piece in sorted(chosen)]
