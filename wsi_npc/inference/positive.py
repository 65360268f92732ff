"""Which class makes a slide positive, and the scale at which a model must be used."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from wsi_npc.cohort.diagnoses import Diagnoses
from wsi_npc.cohort.names import id_key, listing
from wsi_npc.errors import InputError
from wsi_npc.models.card import ModelCard
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.settings import DEFAULT_POSITIVE, Scale

_MALIGNANT = re.compile(r"tumou?r|carcinoma|cancer|malignant")


def named_class(classes: Sequence[str], name: str, option: str = "--positive") -> str:
    for known in classes:
        if id_key(known) == id_key(name):
            return known
    raise InputError(f"{option} {name} is not one of the model's classes: {listing(classes, 30)}.")


def operating_point(card: ModelCard, positive: str | None) -> OperatingPoint | None:
    """The model's own, unless another class is named. None where no class is positive."""
    own = card.operating_point
    if positive is None and own and own.positive in card.classes:
        return own
    if positive is None and id_key(DEFAULT_POSITIVE) not in map(id_key, card.classes):
        return None
    name = named_class(card.classes, positive or DEFAULT_POSITIVE)
    return own if own and own.positive == name else OperatingPoint(positive=name)


def likely_positive(classes: Sequence[str], diagnoses: Iterable[str | None]) -> str | None:
    """NPC, or else the one class that is named as a tumour, or the one that is also a diagnosis of disease."""
    given = {id_key(diagnosis) for diagnosis in diagnoses if diagnosis}
    diseases = [name for name in classes if Diagnoses().meaning(name, "", ()) is None]
    for candidates in (
        [name for name in classes if id_key(name) == id_key(DEFAULT_POSITIVE)],
        [name for name in classes if _MALIGNANT.fullmatch(id_key(name))],
        [name for name in diseases if id_key(name) in given],
    ):
        if len(candidates) == 1:
            return candidates[0]
    return None


def classes_of_outlines(names: Sequence[str], diagnoses: Sequence[str], positive: str | None) -> list[int]:
    """The class, in a model that learnt from diagnoses, of each class that is outlined; −1 where that is unclear.

    Unless the disease is among the names, the others cannot be taken for healthy.
    """
    found = [_class_of_outline(name, diagnoses, positive) for name in names]
    if positive and diagnoses.index(positive) in found:
        return found
    return [label if id_key(name) in map(id_key, diagnoses) else -1 for name, label in zip(names, found, strict=True)]


def _class_of_outline(name: str, diagnoses: Sequence[str], positive: str | None) -> int:
    keys = list(map(id_key, diagnoses))
    if id_key(name) in keys:
        return keys.index(id_key(name))
    healthy = [number for number, known in enumerate(diagnoses) if Diagnoses().meaning(known, "", ()) == "negative"]
    meaning = Diagnoses().meaning(name, positive or "", ())
    if positive and (meaning == "positive" or (_MALIGNANT.fullmatch(id_key(name)) and len(keys) - len(healthy) == 1)):
        return diagnoses.index(positive)
    may_be_disease = _MALIGNANT.search(id_key(name)) or any(key in id_key(name) for key in keys)
    return healthy[0] if healthy and (meaning == "negative" or (meaning is None and not may_be_disease)) else -1


def model_scale(card: ModelCard, mpp: float | None, objective: float | None) -> Scale:
    asked = replace(card.scale, mpp=mpp, objective=objective)
    if card.scale.known and asked.known and asked != card.scale:
        raise InputError(f"The model was trained on {card.scale} and must be used so. Leave out --mpp and --objective.")
    if not card.scale.known and not asked.known:
        raise InputError("The model does not know its patches' scale. Give their µm/px with --mpp, or use --objective.")
    return card.scale if card.scale.known else asked
