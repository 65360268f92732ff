"""What one run of `train` learns from, whom its model will have seen, and the limits that it ends by fitting."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wsi_npc.cohort.diagnoses import Diagnoses
from wsi_npc.cohort.names import listing
from wsi_npc.cohort.provenance import Provenance, Specimen, record_provenance
from wsi_npc.errors import InputError
from wsi_npc.evaluation.limit_fitting import fitted_point, observe_stored
from wsi_npc.files import content_digest
from wsi_npc.inference.positive import likely_positive, named_class
from wsi_npc.models.card import ModelCard, read_card
from wsi_npc.models.encoders.catalogue import local_folder
from wsi_npc.models.model_files import CARD
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.runtimes.predictor import Predictor
from wsi_npc.settings import Scoring
from wsi_npc.store.checked_split import CheckedSplit
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.training.recipe import Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingTask:
    chosen: CheckedSplit
    recipe: Recipe
    out: Path

    @cached_property
    def classes(self) -> list[str]:
        store = self.chosen.store
        classes = PatchSet(store, self.chosen.members("train")).present_classes()
        if len(classes) < 2:
            raise InputError(
                f"Training needs labelled patches of two classes or more, and the training set has {len(classes)}. "
                "Label patches with `wsi-npc tile --annotations`, or make another split."
            )
        if unseen := [name for name in store.classes if name not in classes]:
            log.warning("No training patch is %s, so the model cannot predict that.", listing(unseen))
        return classes

    @cached_property
    def training(self) -> PatchSet:
        return PatchSet(self.chosen.store, self.chosen.members("train"), self.classes)

    @cached_property
    def validation(self) -> PatchSet:
        return PatchSet(self.chosen.store, self.chosen.members("val"), self.classes)

    @cached_property
    def _parents(self) -> list[ModelCard]:
        """Our own models that this one starts from. It has seen whomever they have."""
        folders = [*map(local_folder, self.recipe.model), *(Path(f).expanduser().parent for f in self.recipe.weights)]
        return [read_card(folder) for folder in folders if folder and (folder / CARD).is_file()]

    @property
    def synthetic(self) -> bool:
        drawn = any(slide.metadata.synthetic for slide in self.training.slides)
        return drawn or any(parent.synthetic for parent in self._parents)

    def provenance(self) -> Provenance:
        """Only slides that give the model a patch count."""
        patch_split = self.chosen.digest() if self.chosen.split.by_patch else None
        training, validation = self._giving("train", self.training), self._giving("val", self.validation)
        own = record_provenance(training, validation, patch_split, self.out)
        return own.inheriting([parent.trained_on for parent in self._parents])

    def _giving(self, subset: str, patches: PatchSet) -> list[Specimen]:
        names = {slide.folder.name for slide in patches.slides}
        return [specimen for specimen in self.chosen.specimens(subset) if specimen.record.slide_id in names]

    def unfitted_point(
        self, positive: str | None, positive_diagnoses: Collection[str], scoring: Scoring
    ) -> OperatingPoint | None:
        """None where no class is positive. `inputs` changes with anything that would change the limits."""
        store = self.chosen.store
        if positive is not None:
            positive = named_class(self.classes, positive)
        else:
            positive = likely_positive(self.classes, (slide.record.label for slide in store.slides.values()))
        if positive is None:
            return None
        diagnoses = store.remembered(Diagnoses.from_options(positive, positive_diagnoses, scoring))
        records = [specimen.record for specimen in self.chosen.specimens("val")]
        mapping = diagnoses.mapping((record.label for record in records), positive, self.classes)
        inputs = content_digest([positive, {record.slide_id: mapping.diseased(record.label) for record in records}])
        return OperatingPoint(positive=positive, diagnoses=diagnoses, inputs=inputs)

    def with_limits(self, predictor: Predictor, point: OperatingPoint) -> ModelCard:
        """The model's card, with limits fitted on the validation slides where they can be."""
        card, store = predictor.card, self.chosen.store
        has_whole_slides = store.settings.source == "slides" and not self.chosen.split.by_patch
        specimens = self.chosen.specimens("val") if has_whole_slides else []
        records = [specimen.record for specimen in specimens]
        mapping = point.diagnoses.mapping((record.label for record in records), point.positive, card.classes)
        if mapping.rows:
            log.info("%s", mapping)
        if question := mapping.question():
            log.warning("%s Until then, only their outlines count towards the limits.", question)
        observations = observe_stored(store, records, predictor, point, mapping)
        point = fitted_point(point, observations, "train")
        log.log(logging.INFO if point.fit else logging.WARNING, "%s %s", point.description(), point.achievement())
        used = {seen.record.slide_id for seen in observations} if point.fit else set()
        used -= {slide.folder.name for slide in self.validation.slides}
        added = [specimen for specimen in specimens if specimen.record.slide_id in used]
        trained_on = card.trained_on.including("validation", added, self.out)
        return card.model_copy(update={"operating_point": point, "trained_on": trained_on})
