"""Fitting a model's limits on slide files, for `calibrate`."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wsi_npc.batch.isolation import Failure
from wsi_npc.batch.runner import default_slide_workers
from wsi_npc.batch.slide_source import SlideSource
from wsi_npc.batch.spreading import run_jobs
from wsi_npc.cohort.diagnoses import DiagnosisMap
from wsi_npc.cohort.names import id_key, listing
from wsi_npc.cohort.provenance import OTHER_HOSPITAL_ADVICE, LeakGuard, Specimen
from wsi_npc.cohort.splits import read_split
from wsi_npc.errors import InputError, SlideError
from wsi_npc.evaluation.limit_fitting import Observation
from wsi_npc.inference.call import Call, Findings
from wsi_npc.inference.scanning import scan_plan
from wsi_npc.results.method import Method
from wsi_npc.runtimes.predictor import shared_predictor
from wsi_npc.settings import Compute
from wsi_npc.tiling.plan import plan_patches

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    source: SlideSource
    specimen: Specimen
    diseased: bool


def choose_slides(
    sources: Sequence[SlideSource], mapping: DiagnosisMap, guard: LeakGuard, tested: Collection[str]
) -> list[Candidate]:
    """The diagnosed slides that the model did not train on. Those kept for its test stay so, if they can be spared."""
    if question := mapping.question():
        raise InputError(question)
    chosen, trained = [], []
    for source in sources:
        if (diseased := mapping.diseased(source.record.label)) is None:
            continue
        specimen = Specimen(source.record, source.inputs().fingerprint)
        if guard.role_of(specimen) == "training":
            trained.append(source.slide_id)
        else:
            chosen.append(Candidate(source, specimen, diseased))
    if trained:
        log.warning("Leaving out %s, whose patients the model trained on. %s", listing(trained), OTHER_HOSPITAL_ADVICE)
    untested = [candidate for candidate in chosen if id_key(candidate.source.slide_id) not in tested]
    if len(untested) < len(chosen) and _has_both(untested):
        log.info("Leaving out %d slides of the test set, so that `evaluate` can use them.", len(chosen) - len(untested))
        return untested
    if not _has_both(chosen):
        raise InputError(
            f"Fitting needs slides with and without {mapping.positive}, and {len(chosen)} of these slides have a "
            "diagnosis and were not trained on. Add such slides, or their diagnoses."
        )
    return chosen


def _has_both(candidates: Sequence[Candidate]) -> bool:
    return len({candidate.diseased for candidate in candidates}) == 2


def test_slides(splits: Path, fold: int | None) -> set[str]:
    if not splits.exists():
        return set()
    return {id_key(row.slide_id) for row in read_split(splits).rows if row.split == "test" and row.fold == fold}


def observe_files(candidates: Sequence[Candidate], method: Method, compute: Compute) -> list[Observation]:
    outcomes: dict[str, Findings | Failure] = {}
    jobs = {candidate.source.slide_id: partial(_findings, candidate.source, method) for candidate in candidates}
    workers = default_slide_workers(method.device)
    run_jobs(jobs, compute, outcomes.__setitem__, default_workers=workers, device=method.device)
    observations = []
    for candidate in candidates:
        outcome = outcomes[candidate.source.slide_id]
        if isinstance(outcome, Failure):
            raise InputError(f"The slide {candidate.source.slide_id} failed, so nothing was fitted. {outcome.reason}")
        observations.append(Observation(candidate.source.record, candidate.diseased, outcome))
    return observations


def _findings(source: SlideSource, method: Method) -> Findings:
    assert method.point is not None
    predictor = shared_predictor(method.folder, method.card.identity, method.precision, method.device)
    with source.open() as slide:
        result = scan_plan(
            plan_patches(slide, method.scale, method.selection), predictor, method.point, source.slide_id
        )
    if result.facts.problem:
        raise SlideError(result.facts.problem)
    return Call(result, method.point).findings
