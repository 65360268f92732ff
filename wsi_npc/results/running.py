"""A run of `classify`: enrol the slides, do them, and bring the worklist up to date whatever happens."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wsi_npc.batch.isolation import Failure, attempt
from wsi_npc.batch.runner import BatchReport, run_slides
from wsi_npc.batch.slide_source import SlideSource
from wsi_npc.cohort.diagnoses import Diagnoses, DiagnosisMap
from wsi_npc.cohort.manifest import Manifest
from wsi_npc.cohort.names import id_key, listing
from wsi_npc.cohort.provenance import NO_KEY_NOTICE, OTHER_HOSPITAL_ADVICE, LeakGuard, Specimen
from wsi_npc.results.classify_job import ClassifyJob, DrawReport
from wsi_npc.results.folder import Results
from wsi_npc.results.method import Method
from wsi_npc.results.model_places import remember_model
from wsi_npc.results.roster import Roster
from wsi_npc.results.schema import FailedSlide
from wsi_npc.results.tables import enrol, write_worklist
from wsi_npc.results.worklist import Worklist
from wsi_npc.settings import Compute

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pages:
    slide: DrawReport
    failure: Callable[[FailedSlide], str]
    worklist: Callable[[Worklist], str]


@dataclass(frozen=True)
class Run:
    """`diagnoses` is what the user says in this run."""

    results: Results
    method: Method
    pages: Pages
    manifest: tuple[Path, Manifest] | None = None
    diagnoses: Diagnoses = Diagnoses()
    other_hospital: bool = False

    def classify(self, sources: Sequence[SlideSource], compute: Compute, overwrite: bool) -> BatchReport:
        method = self.method
        from_model = method.point.diagnoses if method.point else Diagnoses()
        slide_ids = [source.slide_id for source in sources]
        roster = enrol(self.results, slide_ids, self.manifest, from_model, self.diagnoses)
        remember_model(self.results, method.card.identity, method.folder)
        guard = LeakGuard(method.card.trained_on, method.folder, self.other_hospital)
        sources = [_as_enrolled(source, roster) for source in sources]
        self._warn(sources, guard)
        jobs = {s.slide_id: ClassifyJob(self.results, s, method, guard, self.pages.slide, overwrite) for s in sources}

        def finished(slide_id: str, failure: Failure | None) -> None:
            if failure is None:
                self.results.clear_failure(slide_id)
            elif not failure.has_outputs and not (failure.wrong_input and self.results.holds(slide_id)):
                attempt(lambda: jobs[slide_id].record_failure(failure.reason, self.pages.failure))

        try:
            return run_slides(list(jobs.values()), compute, method.device, finished)
        finally:
            _report_scoring(write_worklist(self.results, self.pages.worklist))

    def _warn(self, sources: Sequence[SlideSource], guard: LeakGuard) -> None:
        for notice in self.method.card.notices:
            log.warning(notice)
        if self.method.point and self.method.point.limits is None:
            log.warning("%s `wsi-npc calibrate` fits them.", self.method.point.description())
        if guard.lacks_keys:
            log.warning(NO_KEY_NOTICE)
        if seen := [source.slide_id for source in sources if guard.role_of(Specimen(source.record, ""))]:
            log.warning(
                "The model knows the IDs of %s, so they are not scored. %s", listing(seen), OTHER_HOSPITAL_ADVICE
            )
        if self.manifest and (unlisted := [source.slide_id for source in sources if not source.listed]):
            log.warning("%s has no row for %s. They are classified all the same.", self.manifest[0], listing(unlisted))


def _as_enrolled(source: SlideSource, roster: Roster) -> SlideSource:
    """An earlier run's manifest still says whose slide it is."""
    record = roster.records.get(id_key(source.slide_id))
    if source.listed or record is None:
        return source
    return replace(source, record=replace(record, slide_id=source.slide_id), mpp=source.mpp or record.mpp)


def _report_scoring(worklist: Worklist) -> None:
    for group in worklist.cohort.groups:
        if group.diagnoses:
            log.info("%s", DiagnosisMap(str(group.maker.settings.positive), {d.diagnosis: d for d in group.diagnoses}))
        if group.not_scored:
            log.warning("Calls are not scored. %s", group.not_scored)
