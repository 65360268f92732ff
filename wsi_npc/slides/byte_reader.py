"""Reading byte ranges from many threads."""

import threading
from pathlib import Path
from typing import BinaryIO

from wsi_npc.errors import UnreadableRegionError

LARGEST_TILE_BYTES = 256 << 20
MOST_IDLE_FILES = 16


class ByteReader:
    """Keeps the files that it last used open, because opening is slow on a network share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[tuple[Path, BinaryIO]] = []
        self._most_idle = MOST_IDLE_FILES

    def read(self, path: Path, offset: int, length: int) -> bytes:
        if offset < 0 or not 0 < length <= LARGEST_TILE_BYTES:
            raise UnreadableRegionError(f"{path.name} has a tile of impossible size")
        try:
            file = self._borrow(path)
            try:
                file.seek(offset)
                data = file.read(length)
            finally:
                self._give_back(path, file)
        except OSError as error:
            raise UnreadableRegionError(f"{path.name}: {error.strerror}") from error
        if len(data) < length:
            raise UnreadableRegionError(f"{path.name} is cut short")
        return data

    def _borrow(self, path: Path) -> BinaryIO:
        with self._lock:
            for place in reversed(range(len(self._idle))):
                if self._idle[place][0] == path:
                    return self._idle.pop(place)[1]
        return path.open("rb", buffering=0)

    def _give_back(self, path: Path, file: BinaryIO) -> None:
        with self._lock:
            self._idle.append((path, file))
            self._close_surplus()

    def _close_surplus(self) -> None:
        while len(self._idle) > self._most_idle:
            _, oldest = self._idle.pop(0)
            oldest.close()

    def close(self) -> None:
        """A file that is being read is closed when that read ends."""
        with self._lock:
            self._most_idle = 0
            self._close_surplus()
