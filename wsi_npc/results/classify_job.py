"""Classifying one slide."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from wsi_npc.batch.isolation import Failure
from wsi_npc.batch.slide_source import SlideSource
from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.provenance import Specimen
from wsi_npc.errors import InputError
from wsi_npc.files import digest, locked, published_folder, refuse_foreign_folder
from wsi_npc.inference.slide_result import classify_plan
from wsi_npc.models.card import ModelCard
from wsi_npc.reports.slide_page import RESULT_FILES, result_files
from wsi_npc.results.summary import summarise
from wsi_npc.results.worklist import SUMMARY, Entry, Results
from wsi_npc.runtimes.predictor import shared_predictor
from wsi_npc.settings import Precision, Scale, Selection
from wsi_npc.tiling.plan import plan_patches

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Method:
    folder: Path
    card: ModelCard
    scale: Scale
    selection: Selection
    positive: str | None
    precision: Precision
    device: str

    def settings(self) -> dict[str, Any]:
        chosen = {"model": self.card.identity, "positive": self.positive, "precision": self.precision}
        return chosen | asdict(self.scale) | asdict(self.selection)


@dataclass(frozen=True)
class ClassifyJob:
    results: Results
    source: SlideSource
    method: Method
    diseased: bool | None
    overwrite: bool

    def pending(self) -> bool:
        folder = self.results.folder / self.source.slide_id
        refuse_foreign_folder(folder, SUMMARY, "a slide's results")
        held = self.results.summary(self.source.slide_id)
        if held is None or self.overwrite or held.get("problem"):
            return True
        state = self.source.since(held["inputs"])
        changes = [key for key, value in self.method.settings().items() if held["settings"].get(key) != value]
        if changes or state == "changed":
            what = ", ".join(changes) or "the slide's data or resolution"
            raise InputError(
                f"{folder} holds other results ({what} changed). Choose another --out, or pass --overwrite."
            )
        record = self.source.record
        known = record.patient_id, record.site, record.label, self.diseased
        relisted = self.source.listed and known != tuple(
            held[key] for key in ("patient_id", "site", "diagnosis", "diseased")
        )
        moved = held["path"] != str(self.source.file.path) and not Path(held["path"]).exists()
        return state != "same" or relisted or moved or not all((folder / name).exists() for name in RESULT_FILES)

    def run(self) -> Failure | None:
        name = self.source.slide_id
        with locked(self.results.workspace, name):
            if not self.pending():
                return None
            summary, files = self._classify()
            with published_folder(self.results.folder / name, self.results.workspace / digest(name)) as draft:
                for file, content in files.items():
                    (draft / file).write_bytes(content)
            self.results.clear_failure(name)
        verdict = f"{summary['call']}. " if summary["call"] else ""
        log.info(
            "%s: %s%s (%d patches, %s reader)", name, verdict, summary["reason"], summary["patches"], summary["reader"]
        )
        if summary["seen_by_model"]:
            log.warning("%s: the model was trained or validated on this slide or patient.", name)
        return Failure(summary["problem"], listed=False) if summary["problem"] else None

    def _classify(self) -> tuple[Entry, dict[str, bytes]]:
        method, identity = self.method, self.source.identity()
        record, diseased = self.source.record, self.diseased
        held = self.results.summary(record.slide_id)
        if held and not self.source.listed and held["inputs"]["fingerprint"] == identity["fingerprint"]:
            record = SlideRecord(record.slide_id, held["patient_id"], held["diagnosis"], held["site"])
            diseased = held["diseased"] if held["positive"] == method.positive else None
        with ThreadPoolExecutor(1) as loader:
            predictor = loader.submit(
                shared_predictor, method.folder, method.card.identity, method.precision, method.device
            )
            with self.source.open() as slide:
                plan = plan_patches(slide, method.scale, method.selection)
                result = classify_plan(plan, predictor.result(), method.positive, record.slide_id)
                seen = method.card.trained_on.role_of(Specimen(record, identity["fingerprint"]))
                summary = summarise(result, record, seen) | {
                    "diseased": diseased,
                    "settings": method.settings(),
                    "inputs": identity,
                }
                return summary, result_files(result, summary)

    def record_failure(self, reason: str) -> None:
        seen = self.method.card.trained_on.role_of(Specimen(self.source.record, ""))
        self.results.record_failure(self.source.record, reason, {"diseased": self.diseased, "seen_by_model": seen})
