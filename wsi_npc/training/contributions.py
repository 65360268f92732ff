"""What each training slide gave a model. It names slides, so it is kept out of the model's folder."""

import logging
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsi_npc.files import csv_text, write_atomically
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.training.supervision import Supervision, TaughtSlide

log = logging.getLogger(__name__)

_MOST_LISTED = 12


class Contribution(NamedTuple):
    slide_id: str
    diagnosis: str | None
    taught: str
    patches: int
    by_outlines: int
    by_diagnosis: int


def report_contributions(supervision: Supervision, learnt_from: list[PatchSet], path: Path) -> None:
    used: dict[str, set[int]] = {}
    for patches in learnt_from:
        for slide, _, numbers in patches.by_slide(np.arange(len(patches))):
            used.setdefault(slide.folder.name, set()).update(numbers.tolist())
    rows = [_contribution(taught, used.get(taught.slide.folder.name, set())) for taught in supervision.slides]
    write_atomically(path, csv_text(Contribution._fields, rows))
    if len(rows) <= _MOST_LISTED:
        for row in rows:
            counts = f"{row.by_outlines} labelled by outlines and {row.by_diagnosis} by its diagnosis"
            log.info("%s taught %s: of %d patches, %s.", row.slide_id, row.taught, row.patches, counts)
    else:
        totals = ", ".join(f"{count} taught {way}" for way, count in Counter(row.taught for row in rows).most_common())
        log.info("Of %d training slides, %s. %s has each one's patches.", len(rows), totals, path)


def _contribution(taught: TaughtSlide, used: set[int]) -> Contribution:
    record, by_diagnosis = taught.specimen.record, len(used.difference(taught.numbers[taught.labels >= 0].tolist()))
    ways = [way for way, count in (("outlines", taught.outlined), ("diagnosis", by_diagnosis)) if count]
    way = f"by {' and '.join(ways)}" if ways else "nothing"
    return Contribution(record.slide_id, record.label, way, len(taught.numbers), taught.outlined, by_diagnosis)
