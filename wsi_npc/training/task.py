"""What one run of `train` learns from, and whom its model will have seen."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from wsi_npc.cohort.names import listing
from wsi_npc.cohort.provenance import Provenance, Specimen, record_provenance
from wsi_npc.files import content_digest
from wsi_npc.geometry import Integers
from wsi_npc.models.card import ModelCard, read_card
from wsi_npc.models.encoders.catalogue import local_folder
from wsi_npc.models.model_files import CARD
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.runtimes.runtime import evenly_spaced
from wsi_npc.store.checked_split import CheckedSplit
from wsi_npc.store.features import StoredEncoder
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.training.mining import DiagnosedPatches
from wsi_npc.training.recipe import Recipe
from wsi_npc.training.supervision import Cohort, Supervision, TaughtSlide

log = logging.getLogger(__name__)

Part = tuple[TaughtSlide, Integers, Integers]  # a slide, places among its training patches, and their labels
_MOST_MINED, _FEWEST_MINED_PER_SLIDE = 32_768, 64


@dataclass(frozen=True)
class TrainingTask:
    """`stored` are the features that took the place of the recipe's encoder, and `start` is the model of --from."""

    chosen: CheckedSplit
    cohort: Cohort
    recipe: Recipe
    out: Path
    stored: StoredEncoder | None = None
    start: Path | None = None

    @cached_property
    def supervision(self) -> Supervision:
        recipe = self.recipe
        if recipe.learner != "patches" and recipe.labels != "outlines":
            if recipe.labels == "diagnoses" and self.cohort.outlines_suffice:
                log.info("This recipe leaves the store's patch labels unused. Add them with --set labels=both.")
            return self.cohort.by_diagnoses(with_outlines=recipe.labels == "both")
        supervision = self.cohort.by_outlines(with_diagnoses=recipe.labels == "both")
        if unseen := [name for name in self.chosen.store.classes if name not in supervision.classes]:
            log.warning("No training patch is %s, so the model cannot predict that.", listing(unseen))
        return supervision

    def patches(self, parts: Sequence[Part]) -> PatchSet:
        """The parts are in the supervision's order, with their places sorted."""
        members = {taught.specimen.record.slide_id: taught.numbers[places] for taught, places, _ in parts}
        patches = PatchSet(self.chosen.store, members, self.supervision.classes, unlabelled=True)
        patches.labels = np.concatenate([patches.labels[:0], *(labels for *_, labels in parts)])
        return patches

    @cached_property
    def training(self) -> PatchSet:
        """The outlined patches. Where there is only one class that they can be, as many again from healthy slides."""
        teaching, background, parts = self.supervision.teaching, self.supervision.background, []
        allowance = -(-sum(taught.outlined for taught in teaching) // max(sum(t.healthy for t in teaching), 1))
        for taught in teaching:
            labels = taught.labels.copy()
            if taught.healthy and background is not None:
                labels[_some_unlabelled(taught, allowance)] = background
            parts.append((taught, np.flatnonzero(labels >= 0), labels[labels >= 0]))
        return self.patches(parts)

    @cached_property
    def diagnosed(self) -> DiagnosedPatches | None:
        """Unlabelled patches to mine: of healthy slides, and of diseased ones where the disease is not outlined."""
        slides = [t for t in self.supervision.teaching if t.is_diagnosed and t.disease not in t.labels]
        slides = [taught for taught in slides if taught.outlined < len(taught.numbers)]
        if not slides or not self.recipe.refit_head or self.supervision.positive is None:
            return None
        parts = []
        for taught in slides:
            places = _some_unlabelled(taught, max(_MOST_MINED // len(slides), _FEWEST_MINED_PER_SLIDE))
            parts.append((taught, places, np.full(len(places), -1 if taught.disease is None else taught.disease)))
        return DiagnosedPatches(self.patches(parts), self.supervision.classes.index(self.supervision.positive))

    @cached_property
    def validation(self) -> PatchSet:
        """The outlined patches, for a model whose classes are the outlines'."""
        by_outlines = self.recipe.learner == "patches" or self.recipe.labels == "outlines"
        return PatchSet(self.chosen.store, self.chosen.members("val") if by_outlines else {}, self.supervision.classes)

    @cached_property
    def specimens(self) -> list[Specimen]:
        """Only slides that teach the model something count."""
        teaching = self.supervision.teaching
        if self.recipe.learner == "patches":
            names = {*self.training.slide_ids, *(self.diagnosed.patches.slide_ids if self.diagnosed else ())}
            teaching = [taught for taught in teaching if taught.specimen.record.slide_id in names]
        return [taught.specimen for taught in teaching]

    @cached_property
    def _parents(self) -> list[ModelCard]:
        """Our own models that this one starts from. It has seen whomever they have."""
        folders = [*map(local_folder, self.recipe.model), *(Path(f).expanduser().parent for f in self.recipe.weights)]
        return [read_card(folder) for folder in folders if folder and (folder / CARD).is_file()]

    @property
    def synthetic(self) -> bool:
        drawn = any(taught.slide.metadata.synthetic for taught in self.supervision.teaching)
        return drawn or any(parent.synthetic for parent in self._parents)

    def provenance(self) -> Provenance:
        patch_split = self.chosen.digest() if self.chosen.split.by_patch else None
        outlined = set(self.validation.slide_ids)
        validation = [specimen for specimen in self.chosen.specimens("val") if specimen.record.slide_id in outlined]
        own = record_provenance(self.specimens, validation, patch_split, self.out)
        return own.inheriting([parent.trained_on for parent in self._parents])

    def unfitted_point(self) -> OperatingPoint | None:
        """None where no class is positive. `inputs` changes with anything that would change the limits."""
        positive, classes = self.supervision.positive, self.supervision.classes
        if positive is None:
            return None
        diagnoses = self.chosen.store.remembered(self.cohort.said(positive))
        records = [specimen.record for specimen in self.chosen.specimens("val")]
        mapping = diagnoses.mapping((record.label for record in records), positive, classes)
        inputs = content_digest([positive, {record.slide_id: mapping.diseased(record.label) for record in records}])
        return OperatingPoint(positive=positive, diagnoses=diagnoses, inputs=inputs)


def _some_unlabelled(taught: TaughtSlide, most: int) -> Integers:
    places = np.flatnonzero(taught.labels < 0)
    return places if len(places) <= most else places[np.unique(evenly_spaced(len(places), most))]
