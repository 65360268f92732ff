"""summary.json, and the record of a slide that failed."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from wsi_npc.batch.slide_source import SlideInputs
from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.provenance import Role
from wsi_npc.errors import InputError
from wsi_npc.files import content_digest
from wsi_npc.inference.call import Status
from wsi_npc.schema import Stamp, Strict
from wsi_npc.settings import Precision
from wsi_npc.tiling.grid import Grid

FORMAT_VERSION = 2


class RunSettings(Strict):
    """What must stay the same for a slide's layers to be the same."""

    model: str
    positive: str | None
    precision: Precision
    patch_size: int
    mpp: float | None
    objective: float | None
    overlap: float
    min_tissue: float
    max_blur: float


class Maker(Strict):
    """What made a call. `rule` is a hash of its threshold and limits, and `study` is shared by a study's folds."""

    settings: RunSettings
    rule: str | None = None
    study: str | None = None

    @property
    def key(self) -> str:
        """Calls with the same key may be pooled."""
        return self.study or content_digest(self.model_dump(mode="json", include={"settings", "rule"}))[:8]


class Bounds(Strict):
    x: int
    y: int
    width: int
    height: int


class FocusSummary(Bounds):
    area_mm2: float
    peak: tuple[int, int]
    score: float
    needs_review: bool


class ClassSummary(Strict):
    patches: int
    area_mm2: float
    share: float
    colour: str


class Excluded(Strict):
    unread: int
    blurred: int
    ink: int


class ModelSummary(Strict):
    name: str
    identity: str
    scale: str
    synthetic: bool
    thresholds: list[float] | None


class LimitsSummary(Strict):
    """In units of the score, for this slide's amount of tissue."""

    lower: float
    upper: float
    fitted: bool
    note: str


class Listed(BaseModel):
    """Who a slide belonged to when it was classified."""

    model_config = ConfigDict(frozen=True)

    slide_id: str
    patient_id: str | None
    site: str | None
    diagnosis: str | None
    seen_by_model: Role | None

    @property
    def record(self) -> SlideRecord:
        return SlideRecord(self.slide_id, self.patient_id, self.diagnosis, self.site)


class FailedSlide(Listed):
    reason: str
    maker: Maker | None = None


class Summary(Listed):
    """Version 1 has no `limits`, `not_assessed_mm2`, `rule` or `made`, and its score is a level of evidence."""

    format_version: int = FORMAT_VERSION
    call: str | None
    status: Status | None
    reason: str
    score: float | None
    positive: str | None
    threshold: float | None
    limits: LimitsSummary | None = None
    smallest_focus_mm2: float | None
    foci: list[FocusSummary]
    patches: int
    tissue_mm2: float
    classes: dict[str, ClassSummary]
    unfamiliar_share: float
    not_assessed_mm2: dict[str, float] = {}
    excluded: Excluded
    unread_coords: list[tuple[int, int]]
    problem: str | None
    notices: list[str]
    model: ModelSummary
    precision: str
    reader: str
    path: str
    source_mpp: float
    bounds: Bounds
    grid: Grid
    settings: RunSettings
    rule: str | None = None
    study: str | None = None
    inputs: SlideInputs
    made: Stamp | None = None
    diseased: bool | None = None

    @property
    def maker(self) -> Maker:
        return Maker(settings=self.settings, rule=self.rule, study=self.study)


def read_summary(path: Path) -> Summary:
    """Raises ValueError for a damaged one. Version 1 needs no migration beyond the defaults above."""
    fields: Any = json.loads(path.read_bytes())
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer wsi-npc. Upgrade wsi-npc to use it.")
    return Summary.model_validate(fields)
