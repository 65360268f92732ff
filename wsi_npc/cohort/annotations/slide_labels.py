"""One slide's labels, from its annotations and what a store holds. The slide itself is not needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wsi_npc.cohort.annotations.frames import SlideGeometry
from wsi_npc.cohort.annotations.labelling import PatchLabels, label_patches
from wsi_npc.cohort.annotations.outlines import Outline, SlideAnnotations, on_canvas
from wsi_npc.cohort.annotations.tissue_check import check_on_tissue
from wsi_npc.geometry import Integers
from wsi_npc.settings import Labelling


@dataclass(frozen=True)
class SlideLabels(PatchLabels):
    """`outlines` are those of every layer, to draw or to label other patches with."""

    outlines: tuple[Outline, ...]


def checked_outlines(
    annotations: SlideAnnotations, slide: SlideGeometry, labelling: Labelling, tissue_coords: Integers, extent: float
) -> list[Outline]:
    """Read the outlines, and refuse those that miss the tissue, whose patches are at `tissue_coords`."""
    drawings = annotations.drawings(slide, labelling)
    check_on_tissue(annotations.slide_id, drawings, slide.canvas, labelling.frame, tissue_coords, extent)
    return on_canvas(drawings, slide.canvas, labelling.frame)


def label_slide(
    annotations: SlideAnnotations | None,
    slide: SlideGeometry,
    labelling: Labelling,
    coords: Integers,
    extent: float,
    tissue_coords: Integers | None = None,
    corrections: Sequence[Sequence[Outline]] = (),
) -> SlideLabels:
    """Label the patches at `coords`. Give `tissue_coords` where these are not all of the tissue.

    Each layer of `corrections` overrides the annotations and the layers before it.
    """
    tissue = coords if tissue_coords is None else tissue_coords
    outlines = [] if annotations is None else checked_outlines(annotations, slide, labelling, tissue, extent)
    for number, layer in enumerate(corrections, start=1):
        outlines += [replace(outline, layer=number) for outline in layer]
    found = label_patches(outlines, coords, extent, labelling.min_cover)
    return SlideLabels(found.classes, found.labels, found.conflicts, tuple(outlines))
