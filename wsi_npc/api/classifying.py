"""`wsi-npc classify`: slides into heatmaps, calls and a worklist."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from wsi_npc.batch.isolation import Failure, attempt
from wsi_npc.batch.runner import BatchReport, run_jobs, slide_workers
from wsi_npc.batch.slide_source import SlideSource, slide_sources
from wsi_npc.cohort.names import id_key, listing
from wsi_npc.errors import InputError
from wsi_npc.machine import gpu_count, resolve_device
from wsi_npc.models.card import SYNTHETIC_NOTICE, ModelCard, read_card
from wsi_npc.results.classify_job import ClassifyJob, Method
from wsi_npc.results.worklist import Results
from wsi_npc.settings import MODEL, RESULTS, Compute, Precision, Scale, Selection, StrPath

log = logging.getLogger(__name__)

DEFAULT_POSITIVE = "NPC"


def classify(
    paths: StrPath | Iterable[StrPath],
    out: StrPath = RESULTS,
    *,
    model: StrPath = MODEL,
    positive: str | None = None,
    positive_diagnoses: Collection[str] = (),
    mpp: float | None = None,
    objective: float | None = None,
    selection: Selection = Selection(),
    slide_mpp: float | None = None,
    manifest: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    precision: Precision = "auto",
    device: str = "auto",
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> BatchReport:
    """Classify slides. `mpp` and `objective` are for a model with no recorded scale. Finished slides are skipped."""
    card = read_card(Path(model))
    card.check_files(Path(model))
    if not compute.scheduler:
        resolve_device(device)
    method = Method(
        Path(model).absolute(),
        card,
        model_scale(card, mpp, objective),
        selection,
        positive_class(card, positive),
        precision,
        device,
    )
    sources = slide_sources(paths, slide_mpp, manifest, columns)
    diseased = diseased_slides(sources, method.positive, positive_diagnoses)
    results, report, jobs = Results(Path(out).absolute()), BatchReport(), {}
    results.claim()
    if card.synthetic:
        log.warning(SYNTHETIC_NOTICE)
    every = {
        source.slide_id: ClassifyJob(results, source, method, diseased.get(source.slide_id), overwrite)
        for source in sources
    }

    def finished(slide_id: str, result: object) -> None:
        report.add(slide_id, result)
        if isinstance(result, Failure) and result.listed:
            every[slide_id].record_failure(result.reason)

    try:
        for slide_id, job in every.items():
            pending = attempt(job.pending)
            if isinstance(pending, Failure):
                finished(slide_id, pending)
            elif pending:
                jobs[slide_id] = job.run
            else:
                results.clear_failure(slide_id)
                report.skipped.append(slide_id)
        workers = slide_workers() if device == "cpu" else gpu_count() or slide_workers()
        run_jobs(jobs, compute, finished, default_workers=workers, alone=len(sources) == 1)
    finally:
        results.write_worklist()
    log.info("Wrote %s. Run `wsi-npc view %s` to look at the slides.", Path(out, "index.html"), out)
    return report


def model_scale(card: ModelCard, mpp: float | None, objective: float | None) -> Scale:
    asked = replace(card.scale, mpp=mpp, objective=objective)
    if card.scale.known and asked.known and asked != card.scale:
        raise InputError(f"The model was trained on {card.scale} and must be used so. Leave out --mpp and --objective.")
    if not card.scale.known and not asked.known:
        raise InputError("The model does not know its patches' scale. Give their µm/px with --mpp, or use --objective.")
    return card.scale if card.scale.known else asked


def positive_class(card: ModelCard, name: str | None, option: str = "--positive") -> str | None:
    usual = card.operating_point.positive if card.operating_point else DEFAULT_POSITIVE
    found = next((known for known in card.classes if id_key(known) == id_key(name or usual)), None)
    if name and not found:
        raise InputError(f"{option} {name} is not one of the model's classes: {listing(card.classes, 30)}.")
    return found


def diseased_slides(
    sources: Iterable[SlideSource], positive: str | None, diagnoses: Collection[str]
) -> dict[str, bool]:
    """Whether each slide with a diagnosis has the disease. Empty where the manifest's words are not understood."""
    labels = {source.slide_id: source.record.label for source in sources if source.record.label}
    if not labels or positive is None:
        return {}
    wanted = set(map(id_key, diagnoses or [positive]))
    if not diagnoses and not wanted & set(map(id_key, labels.values())):
        log.warning(
            "No diagnosis (%s) is %s, so calls are not scored. Name those that are with --positive-diagnosis.",
            *(listing(sorted(set(labels.values()))), positive),
        )
        return {}
    return {slide_id: id_key(label) in wanted for slide_id, label in labels.items()}
