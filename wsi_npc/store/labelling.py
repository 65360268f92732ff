"""Labels for a stored slide, from its coordinates and outlines alone."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from wsi_npc.errors import InputError, SlideError
from wsi_npc.geometry import Integers
from wsi_npc.settings import Labelling
from wsi_npc.store.schema import SlideFrame

if TYPE_CHECKING:
    from wsi_npc.cohort.annotations import Outline, SlideAnnotations

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    classes: Sequence[str]
    values: Integers
    conflicts: int = 0

    def __str__(self) -> str:
        counts = ", ".join(f"{name} {np.sum(self.values == label)}" for label, name in enumerate(self.classes))
        return f"labelled {counts}; {self.conflicts} left unlabelled by conflicting outlines"


@dataclass(frozen=True)
class Labeller:
    """One slide's annotations, if it has any, and the rules for turning them into labels."""

    annotations: "SlideAnnotations | None"
    rules: Labelling

    def digest(self) -> str | None:
        return None if self.annotations is None else self.annotations.digest(self.rules)

    def outlines(self, frame: SlideFrame, tissue: Integers, extent: int) -> "list[Outline]":
        if self.annotations is None:
            return []
        from wsi_npc.cohort.annotations import SlideGeometry, checked_outlines

        geometry = SlideGeometry(frame.canvas, frame.mpp, frame.centre_offset_nm)
        with _costing_this_slide():
            return checked_outlines(self.annotations, geometry, self.rules, tissue, extent)

    def labels(self, outlines: "Sequence[Outline]", coords: Integers, extent: int) -> Labels:
        if not outlines:
            return Labels((), np.full(len(coords), -1))
        from wsi_npc.cohort.annotations import label_patches

        with _costing_this_slide():
            found = label_patches(outlines, coords, extent, self.rules.min_cover)
        return Labels(found.classes, found.labels, found.conflicts)


@contextmanager
def _costing_this_slide() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise SlideError(str(error)) from error
