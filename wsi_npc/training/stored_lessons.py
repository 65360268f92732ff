"""Lessons for `adapt` from a store's outlines and diagnoses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wsi_npc.cohort.diagnoses import DiagnosisMap
from wsi_npc.cohort.names import id_key
from wsi_npc.cohort.provenance import Specimen
from wsi_npc.geometry import Floats, Integers
from wsi_npc.inference.positive import classes_of_outlines
from wsi_npc.inference.scanning import score_rows
from wsi_npc.inference.stored_model import StoredModel
from wsi_npc.store.patch_set import Members, PatchSet
from wsi_npc.store.slide import StoredSlide
from wsi_npc.store.store import Store
from wsi_npc.training.lessons import CONTEXT_PATCHES, Lesson
from wsi_npc.training.looks import looks_of
from wsi_npc.training.mining import diseased_labels, healthy_labels
from wsi_npc.training.sampling import capped_sample

_MOST_LABELS, _FEWEST_PER_SLIDE = 6000, 32
_WITNESSES = 2  # of a diseased slide's patches, this many show the disease whatever the model says


@dataclass(frozen=True)
class StoredLessons:
    """Without a `mapping`, diagnoses teach nothing."""

    store: Store
    model: StoredModel
    mapping: DiagnosisMap | None = None

    def of(self, members: Members, specimens: list[Specimen]) -> list[Lesson]:
        most = max(_MOST_LABELS // max(len(specimens), 1), _FEWEST_PER_SLIDE)
        lessons = (self._lesson(specimen, members[specimen.record.slide_id], most) for specimen in specimens)
        return [lesson for lesson in lessons if lesson]

    @cached_property
    def _class_names(self) -> list[str]:
        """To a model that learnt from diagnoses, an outline of `tumour` is one of its disease and not a new class."""
        card, names = self.model.card, self.store.classes
        if card.scores != "slides" or card.operating_point is None:
            return names
        positive = card.operating_point.positive
        found = classes_of_outlines(names, card.classes, positive)
        return [
            positive if label == card.classes.index(positive) else name
            for name, label in zip(names, found, strict=True)
        ]

    def _lesson(self, specimen: Specimen, chosen: Integers | None, most: int) -> Lesson | None:
        patches = PatchSet(self.store, {specimen.record.slide_id: chosen}, unlabelled=True)
        labelled = np.flatnonzero(patches.labels >= 0)
        labelled = labelled[capped_sample(patches.labels[labelled], most)]
        names = {int(row): self._class_names[patches.labels[row]] for row in labelled}
        diseased = self.mapping.diseased(specimen.record.label) if self.mapping else None
        if diseased is not None and len(patches) and (chosen is None or not diseased):
            names |= self._from_diagnosis(patches, diseased)
        if not names:
            return None
        rows, slide = np.array(sorted(names)), patches.slides[0]
        others = np.flatnonzero(patches.labels < 0) if diseased is not False else rows[:0]
        others = patches.patch_number[others[:: len(others) // min(most, CONTEXT_PATCHES) + 1]]
        return Lesson(
            specimen,
            self._features(slide, patches.patch_number[rows]),
            [names[row] for row in rows.tolist()],
            hues=looks_of(patches, rows)[0],
            synthetic=slide.metadata.synthetic,
            context=self._features(slide, others) if len(others) else None,
        )

    def _from_diagnosis(self, patches: PatchSet, diseased: bool) -> dict[int, str]:
        assert self.mapping is not None
        card, unlabelled = self.model.card, np.flatnonzero(patches.labels < 0)
        outlined = (self._class_names[label] for label in np.unique(patches.labels[patches.labels >= 0]))
        is_outlined = id_key(self.mapping.positive) in map(id_key, outlined)
        if not len(unlabelled) or (diseased and is_outlined):
            return {}
        self.model.prepare(patches)
        scored = self.model.score(patches, unlabelled).probabilities, card.classes.index(self.mapping.positive)
        if diseased:
            rows, labels = diseased_labels(*scored, card.calibration, _WITNESSES)
        else:
            rows, labels = healthy_labels(*scored, card.calibration)
        return {int(unlabelled[row]): card.classes[label] for row, label in zip(rows, labels, strict=True)}

    def _features(self, slide: StoredSlide, numbers: Integers) -> Floats:
        if (stored := self.model.features_of(slide)) is not None:
            return stored.take(numbers)
        predictor = self.model.predictor
        scorer = predictor.scorer(len(numbers), lambda rows: slide.patches(numbers[rows]), keep_features=True)
        features = score_rows(scorer, slide.patches, numbers, predictor).features
        assert features is not None
        return features
