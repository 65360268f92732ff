"""Classifying one slide."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from wsi_npc.batch.isolation import Failure
from wsi_npc.batch.runner import Work
from wsi_npc.batch.slide_source import SlideSource
from wsi_npc.cohort.provenance import LeakGuard, Role, Specimen
from wsi_npc.errors import InputError
from wsi_npc.files import json_text
from wsi_npc.inference.call import Call
from wsi_npc.inference.scanning import needs_exact_scores, scan_plan
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.ownership import Files, refuse_foreign_folder
from wsi_npc.results.exports import exports
from wsi_npc.results.folder import LAYERS, SLIDE_FILES, SUMMARY, Results
from wsi_npc.results.method import Method
from wsi_npc.results.schema import FailedSlide, Summary
from wsi_npc.results.summary import summarise
from wsi_npc.runtimes.predictor import shared_predictor
from wsi_npc.slides.slide import Slide
from wsi_npc.tiling.plan import plan_patches

log = logging.getLogger(__name__)


class DrawReport(Protocol):
    """Makes a slide's pictures and page. It reads a few regions of the slide."""

    def __call__(self, result: SlideResult, call: Call | None, summary: Summary, slide: Slide) -> Files: ...


class _Step(Enum):
    SCAN = auto()
    CALL_AGAIN = auto()  # from the saved layers


@dataclass(frozen=True)
class ClassifyJob:
    results: Results
    source: SlideSource
    method: Method
    guard: LeakGuard
    draw: DrawReport
    overwrite: bool

    @property
    def slide_id(self) -> str:
        return self.source.slide_id

    def lock(self) -> AbstractContextManager[None]:
        return self.results.publisher(self.slide_id).lock()

    def work_left(self) -> Work:
        if self.results.publisher(self.slide_id).was_interrupted:
            return Work.ISOLATED
        if not self.results.holds(self.slide_id):
            refuse_foreign_folder(self.results.folder / self.slide_id, LAYERS, "a slide's results")
        if self._step(self.results.summary(self.slide_id)) is None:
            return Work.NONE
        if not self.overwrite:
            fix = "Move or rename it, or pass --overwrite, which keeps it under another name."
            self.results.claim(self.slide_id).refuse_to_replace(SLIDE_FILES, fix)
        return Work.ISOLATED

    def _step(self, held: Summary | None) -> _Step | None:
        if held is None or self.overwrite or held.problem:
            return _Step.SCAN
        state, changes = self.source.since(held.inputs), self.method.changes_since(held.settings)
        if changes or state == "changed":
            what = ", ".join(changes) or "the slide's data, resolution or --tissue"
            raise InputError(
                f"{self.results.folder / self.slide_id} holds other results ({what} changed). "
                "Choose another --out, or pass --overwrite."
            )
        if state != "same" or not self.results.is_complete(held):
            return _Step.SCAN
        if self._is_up_to_date(held):
            return None
        return _Step.SCAN if held.format_version == 1 else _Step.CALL_AGAIN

    def _is_up_to_date(self, held: Summary) -> bool:
        record, point = self.source.record, self.method.point
        if held.format_version == 1:
            same_rule = point is None or (point.limits is None and point.threshold == held.threshold)
        else:
            same_rule = (held.rule, held.study) == (self.method.maker.rule, self.method.study)
        same_person = (held.patient_id, held.site, held.diagnosis) == (record.patient_id, record.site, record.label)
        moved = held.path != str(self.source.file.path) and not Path(held.path).exists()
        return same_rule and same_person and not moved and held.seen_by_model == self._seen(held.inputs.fingerprint)

    def _seen(self, fingerprint: str) -> Role | None:
        return self.guard.role_of(Specimen(self.source.record, fingerprint))

    def run(self) -> Failure | None:
        method, inputs = self.method, self.source.inputs()
        result = self._saved_result()
        with ThreadPoolExecutor(1) as helper:
            model = method.folder, method.card.identity, method.precision, method.device
            predictor = helper.submit(shared_predictor, *model) if result is None else None
            with self.source.open() as slide:
                if predictor is not None:
                    region = self.source.tissue_region(slide)
                    plan = plan_patches(slide, method.scale, method.selection, tissue_region=region)
                    result = scan_plan(plan, predictor.result(), method.point, self.slide_id)
                assert result is not None
                call = Call(result, method.point) if method.point else None
                inputs, seen = self.source.with_resolution(inputs, slide), self._seen(inputs.fingerprint)
                summary = summarise(result, call, method, self.source.record, seen, slide.path, inputs)
                tables = helper.submit(exports, result, call, inputs.fingerprint)
                files = {**self.draw(result, call, summary, slide), **tables.result()}
        described = json_text(summary.model_dump(mode="json", exclude={"diseased"}))
        self.results.publish(self.slide_id, files | {LAYERS: result.to_bytes(), SUMMARY: described})
        self.results.clear_failure(self.slide_id)
        _announce(summary)
        return Failure(summary.problem, has_outputs=True) if summary.problem else None

    def _saved_result(self) -> SlideResult | None:
        held, point = self.results.summary(self.slide_id), self.method.point
        if held is not None and self._step(held) is _Step.CALL_AGAIN:
            with suppress(InputError):
                result = self.results.result(held)
                return None if point and needs_exact_scores(result, point) else result
        return None

    def record_failure(self, reason: str, page: Callable[[FailedSlide], str]) -> None:
        """An earlier call must not stand beside the failure."""
        record = self.source.record
        failed = FailedSlide(
            slide_id=self.slide_id,
            patient_id=record.patient_id,
            site=record.site,
            diagnosis=record.label,
            seen_by_model=self._seen(""),
            reason=reason,
            maker=self.method.maker,
        )
        self.results.record_failure(failed)
        if self.results.holds(self.slide_id):
            with self.lock():
                self.results.withdraw(self.slide_id, page(failed))


def _announce(summary: Summary) -> None:
    verdict = f"{summary.call}. " if summary.call else ""
    details = f"{summary.patches} patches, {summary.reader} reader"
    log.info("%s: %s%s (%s)", summary.slide_id, verdict, summary.reason, details)
    if summary.seen_by_model:
        log.warning("%s: the model was trained or validated on this slide or patient.", summary.slide_id)
