"""A model's card.html."""

from wsi_npc.inference.limits import UNFITTED, score_of, upper_weight
from wsi_npc.models.card import ModelCard
from wsi_npc.reports.style import render
from wsi_npc.training.record import TrainingRecord

_AREAS_MM2 = (1, 10, 50, 200)


def card_page(card: ModelCard, record: TrainingRecord | None) -> str:
    point = card.operating_point
    limits = (point and point.limits) or UNFITTED
    uppers = {area: score_of(upper_weight(limits, area)) for area in _AREAS_MM2}
    lower = score_of(limits.lower)
    return render("card.html", card=card, record=record, point=point, lower=lower, uppers=uppers, notices=card.notices)
