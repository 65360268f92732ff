"""The preview of a head that is refitted with the corrections, and saving it as a model."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from wsi_npc.batch.isolation import Failure
from wsi_npc.cohort.annotations import Outline, label_patches
from wsi_npc.errors import InputError
from wsi_npc.geometry import Floats, Mask
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.models.adaptation import NOTABLE_DRIFT
from wsi_npc.models.card import read_card
from wsi_npc.results.corrections import corrections_of
from wsi_npc.results.model_places import find_model
from wsi_npc.results.schema import Summary
from wsi_npc.results.strokes import painted_slides
from wsi_npc.training.adapter import Adapter
from wsi_npc.training.lessons import CONTEXT_PATCHES
from wsi_npc.viewer.background import Background
from wsi_npc.viewer.catalogue import Catalogue
from wsi_npc.viewer.feature_cache import FeatureCache, Model, outcome_of, read_features
from wsi_npc.viewer.offers import offered_row

_LEAST_OFFERED_TISSUE = 0.5


@dataclass(frozen=True)
class _Labels:
    """`context` has the features of some of the slide's other patches."""

    rows: Mask
    features: Floats
    names: list[str]
    context: Floats


@dataclass(frozen=True)
class Preview:
    """`offer` is the corner of the patch most worth labelling next."""

    result: SlideResult
    offer: list[int] | None
    patches: int
    slides: int
    warnings: list[str]


def same_scale(one: Summary, other: Summary) -> bool:
    return one.model.scale == other.model.scale


class Adapting:
    def __init__(self, catalogue: Catalogue, background: Background, model: Path | None) -> None:
        self._catalogue, self._background, self._given = catalogue, background, model
        self.features = FeatureCache(catalogue, background)
        self._unreadable: dict[Path, str] = {}

    def model_of(self, summary: Summary) -> Model:
        if not summary.patches:
            raise InputError("This slide has no usable patch, so there is nothing to learn from or to compare.")
        return Model(find_model(self._catalogue, summary.model.identity, self._given), summary.model.identity)

    def preview(self, summary: Summary, passed: Sequence[tuple[int, int]] = ()) -> Preview:
        """From the corrections of this slide, and of all that were painted. Raises NotReadyError at first."""
        model = self.model_of(summary)
        adapter, path = _adapter(model), self.features.require(summary, model)
        own = _labels(path, corrections_of(self._catalogue, summary), summary.grid.extent)
        others, warnings = self._labels_elsewhere(summary, model)
        lessons = [lesson for lesson in (own, *others) if lesson.names]
        names = [name for lesson in lessons for name in lesson.names]
        features, result = read_features(path).features, self._catalogue.layers(summary)
        if names:
            labelled = np.concatenate([lesson.features for lesson in lessons])
            context = np.concatenate([lesson.context for lesson in lessons])
            head = adapter.refit(labelled, names, context if len(context) else None)
            facts = result.facts.model_copy(update={"classes": head.classes, "calibration": head.calibration})
            result = replace(result, facts=facts, probabilities=head.probabilities(features))
            if (drift := adapter.drift(head)) > NOTABLE_DRIFT:
                warnings.append(f"This would also relabel about {drift:.0%} of tissue like the training data.")
        eligible = (result.tissue >= _LEAST_OFFERED_TISSUE) & (result.blur <= result.facts.blur_limit)
        for corner in passed:
            eligible &= np.any(result.coords != corner, 1)
        row = offered_row(features, result.probabilities, own.rows, eligible)
        return Preview(result, None if row is None else result.coords[row].tolist(), len(names), len(lessons), warnings)

    def _labels_elsewhere(self, shown: Summary, model: Model) -> tuple[list[_Labels], list[str]]:
        found, left_out = [], []
        slide_ids = sorted(painted_slides(self._catalogue) - {shown.slide_id})
        for summary in filter(None, map(self._catalogue.current, slide_ids)):
            if not summary.patches or not (outlines := corrections_of(self._catalogue, summary)):
                continue
            path = self.features.path(summary, model)
            if not same_scale(summary, shown):
                self._unreadable[path] = "It was classified at another scale."
            if path.exists() or path not in self._unreadable:
                try:
                    found.append(_labels(self.features.require(summary, model), outlines, summary.grid.extent))
                    continue
                except InputError as error:
                    self._unreadable[path] = str(error)
            left_out.append(f"{summary.slide_id} is left out. {self._unreadable[path]}")
        return found, left_out

    def save(self, summary: Summary) -> str:
        """Says what was saved. Raises NotReadyError until then."""
        model = self.model_of(summary)
        future = self._background.submit(model, partial(_save, model.folder, self._catalogue.folder))
        outcome = outcome_of(future, "Saving the new model, and testing it on held-out labels…")
        self._background.forget(model)
        if isinstance(outcome, Failure):
            raise InputError(outcome.reason)
        return str(outcome)


@lru_cache(maxsize=2)
def _adapter(model: Model) -> Adapter:
    return Adapter(model.folder)


@lru_cache(maxsize=256)
def _labels(path: Path, outlines: tuple[Outline, ...], extent: int) -> _Labels:
    slide = read_features(path)
    found = label_patches(outlines, slide.coords, extent)
    rows = found.labels >= 0
    others = np.flatnonzero(~rows)
    context = slide.features[others[:: len(others) // CONTEXT_PATCHES + 1]]
    return _Labels(rows, slide.features[rows], [found.classes[label] for label in found.labels[rows]], context)


def _save(parent: Path, results: Path) -> str:
    from wsi_npc.api.adapting import adapt

    names = (parent.with_name(f"{parent.name}-adapted-{number}") for number in itertools.count(1))
    out = next(name for name in names if not name.exists())
    adapt(model=parent, out=out, results=results)
    adaptation = read_card(out).adaptation
    advice = "To use it, give `wsi-npc classify` that folder as --model."
    return " ".join([f"Saved as {out}.", *(adaptation.sentences() if adaptation else ()), advice])
