"""A results folder that may change at any moment, read again only where it has."""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path

from wsi_npc.errors import InputError
from wsi_npc.files import digest
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.results.folder import SUMMARY, Results
from wsi_npc.results.reviews import result_version
from wsi_npc.results.schema import Summary
from wsi_npc.results.worklist import Worklist
from wsi_npc.slides.naming import naming_problem

Stamp = tuple[int, int, int]

CHANGED = "This slide's result has changed since the page was opened. Reload to see the new one."


class ChangedError(InputError):
    """The page shows a result that is no longer the slide's."""


@dataclass(frozen=True)
class _Entry:
    stamp: Stamp
    summary: Summary | None
    day: str


def _stamp(path: str) -> Stamp | None:
    try:
        stat = os.stat(path)  # noqa: PTH116 (a Path for each of 5,000 slides would take longer than the call)
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size, stat.st_ino


class Catalogue(Results):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()
        self._worklist: tuple[str, Worklist] | None = None
        self._layers = lru_cache(maxsize=4)(self._read_layers)

    def _entry(self, slide_id: str) -> _Entry | None:
        stamp = _stamp(f"{self.folder}/{slide_id}/{SUMMARY}")
        if stamp is None:
            return None
        entry = self._entries.get(slide_id)
        if entry is None or entry.stamp != stamp:
            summary = super().summary(slide_id)
            day = summary.made.date if summary and summary.made else date.fromtimestamp(stamp[0] / 1e9).isoformat()
            if summary and summary.slide_id != slide_id:  # a folder that someone has copied or renamed
                summary = summary.model_copy(update={"slide_id": slide_id})
            entry = self._entries[slide_id] = _Entry(stamp, summary, day)
        return entry

    def summary(self, slide_id: str) -> Summary | None:
        entry = self._entry(slide_id)
        return entry.summary if entry else None

    def holds(self, slide_id: str) -> bool:
        entry = self._entries.get(slide_id)
        is_known = entry is not None and entry.summary is not None and entry is self._entry(slide_id)
        return is_known or super().holds(slide_id)

    def day_of(self, slide_id: str) -> str:
        """When a slide of the worklist was classified."""
        entry = self._entries.get(slide_id)
        return entry.day if entry else ""

    def current(self, slide_id: str) -> Summary | None:
        """None also where a later run has failed."""
        return None if naming_problem(slide_id) or self.failure_path(slide_id).exists() else self.summary(slide_id)

    def layers(self, summary: Summary) -> SlideResult:
        """Those of this very summary."""
        return self._layers(summary.slide_id, result_version(summary))

    def _read_layers(self, slide_id: str, version: str) -> SlideResult:
        summary = self.unchanged(slide_id, version)
        try:
            return self.result(summary)
        finally:
            self.unchanged(slide_id, version)

    def unchanged(self, slide_id: str, version: str) -> Summary:
        summary = self.current(slide_id)
        if summary is None or result_version(summary) != version:
            raise ChangedError(CHANGED)
        return summary

    def signature(self) -> str:
        """Changes whenever the worklist may have."""
        paths = [f"{self.folder}/.roster.json"]
        with suppress(FileNotFoundError):
            paths += [f"{entry.path}/{SUMMARY}" for entry in os.scandir(self.folder) if entry.is_dir()]
            paths += [entry.path for entry in os.scandir(self.workspace) if entry.name.endswith(".failure")]
        return digest([(path, _stamp(path)) for path in sorted(paths)])

    def worklist(self) -> Worklist:
        with self._lock:
            signature = self.signature()
            if self._worklist is None or self._worklist[0] != signature:
                self._worklist = signature, Worklist(self)
            return self._worklist[1]
