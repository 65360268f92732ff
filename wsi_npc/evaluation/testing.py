"""Testing one model on a store: who may be tested, and what the model says of their patches and slides."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from wsi_npc.cohort.diagnoses import Diagnoses, DiagnosisMap
from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import id_key, listing
from wsi_npc.cohort.provenance import NO_KEY_NOTICE, OTHER_HOSPITAL_ADVICE, LeakGuard, Specimen
from wsi_npc.errors import InputError, LeakError
from wsi_npc.evaluation.cases import Case
from wsi_npc.evaluation.limit_fitting import outlined
from wsi_npc.evaluation.scored import ScoredPatches, refuse_repeats
from wsi_npc.geometry import Floats
from wsi_npc.inference.call import Call
from wsi_npc.inference.positive import classes_of_outlines
from wsi_npc.inference.stored_model import StoredModel, scan_stored
from wsi_npc.models.card import ModelCard
from wsi_npc.models.decision import labels_of
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.settings import Scoring, StrPath, TestedSubset
from wsi_npc.store.checked_split import CheckedSplit, specimen_of
from wsi_npc.store.patch_set import Members, PatchSet
from wsi_npc.store.slide import StoredSlide
from wsi_npc.store.store import Store

log = logging.getLogger(__name__)

_SCALE_TOLERANCE = 0.1
_WHOLLY_OUTLINED = 0.8


@dataclass(frozen=True)
class TestSet:
    """`by_patch` is true where the model trained on other patches of these slides."""

    store: Store
    members: Members
    records: list[SlideRecord]
    by_patch: bool = False
    unsplit: tuple[str, ...] = ()

    def has_whole_slides(self, card: ModelCard) -> bool:
        """A model that learnt from diagnoses needs to know only which patches are one slide's, not where they lie."""
        settings = self.store.settings
        is_whole = all(chosen is None for chosen in self.members.values())
        are_slides = settings.from_slides or (settings.slides_known and card.scores == "slides")
        return are_slides and not settings.annotated_only and is_whole


def choose_test_set(
    store: Store, card: ModelCard, guard: LeakGuard, splits: StrPath, fold: int | None, subset: TestedSubset
) -> TestSet:
    """Refuses anyone whom the model has seen."""
    check_scale(store, card)
    if guard.lacks_keys:
        log.warning(NO_KEY_NOTICE)
    if subset == "all":
        specimens = [specimen_of(store, name) for name in store.slides]
        _refuse_seen(specimens, guard, subset)
        return TestSet(store, dict.fromkeys(store.slides), [specimen.record for specimen in specimens])
    try:
        chosen = CheckedSplit.read(store, splits, fold, card.fold)
    except InputError as error:
        raise type(error)(f"{error} To test on a whole store, pass --subset all.") from error
    specimens = chosen.specimens(subset)
    by_patch = card.trained_on.patch_split == chosen.digest()
    if not by_patch:
        _refuse_seen(specimens, guard, subset)
    unsplit = tuple(sorted(store.slides.keys() - {row.slide_id for row in chosen.split.rows}))
    return TestSet(store, chosen.members(subset), [specimen.record for specimen in specimens], by_patch, unsplit)


def check_scale(store: Store, card: ModelCard) -> None:
    ours, theirs = store.scale, card.scale
    if card.patch_um:
        ratios = [s.metadata.mpp * ours.patch_size / card.patch_um for s in store.slides.values() if s.metadata.mpp]
    elif theirs.objective and ours.objective:
        ratios = [(ours.patch_size / ours.objective) / (theirs.patch_size / theirs.objective)]
    else:  # An objective's label says nothing of µm/px, so the two rules cannot be compared.
        ratios = [np.inf] if theirs.objective and ours.mpp and store.settings.from_slides else []
    if any(abs(ratio - 1) > _SCALE_TOLERANCE for ratio in ratios):
        raise InputError(f"The model takes patches of {theirs}, but the store has {ours}. Tile to match.")


def _refuse_seen(specimens: list[Specimen], guard: LeakGuard, subset: TestedSubset) -> None:
    allowed = (None, "validation") if subset == "val" else (None,)
    seen = [specimen for specimen in specimens if guard.role_of(specimen) not in allowed]
    if not seen:
        return
    names = (f"{r.slide_id} (patient {r.patient_id})" if r.patient_id else r.slide_id for r, *_ in seen)
    only_by_name = all(guard.role_of(specimen._replace(named=False)) in allowed for specimen in seen)
    raise LeakError(
        f"Testing on {listing(names)} would leak: the model was trained or validated on these slides, their patients "
        f"or identical copies. Use the model's own split and fold. {OTHER_HOSPITAL_ADVICE if only_by_name else ''}"
    )


@dataclass(frozen=True)
class Tested:
    """`patches` is None where none is labelled, and `cases` is empty where slides cannot be called."""

    patches: ScoredPatches | None
    cases: list[Case]


def pooled(folds: Sequence[Tested]) -> Tested:
    patches = [fold.patches for fold in folds if fold.patches]
    cases = [case for fold in folds for case in fold.cases]
    refuse_repeats([case.slide_id for case in cases])
    return Tested(ScoredPatches.join(patches) if patches else None, cases)


def diagnosis_map(
    store: Store,
    records: Sequence[SlideRecord],
    cards: Sequence[ModelCard],
    points: Sequence[OperatingPoint | None],
    positive_diagnoses: Collection[str],
    scoring: Scoring,
) -> DiagnosisMap | None:
    """What was said in training, then what was said about this store. None where no class is positive."""
    positives = sorted({point.positive for point in points if point})
    if len(positives) > 1:
        raise InputError(f"These models look for different classes: {listing(positives)}. Choose one with --positive.")
    if not positives:
        return None
    said = Diagnoses()
    for point in filter(None, points):
        said |= point.diagnoses
    said |= store.remembered(Diagnoses.from_options(positives[0], positive_diagnoses, scoring))
    classes = [name for card in cards for name in card.classes]
    return said.mapping((record.label for record in records), positives[0], classes)


def run_test(model: StoredModel, test: TestSet, point: OperatingPoint | None, mapping: DiagnosisMap | None) -> Tested:
    card, store = model.card, test.store
    labelled = _labelled_patches(test, card, point)
    called = test.records if point and mapping and test.has_whole_slides(card) else []
    if not len(labelled) and not any(record.label for record in called):
        raise InputError("That subset has no labelled patches. Choose another --subset, or make another split.")
    everything = PatchSet(store, test.members, unlabelled=True) if called else labelled
    model.prepare(everything)
    if not called:
        probabilities = model.score(labelled, np.arange(len(labelled))).probabilities
        return Tested(_scored(labelled, probabilities, test, card), [])
    assert point is not None and mapping is not None
    cases, parts = [], [np.empty((0, len(card.classes)), np.float32)]
    numbers = {slide.folder.name: own for slide, _, own in labelled.by_slide(np.arange(len(labelled)))}
    for record in sorted(called, key=lambda record: record.slide_id):
        slide = store.slides[record.slide_id]
        result = scan_stored(slide, model, point)
        parts.append(result.probabilities[numbers.get(record.slide_id, [])])
        diseased = mapping.diseased(record.label)
        if not record.label and card.scores == "patches":
            diseased = _truth_from_outlines(store, slide, point.positive)
        cases.append(_case(record, Call(result, point), diseased, card.fold))
    return Tested(_scored(labelled, np.concatenate(parts), test, card) if len(labelled) else None, cases)


def _labelled_patches(test: TestSet, card: ModelCard, point: OperatingPoint | None) -> PatchSet:
    store = test.store
    if card.scores == "slides":
        as_classes = np.array(classes_of_outlines(store.classes, card.classes, point.positive if point else None), int)
        labelled = PatchSet(store, test.members, [store.classes[label] for label in np.flatnonzero(as_classes >= 0)])
        labelled.classes, labelled.labels = card.classes, as_classes[as_classes >= 0][labelled.labels]
        return labelled
    unknown = [name for name in store.classes if id_key(name) not in map(id_key, card.classes)]
    labelled = PatchSet(store, test.members, card.classes + unknown)
    _check_classes(labelled, card, unknown)
    return labelled


def _check_classes(labelled: PatchSet, card: ModelCard, unknown: list[str]) -> None:
    if len(labelled) and labelled.labels.min() >= len(card.classes):
        raise InputError(f"The model knows {listing(card.classes)}, but the store has {listing(unknown)}. Rename them.")
    if untaught := [name for name in labelled.present_classes() if name in unknown]:
        log.warning("The model was not trained on %s; all such patches count as mistakes.", listing(untaught))


def _truth_from_outlines(store: Store, slide: StoredSlide, positive: str) -> bool | None:
    tumour, free = outlined(store, slide, positive)
    if tumour.any():
        return True
    return False if len(free) and free.mean() >= _WHOLLY_OUTLINED else None


def _case(record: SlideRecord, call: Call, diseased: bool | None, fold: int | None) -> Case:
    return Case(
        slide_id=record.slide_id,
        patient_id=record.patient_id,
        status=call.status,
        score=round(call.score, 6),
        site=record.site,
        diagnosis=record.label,
        diseased=diseased,
        positive=call.point.positive,
        method="test",
        fold=fold,
        reason=call.reason,
    )


def _scored(patches: PatchSet, probabilities: Floats, test: TestSet, card: ModelCard) -> ScoredPatches:
    records = {record.slide_id: record for record in test.records}
    by_slide = [records[slide.folder.name] for slide in patches.slides]
    return ScoredPatches(
        patches.classes,
        [by_slide[index] for index in patches.slide_index],
        patches.patch_number,
        patches.labels,
        labels_of(probabilities, card.calibration),
        np.pad(probabilities, ((0, 0), (0, len(patches.classes) - len(card.classes)))),
    )
