"""The slide's score for a model that learnt from diagnoses, which does not depend on where the patches lie."""

import math

import numpy as np

from wsi_npc.geometry import Floats
from wsi_npc.models.card import Pooling

_SUREST_PATCH, _SUREST_SLIDE = 12.0, 10.0  # in log-odds


def surest_count(patches: float) -> int:
    """5 of 100 patches and 9 of 4,000: few enough for a small focus to fill, and too many for one odd patch."""
    return math.ceil(math.log1p(patches))


def surest_mean(log_odds: Floats, patches: float | None = None) -> float:
    """`patches` is how many the slide has, where these are only some that include its surest."""
    surest = np.sort(log_odds)[::-1][: surest_count(patches or len(log_odds))]
    return float(surest.clip(-_SUREST_PATCH, _SUREST_PATCH).mean()) if len(surest) else -_SUREST_PATCH


def slide_odds(log_odds: Floats, pooling: Pooling) -> float:
    return math.exp(np.clip(pooling.slope * (surest_mean(log_odds) - pooling.centre), -_SUREST_SLIDE, _SUREST_SLIDE))
