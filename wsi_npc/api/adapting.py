"""`wsi-npc adapt`."""

import logging
from collections.abc import Collection
from pathlib import Path

from wsi_npc.cohort.diagnoses import Diagnoses, DiagnosisMap
from wsi_npc.cohort.provenance import LeakGuard
from wsi_npc.cohort.splits import read_split
from wsi_npc.errors import InputError
from wsi_npc.evaluation.testing import check_scale
from wsi_npc.inference.positive import operating_point
from wsi_npc.inference.stored_model import StoredModel
from wsi_npc.models.card import CARD, ModelCard, read_card
from wsi_npc.models.model_folder import CARD_PAGE, ModelFolder
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.reports.card_page import card_page
from wsi_npc.settings import MODEL, SPLITS, STORE, Scoring, StrPath
from wsi_npc.store.checked_split import CheckedSplit, specimen_of
from wsi_npc.store.store import Store
from wsi_npc.training.adapted_model import lessons_digest, write_adapted
from wsi_npc.training.adapter import Adapter
from wsi_npc.training.lessons import Lesson
from wsi_npc.training.stored_lessons import StoredLessons
from wsi_npc.training.validation import with_limits

log = logging.getLogger(__name__)


def adapt(
    store: StrPath | None = None,
    out: StrPath | None = None,
    *,
    model: StrPath = MODEL,
    results: StrPath | None = None,
    splits: StrPath | None = None,
    fold: int | None = None,
    positive: str | None = None,
    positive_diagnoses: Collection[str] = (),
    scoring: Scoring = Scoring(),
    device: str = "auto",
    overwrite: bool = False,
) -> ModelCard:
    """Make a new model by refitting a model's head to a store's outlines and diagnoses, or to corrections.

    With a split, only its training slides teach, and its validation slides test the change and fit the limits.
    """
    adapter, parent = Adapter(model), StoredModel(model, "auto", device)
    out = Path(out) if out else adapter.folder.resolve().with_name(f"{adapter.folder.resolve().name}-adapted")
    if out.resolve() == adapter.folder.resolve():
        raise InputError("An adapted model does not replace its parent. Choose another --out.")
    point = operating_point(parent.card, positive)
    point = point and OperatingPoint(positive=point.positive, diagnoses=point.diagnoses)
    lessons, others, chosen = _corrections(results, parent), [], None
    if store is not None or results is None:
        opened = Store(store or STORE)
        check_scale(opened, parent.card)
        chosen = _split_of(opened, splits, fold, parent.card)
        if point:
            said = opened.remembered(Diagnoses.from_options(point.positive, positive_diagnoses, scoring))
            point = point.model_copy(update={"diagnoses": point.diagnoses | said})
        lessons += _stored_lessons(opened, chosen, parent, point, {lesson.specimen.fingerprint for lesson in lessons})
    if not lessons:
        raise InputError(
            "There is nothing to learn from. Give a store whose slides have outlines or diagnoses, or paint "
            "corrections in `wsi-npc view` and pass --results."
        )
    if chosen:
        others = StoredLessons(chosen.store, parent).of(chosen.members("val"), chosen.specimens("val"))

    folder = ModelFolder(out)
    with folder.lock():
        if (out / CARD).exists() and not overwrite:
            return _finished_model(out, lessons_digest(parent.card, lessons))
        with folder.draft() as draft:
            card = write_adapted(adapter, lessons, others, draft, out).model_copy(update={"operating_point": point})
            if point and chosen:
                guard = LeakGuard(card.trained_on, out, scoring.other_hospital)
                unseen = [specimen for specimen in chosen.specimens("val") if guard.role_of(specimen) != "training"]
                card, _ = with_limits(StoredModel(draft, "auto", device), point, chosen, unseen, out)
            tested = [lesson.specimen for lesson in others]
            card = card.model_copy(update={"trained_on": card.trained_on.including("validation", tested, out)})
            card.write(draft)
            (draft / CARD_PAGE).write_bytes(card_page(card, None).encode())
    _announce(card, out)
    return card


def _corrections(results: StrPath | None, parent: StoredModel) -> list[Lesson]:
    if results is None:
        return []
    from wsi_npc.results.folder import Results
    from wsi_npc.results.lessons import corrected_lessons

    return list(corrected_lessons(Results(Path(results)), parent))


def _split_of(store: Store, splits: StrPath | None, fold: int | None, card: ModelCard) -> CheckedSplit | None:
    """The usual split counts only if it is of this store: it is often that of the parent's."""
    is_usual = SPLITS.exists() and splits is None and any(r.slide_id in store.slides for r in read_split(SPLITS).rows)
    return CheckedSplit.read(store, splits or SPLITS, fold, card.fold) if splits or is_usual else None


def _stored_lessons(
    store: Store, chosen: CheckedSplit | None, parent: StoredModel, point: OperatingPoint | None, corrected: set[str]
) -> list[Lesson]:
    members = chosen.members("train") if chosen else dict.fromkeys(store.slides)
    specimens = chosen.specimens("train") if chosen else [specimen_of(store, name) for name in members]
    specimens = [specimen for specimen in specimens if specimen.fingerprint not in corrected]
    mapping: DiagnosisMap | None = None
    if point:
        diagnoses = (specimen.record.label for specimen in specimens)
        mapping = point.diagnoses.mapping(diagnoses, point.positive, parent.card.classes)
        if question := mapping.question():
            log.warning("%s Until then, only their outlines teach.", question)
    return StoredLessons(store, parent, mapping).of(members, specimens)


def _finished_model(out: Path, run_digest: str) -> ModelCard:
    card = read_card(out)
    if card.run_digest != run_digest:
        raise InputError(f"{out} holds another model. Choose another --out, or pass --overwrite to replace it.")
    log.info("%s already holds this model. Pass --overwrite to make it again.", out)
    return card


def _announce(card: ModelCard, out: Path) -> None:
    assert card.adaptation is not None
    level = logging.WARNING if card.adaptation.may_be_worse else logging.INFO
    log.log(level, "%s", "\n".join(card.adaptation.sentences()))
    if card.operating_point and not card.operating_point.fit:
        log.warning("The new model's limits are unfitted. Fit them on other patients with `wsi-npc calibrate`.")
    log.info("Wrote %s.", out)
