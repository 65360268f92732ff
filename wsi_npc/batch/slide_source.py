"""A slide of a batch: its file, its row of the manifest, and whether earlier outputs still fit it."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.records import manifest_records
from wsi_npc.errors import InputError, SlideError
from wsi_npc.settings import MPP_RANGE, StrPath, require_range
from wsi_npc.slides.discovery import SlideFile, find_slides
from wsi_npc.slides.identity import fingerprint, stamp
from wsi_npc.slides.naming import naming_problem
from wsi_npc.slides.slide import Slide

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SlideSource:
    """`listed` says whether `record` comes from a manifest."""

    file: SlideFile
    record: SlideRecord
    listed: bool
    given_mpp: float | None

    @property
    def slide_id(self) -> str:
        return self.file.slide_id

    def open(self) -> Slide:
        if problem := naming_problem(self.slide_id):
            raise SlideError(f"{problem} Rename the slide.")
        slide = Slide(self.file.path, self.given_mpp)
        recorded = slide.description.mpp
        if recorded and self.given_mpp and abs(recorded[0] / self.given_mpp - 1) > 0.05:
            log.warning(
                "%s records %.4g µm/px; using the given %.4g instead.", self.slide_id, recorded[0], self.given_mpp
            )
        return slide

    def identity(self) -> dict[str, Any]:
        return {"stamp": stamp(self.file), "fingerprint": fingerprint(self.file), "given_mpp": self.given_mpp}

    def since(self, identity: Mapping[str, Any]) -> Literal["same", "copied", "changed"]:
        """A slide that was `copied` has new dates and seems the same. It is done again, since it may not be."""
        if identity["given_mpp"] != self.given_mpp:
            return "changed"
        if identity["stamp"] == stamp(self.file):
            return "same"
        return "copied" if identity["fingerprint"] == fingerprint(self.file) else "changed"


def slide_sources(
    paths: StrPath | Iterable[StrPath],
    slide_mpp: float | None,
    manifest: StrPath | None,
    columns: Mapping[str, str] | None,
) -> list[SlideSource]:
    require_range("--slide-mpp", slide_mpp, *MPP_RANGE)
    if columns and manifest is None:
        raise InputError("Column names were given without a manifest. Add --manifest.")
    files = find_slides(paths)
    records = manifest_records(manifest, columns, [file.slide_id for file in files])
    pairs = ((file, records.get(file.slide_id, SlideRecord(file.slide_id))) for file in files)
    return [SlideSource(file, record, bool(records), record.mpp or slide_mpp) for file, record in pairs]
