"""What a new model's validation slides are used for: its limits, and the check for shortcuts."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wsi_npc.cohort.provenance import Specimen
from wsi_npc.evaluation.limit_fitting import Observation, fitted_point, observe_stored
from wsi_npc.evaluation.metrics import auroc
from wsi_npc.evaluation.shortcuts import Shortcuts
from wsi_npc.inference.stored_model import StoredModel
from wsi_npc.models.card import ModelCard
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.store.checked_split import CheckedSplit
from wsi_npc.training.task import TrainingTask

log = logging.getLogger(__name__)


def with_limits(
    model: StoredModel, point: OperatingPoint, chosen: CheckedSplit, specimens: Sequence[Specimen], out: Path
) -> tuple[ModelCard, list[Observation]]:
    """The card of the model that will lie at `out`, with limits fitted on these slides where they can be."""
    card, settings = model.card, chosen.store.settings
    can_be_called = settings.from_slides or (settings.slides_known and card.scores == "slides")
    specimens = specimens if can_be_called and not chosen.split.by_patch else []
    if card.scores == "slides":  # Its classes are not those of any outlines.
        specimens = [specimen for specimen in specimens if specimen.record.label]
    records = [specimen.record for specimen in specimens]
    mapping = point.diagnoses.mapping((record.label for record in records), point.positive, card.classes)
    if mapping.rows:
        log.info("%s", mapping)
    if question := mapping.question():
        log.warning("%s Until then, only their outlines count towards the limits.", question)
    observations = observe_stored(chosen.store, records, model, point, mapping)
    point = fitted_point(point, observations, "train")
    log.log(logging.INFO if point.fit else logging.WARNING, "%s %s", point.description(), point.achievement())
    used = {seen.record.slide_id for seen in observations} if point.fit else set()
    added = [specimen for specimen in specimens if specimen.record.slide_id in used]
    trained_on = card.trained_on.including("validation", added, out)
    return card.model_copy(update={"operating_point": point, "trained_on": trained_on}), observations


def check_shortcuts(
    task: TrainingTask, training_auroc: float | None, observations: Sequence[Observation]
) -> dict[str, Shortcuts]:
    """For a model that diagnoses have taught. `training_auroc` is cross-validated."""
    supervision, store = task.supervision, task.chosen.store
    if supervision.positive is None or not supervision.diagnoses_used():
        return {}
    positive = supervision.classes.index(supervision.positive)
    taught = [taught for taught in supervision.teaching if taught.is_diagnosed]
    whole = [seen for seen in observations if not seen.from_outlines]
    diseased = [seen.diseased for seen in whole]
    validation_auroc = auroc(np.array(diseased, bool), np.array([seen.findings.weight for seen in whole]))
    measured = {
        "training": Shortcuts.measure(
            [t.slide for t in taught], [t.disease == positive for t in taught], training_auroc
        ),
        "validation": Shortcuts.measure([store.slides[s.record.slide_id] for s in whole], diseased, validation_auroc),
    }
    found = {which: shortcuts for which, shortcuts in measured.items() if shortcuts}
    for which, shortcuts in found.items():
        log.log(logging.WARNING if shortcuts.suspects else logging.INFO, "%s", shortcuts.sentence(which))
    return found
