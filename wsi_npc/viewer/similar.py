"""Patches like a given one, in every slide whose features are at hand."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsi_npc.errors import InputError
from wsi_npc.results.reviews import result_version
from wsi_npc.results.schema import Summary
from wsi_npc.viewer.adapting import Adapting, same_scale
from wsi_npc.viewer.feature_cache import read_features
from wsi_npc.viewer.offers import directions, most_alike

_SHOWN, _FEWEST_PER_SLIDE = 24, 3


@dataclass(frozen=True)
class Match:
    slide_id: str
    version: str
    x: int
    y: int
    extent: int
    likeness: float


@dataclass(frozen=True)
class Search:
    """Counts of slides. Those that are `unsearched` have no features yet, and none on the way."""

    matches: list[Match]
    searched: int
    reading: int
    unreadable: int
    unsearched: int


def search(adapting: Adapting, shown: Summary, point: tuple[int, int], cohort: Sequence[Summary], reach: int) -> Search:
    """Also begins to read the slides that lack features among the first `reach` of the cohort."""
    model, cache = adapting.model_of(shown), adapting.features
    own = read_features(cache.require(shown, model))
    distances = abs(own.coords + shown.grid.extent // 2 - point).max(1)
    row = int(distances.argmin())
    if distances[row] > shown.grid.extent:
        raise InputError("No patch was assessed here. Point at tissue under the heatmap.")
    others = [s for s in cohort if s.slide_id != shown.slide_id and s.patches and same_scale(s, shown)]
    at_hand = [shown, *(summary for summary in others if cache.path(summary, model).exists())]
    known = {summary.slide_id for summary in at_hand}
    begun = [cache.start(summary, model, urgent=False) for summary in others[:reach] if summary.slide_id not in known]
    unreadable = sum(future.done() and future.result() is not None for future in begun)

    wanted, matches = directions(own.features[[row]], own.features)[0], []
    per_slide = max(_FEWEST_PER_SLIDE, _SHOWN // len(at_hand))
    for summary in at_hand:
        slide = read_features(cache.path(summary, model))
        is_other = np.any(slide.coords != own.coords[row], 1) | (summary is not shown)
        rows, cosines = most_alike(wanted, directions(slide.features[is_other], own.features), per_slide)
        version, extent = result_version(summary), summary.grid.extent
        for (x, y), cosine in zip(slide.coords[is_other][rows].tolist(), cosines.tolist(), strict=True):
            matches.append(Match(summary.slide_id, version, x, y, extent, cosine))
    matches.sort(key=lambda match: -match.likeness)
    unsearched = len(others) + 1 - len(at_hand) - len(begun)
    return Search(matches[:_SHOWN], len(at_hand), len(begun) - unreadable, unreadable, unsearched)
