"""A model with an adapted head, as the files of a model folder. Needs no torch."""

import shutil
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import numpy as np

from wsi_npc.cohort.provenance import record_provenance
from wsi_npc.files import digest
from wsi_npc.models.card import ModelCard
from wsi_npc.models.card_migrations import FORMAT_VERSION
from wsi_npc.models.model_files import CARD, FAMILIARITY, model_file_digests
from wsi_npc.training.adapter import Adapter
from wsi_npc.training.lessons import Lesson, context_of, joined, measure
from wsi_npc.version import __version__


def write_adapted(
    adapter: Adapter, lessons: Sequence[Lesson], others: Sequence[Lesson], draft: Path, out: Path
) -> ModelCard:
    """Fill an empty folder that will lie at `out`. `others` are only tested on. The parent's limits are dropped."""
    parent, (features, names) = adapter.card, joined(lessons)
    adapted = adapter.refit(features, names, context_of(lessons))
    parent.check_files(adapter.folder)
    adapted.head.replace_in(adapter.folder, draft)
    hues = np.concatenate([lesson.hues for lesson in lessons])
    (draft / FAMILIARITY).write_bytes(
        adapter.familiarity.including(features, adapted.numbers_of(names), hues).to_bytes()
    )
    for name in parent.file_digests.keys() - {CARD, *model_file_digests(draft)}:
        shutil.copyfile(adapter.folder / name, draft / name)

    specimens = [lesson.specimen for lesson in lessons]
    changes = {
        "software_version": __version__,
        "date": date.today(),
        "classes": adapted.classes,
        "calibration": adapted.calibration,
        "parameters": parent.parameters + sum(part[len(parent.classes) :].size for part in adapted.head.last),
        "operating_point": None,
        "trained_on": record_provenance(specimens, [], None, out).inheriting([parent.trained_on]),
        "synthetic": parent.synthetic or any(lesson.synthetic for lesson in lessons),
        "parent": parent.identity,
        "adaptation": measure(adapter, adapted, lessons, others),
        "run_digest": lessons_digest(parent, lessons),
        "file_digests": model_file_digests(draft),
        "first_format_version": FORMAT_VERSION,
        "former_identities": [],
    }
    card = parent.model_copy(update=changes)
    card.write(draft)
    return card


def lessons_digest(parent: ModelCard, lessons: Sequence[Lesson]) -> str:
    parts = [(lesson.specimen.fingerprint, lesson.class_names, digest(lesson.features.tobytes())) for lesson in lessons]
    return digest(parent.identity, parts)
