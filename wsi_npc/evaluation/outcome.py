"""A finished evaluation of one model or of several folds: slides and patients first, then patches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from wsi_npc.cohort.diagnoses import DiagnosisMap, MappedDiagnosis
from wsi_npc.evaluation.cases import Case, by_patient
from wsi_npc.evaluation.diagnostic import Accuracy, accuracy_of
from wsi_npc.evaluation.scored import ScoredPatches
from wsi_npc.files import ascii_units, csv_text
from wsi_npc.models.card import ModelCard
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.schema import Stamp
from wsi_npc.settings import TestedSubset
from wsi_npc.store.checked_split import PATCH_SPLIT_NOTICE
from wsi_npc.store.store import Store

METRICS, PREDICTIONS = "metrics.json", "predictions.csv"
VALIDATION_NOTICE = "These are validation figures, not test figures: this subset may have tuned the model."
_CASE_COLUMNS = ("site", "fold", "diagnosis", "diseased", "call", "score", "outcome", "why_unscored", "reason")


class SlideLevel(Accuracy):
    """The part of metrics.json that is about calls. `excluded` gives the reason for each slide that is not scored."""

    positive: str | None
    limits: list[str]
    sites: dict[str, Accuracy]
    diagnoses: list[MappedDiagnosis]
    not_scored: str | None
    excluded: dict[str, str]
    cases: list[Case]


@dataclass(frozen=True)
class Evaluation:
    """`points` goes with `cards`. `missing` has the reason for each slide that could not be tested at all."""

    store: Store
    cards: Sequence[ModelCard]
    points: Sequence[OperatingPoint | None]
    patches: ScoredPatches | None
    cases: Sequence[Case]
    mapping: DiagnosisMap | None
    missing: Mapping[str, str]
    subset: TestedSubset
    by_patch: bool
    precision: str

    @cached_property
    def patients(self) -> list[Case]:
        return by_patient(self.cases)

    @cached_property
    def slide_level(self) -> SlideLevel:
        question = self.mapping.question() if self.mapping and self.cases else None
        scored = [] if question else list(self.cases)
        sites = sorted({case.site for case in scored if case.site})
        overall = accuracy_of(scored)
        limits = [
            point.description() if card.fold is None else f"Fold {card.fold}: {point.description()}"
            for card, point in zip(self.cards, self.points, strict=True)
            if point and self.cases
        ]
        return SlideLevel(
            slides=overall.slides,
            patients=overall.patients,
            positive=self.mapping.positive if self.mapping else None,
            limits=limits,
            sites={site: accuracy_of([case for case in scored if case.site == site]) for site in sites},
            diagnoses=list(self.mapping.rows.values()) if self.mapping else [],
            not_scored=question,
            excluded={**self.missing, **{c.slide_id: c.why_unscored for c in self.cases if c.why_unscored}},
            cases=sorted(self.cases, key=lambda case: case.suspicion),
        )

    @cached_property
    def notices(self) -> list[str]:
        notices = [PATCH_SPLIT_NOTICE] if self.by_patch else []
        notices += [VALIDATION_NOTICE] if self.subset == "val" else []
        notices += [notice for card in self.cards for notice in card.notices]
        notices += [point.description() for point in self.points if self.cases and point and point.limits is None]
        if self.slide_level.not_scored:
            notices.append(f"Calls are not scored. {self.slide_level.not_scored}")
        return list(dict.fromkeys(notices))

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """metrics.json, which `evaluate` also returns."""
        return {
            **self.slide_level.model_dump(mode="json"),
            **(self.patches.metrics() if self.patches else {"patches": 0}),
            "subset": self.subset,
            "split_by_patch": self.by_patch,
            "synthetic": any(card.synthetic for card in self.cards),
            "notices": self.notices,
            "models": [{"name": card.name, "identity": card.identity, "fold": card.fold} for card in self.cards],
            "settings": self.store.settings.model_dump() | {"precision": self.precision},
            "made": Stamp.today().model_dump(),
        }

    def tables(self) -> dict[str, str]:
        subset = f"{self.subset}, split by patch" if self.by_patch else self.subset
        tables = {PREDICTIONS: self.patches.csv(subset)} if self.patches else {}
        if not self.cases:
            return tables
        level = self.slide_level
        groups = {"all": level, **{f"site {site}": accuracy for site, accuracy in level.sites.items()}}
        return tables | {
            "slides.csv": _case_table(level.cases, "slide_id", "patient_id"),
            "patients.csv": _case_table(self.patients, "patient_id", "slides", "slide_id"),
            "figures.csv": _figures_table(groups),
            "excluded.csv": csv_text(("slide_id", "reason"), sorted(level.excluded.items())),
        }


def _case_table(cases: Sequence[Case], *first: str) -> str:
    columns = (*first, *_CASE_COLUMNS)
    plain = (replace(case, reason=ascii_units(case.reason)) for case in cases)
    return csv_text(columns, ([getattr(case, name) for name in columns] for case in plain))


def _figures_table(groups: Mapping[str, Accuracy]) -> str:
    rows: list[list[object]] = []
    for group, accuracy in groups.items():
        for unit, figures in (("slides", accuracy.slides), ("patients", accuracy.patients)):
            for name, figure in figures or ():
                value, bounds = (figure, None) if isinstance(figure, int) else (figure.value, figure.interval)
                rows.append([group, unit, name, value, *(bounds or (None, None))])
    return csv_text(("group", "unit", "figure", "value", "low", "high"), rows)
