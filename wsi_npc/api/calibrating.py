"""`wsi-npc calibrate`: fit the call's limits on diagnosed slides."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from wsi_npc.batch.slide_source import optional_manifest, slide_sources
from wsi_npc.cohort.diagnoses import Diagnoses
from wsi_npc.cohort.names import listing
from wsi_npc.cohort.provenance import LeakGuard
from wsi_npc.errors import InputError
from wsi_npc.evaluation.limit_fitting import USUAL_RATE, fitted_point
from wsi_npc.models.model_folder import ModelFolder
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.reports.card_page import card_page
from wsi_npc.results.calibration import choose_slides, observe_files, test_slides
from wsi_npc.results.method import Method
from wsi_npc.settings import MODEL, SPLITS, Compute, Scoring, Selection, StrPath, require_range
from wsi_npc.training.record import TrainingRecord

log = logging.getLogger(__name__)


def calibrate(
    paths: StrPath | Iterable[StrPath],
    manifest: StrPath,
    *,
    model: StrPath = MODEL,
    sensitivity: float = USUAL_RATE,
    specificity: float = USUAL_RATE,
    positive: str | None = None,
    positive_diagnoses: Collection[str] = (),
    scoring: Scoring = Scoring(),
    splits: StrPath = SPLITS,
    columns: Mapping[str, str] | None = None,
    selection: Selection = Selection(),
    mpp: float | None = None,
    objective: float | None = None,
    slide_mpp: float | None = None,
    override_mpp: bool = False,
    device: str = "auto",
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> OperatingPoint:
    """Store in the model limits that aim to miss 1 − `sensitivity` at most, with 1 − `specificity` false alarms."""
    require_range("--sensitivity", sensitivity, 0.01, 1, " a share")
    require_range("--specificity", specificity, 0.01, 1, " a share")
    method = Method.of(Path(model), positive, mpp, objective, selection, "auto", device)
    card, folder = method.card, ModelFolder(method.folder)
    if card.operating_point and card.operating_point.was_calibrated and not overwrite:
        raise InputError(f"{model} is already calibrated. Pass --overwrite to replace its limits.")
    if method.point is None:
        raise InputError(f"The model has no NPC class. Name one of {listing(card.classes, 30)} with --positive.")
    said = method.point.diagnoses | Diagnoses.from_options(method.positive, positive_diagnoses, scoring)
    point = OperatingPoint(positive=method.point.positive, diagnoses=said)
    sources = slide_sources(paths, optional_manifest(manifest, columns), slide_mpp, override_mpp)
    mapping = said.mapping((source.record.label for source in sources), point.positive, card.classes)
    log.info("%s", mapping)
    guard = LeakGuard(card.trained_on, method.folder, scoring.other_hospital)
    chosen = choose_slides(sources, mapping, guard, test_slides(Path(splits), card.fold))
    observations = observe_files(chosen, replace(method, point=point), compute)
    point = fitted_point(point, observations, "calibrate", sensitivity, specificity)
    trained_on = card.trained_on.including("validation", [candidate.specimen for candidate in chosen], method.folder)
    card = card.model_copy(update={"operating_point": point, "trained_on": trained_on})
    with folder.lock():
        card.check_files(method.folder)  # it may have been trained again meanwhile
        folder.rewrite_card(card, card_page(card, TrainingRecord.read(method.folder)))
    log.info("%s %s", point.description(), point.achievement())
    return point
