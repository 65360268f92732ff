"""`wsi-npc calibrate`: fit the slide call's threshold on validation slides."""

import logging
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from wsi_npc.api.classifying import classify, diseased_slides, positive_class
from wsi_npc.batch.slide_source import slide_sources
from wsi_npc.cohort.names import listing
from wsi_npc.cohort.provenance import Specimen
from wsi_npc.errors import InputError
from wsi_npc.evaluation.diagnostic import threshold_for_sensitivity
from wsi_npc.models.card import read_card
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.results.worklist import Results
from wsi_npc.settings import MODEL, Compute, Selection, StrPath, require_range

log = logging.getLogger(__name__)


def calibrate(
    paths: StrPath | Iterable[StrPath],
    manifest: StrPath,
    *,
    model: StrPath = MODEL,
    sensitivity: float = 0.95,
    positive: str | None = None,
    positive_diagnoses: Collection[str] = (),
    columns: Mapping[str, str] | None = None,
    selection: Selection = Selection(),
    mpp: float | None = None,
    objective: float | None = None,
    slide_mpp: float | None = None,
    device: str = "auto",
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> OperatingPoint:
    """Store in the model the threshold that reaches `sensitivity` on those slides that are its validation slides."""
    require_range("--sensitivity", sensitivity, 0.01, 1, " a share")
    card = read_card(Path(model))
    if card.operating_point and not overwrite:
        raise InputError(f"{model} already has a fitted threshold. Pass --overwrite to replace it.")
    if (positive := positive_class(card, positive)) is None:
        raise InputError(f"The model has no NPC class. Name one of {listing(card.classes, 30)} with --positive.")
    sources = slide_sources(paths, slide_mpp, manifest, columns)
    diseased = diseased_slides(sources, positive, positive_diagnoses)
    chosen = [
        s for s in sources if s.slide_id in diseased and card.trained_on.role_of(Specimen(s.record, "")) == "validation"
    ]
    if len({diseased[source.slide_id] for source in chosen}) < 2:
        raise InputError(
            f"Fitting needs validation slides with and without {positive}, and {len(chosen)} of these slides are the "
            "model's validation slides and have a diagnosis. Add diagnoses, or train with a larger validation set."
        )
    with tempfile.TemporaryDirectory() as scratch:
        report = classify(
            [source.file.path for source in chosen],
            scratch,
            model=model,
            positive=positive,
            mpp=mpp,
            objective=objective,
            selection=selection,
            slide_mpp=slide_mpp,
            manifest=manifest,
            columns=columns,
            positive_diagnoses=positive_diagnoses,
            device=device,
            compute=compute,
        )
        entries = Results(Path(scratch)).entries()
    for name, reason in report.failed.items():
        raise InputError(f"The validation slide {name} failed, so nothing was fitted. {reason}")
    scores = ([entry["score"] for entry in entries if entry["diseased"] is truth] for truth in (True, False))
    threshold = threshold_for_sensitivity(next(scores), next(scores), sensitivity)
    if threshold <= 0:
        raise InputError(f"No threshold finds {sensitivity:.0%} of the {positive} slides. Lower --sensitivity.")
    point = OperatingPoint(positive=positive, threshold=threshold, sensitivity=sensitivity, slides=len(entries))
    card.model_copy(update={"operating_point": point}).write(Path(model))
    log.info("Stored the threshold %.3f, fitted on %d validation slides, in %s.", threshold, len(entries), model)
    return point
