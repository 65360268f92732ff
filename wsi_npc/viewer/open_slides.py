"""The few slides that the viewer keeps open, each only for as long as its files stay as they were."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from wsi_npc.errors import SlideError, describe_os_error
from wsi_npc.results.features import scan_file
from wsi_npc.results.schema import Summary
from wsi_npc.slides.discovery import SlideFile
from wsi_npc.slides.identity import stamp
from wsi_npc.slides.slide import Slide

_MOST_OPEN = 4


class FileState(NamedTuple):
    stamp: str | None
    problem: str | None


@dataclass
class _Handle:
    file: SlideFile
    stamp: str
    slide: Slide
    readers: int = 0
    dropped: bool = False

    def is_stale(self) -> bool:
        try:
            return not self.file.path.exists() or stamp(self.file) != self.stamp
        except OSError:
            return True


class OpenSlides:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._handles: dict[tuple[str, str, float], _Handle] = {}  # the most recently used last

    @contextmanager
    def reading(self, summary: Summary) -> Iterator[Slide]:
        """Raises SlideError unless all that the block read is of the scan that was classified."""
        with self._borrowed(summary) as handle:
            yield handle.slide
        if handle.is_stale():
            raise SlideError(f"{summary.path} changed while it was read. Classify it again.")

    @contextmanager
    def _borrowed(self, summary: Summary) -> Iterator[_Handle]:
        try:
            handle = self._borrow(summary)
            try:
                yield handle
            finally:
                with self._lock:
                    handle.readers -= 1
                    _close_if_unused(handle)
        except OSError as error:
            raise SlideError(f"The slide cannot be read. {describe_os_error(error)}") from error

    def state_of(self, summary: Summary) -> FileState:
        try:
            with self._borrowed(summary) as handle:
                return FileState(handle.stamp, None)
        except SlideError as error:
            return FileState(None, str(error))

    def _borrow(self, summary: Summary) -> _Handle:
        key = summary.path, summary.inputs.fingerprint, summary.source_mpp
        with self._lock:
            handle = self._handles.pop(key, None)
            if handle and handle.is_stale():
                _drop(handle)
            if handle is None or handle.dropped:
                file = scan_file(summary)
                handle = _Handle(file, stamp(file), Slide(file.path, summary.source_mpp))
            self._handles[key] = handle
            handle.readers += 1
            if len(self._handles) > _MOST_OPEN:
                _drop(self._handles.pop(next(iter(self._handles))))
            return handle

    def close(self) -> None:
        with self._lock:
            while self._handles:
                _drop(self._handles.popitem()[1])


def _drop(handle: _Handle) -> None:
    handle.dropped = True
    _close_if_unused(handle)


def _close_if_unused(handle: _Handle) -> None:
    if handle.dropped and not handle.readers:
        handle.slide.close()
