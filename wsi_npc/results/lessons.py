"""Lessons for `adapt` from the corrections in a results folder."""

from collections.abc import Iterator

import numpy as np

from wsi_npc.cohort.annotations import label_patches
from wsi_npc.cohort.provenance import Specimen
from wsi_npc.errors import InputError
from wsi_npc.geometry import Floats, Integers
from wsi_npc.inference.stored_model import StoredModel
from wsi_npc.models.familiarity import hues_of
from wsi_npc.results.corrections import corrected_slides
from wsi_npc.results.features import open_scan, patch_features, patch_stream
from wsi_npc.results.folder import Results
from wsi_npc.results.schema import Summary
from wsi_npc.settings import Scale
from wsi_npc.training.lessons import CONTEXT_PATCHES, Lesson
from wsi_npc.training.sampling import capped_sample

_MOST_PER_SLIDE, _MOST_HUES = 1500, 32


def corrected_lessons(results: Results, model: StoredModel) -> Iterator[Lesson]:
    for corrected in corrected_slides(results):
        summary, settings = corrected.summary, corrected.summary.settings
        scale = Scale(settings.patch_size, settings.mpp, settings.objective)
        if model.card.scale.known and scale != model.card.scale:
            raise InputError(
                f"{summary.slide_id} was classified in patches of {scale}, but the model takes {model.card.scale}. "
                "Name the model that classified it with --model."
            )
        coords = results.result(summary).coords
        painted = label_patches(corrected.outlines, coords, summary.grid.extent)
        rows = np.flatnonzero(painted.labels >= 0)
        if not len(rows):
            continue
        rows = rows[capped_sample(painted.labels[rows], _MOST_PER_SLIDE)]
        others = np.flatnonzero(painted.labels < 0)
        others = others[:: len(others) // CONTEXT_PATCHES + 1]
        features = patch_features(summary, coords[np.append(rows, others)], model.predictor)
        yield Lesson(
            Specimen(corrected.record, summary.inputs.fingerprint),
            features[: len(rows)],
            [painted.classes[label] for label in painted.labels[rows]],
            _hues(summary, coords[rows[capped_sample(painted.labels[rows], _MOST_HUES)]]),
            context=features[len(rows) :] if len(others) else None,
        )


def _hues(summary: Summary, coords: Integers) -> Floats:
    with open_scan(summary) as slide:
        return hues_of(patch_stream(slide, summary, coords).read(list(range(len(coords)))))
