"""The picture that shows which of a slide's patches were kept, dropped and labelled."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2

from wsi_npc.cohort.names import id_key
from wsi_npc.geometry import Colour, Integers
from wsi_npc.reports.drawing import INK, MARGIN, Sheet, View, blend
from wsi_npc.reports.style import class_colours
from wsi_npc.tiling.plan import PatchPlan

if TYPE_CHECKING:
    from wsi_npc.cohort.annotations import Outline

_SIDE = 1000
DROPPED_COLOURS: dict[str, Colour] = {"unread": (0, 0, 0), "blurred": (125, 125, 125), "ink": (150, 110, 60)}


def preview_png(
    slide_id: str,
    plan: PatchPlan,
    coords: Integers,
    labels: Integers,
    classes: Sequence[str],
    outlines: Sequence["Outline"],
    dropped: dict[str, Integers],
) -> bytes:
    extent = plan.grid.extent
    # The whole scanned area, so that tissue that was missed shows too.
    view = View(plan.overview, coords[:0], extent, _SIDE)
    colours = dict(zip(map(id_key, classes), class_colours(classes), strict=True))
    groups = [(colours[id_key(name)], name, coords[labels == label]) for label, name in enumerate(classes)]
    groups += [
        (DROPPED_COLOURS[reason], f"dropped, {reason}", places) for reason, places in dropped.items() if len(places)
    ]
    marked = view.pixels.copy()
    for colour, _, places in groups:
        view.fill(marked, places, extent, colour)
    cv2.polylines(marked, view.squares(coords, extent), True, INK)
    picture = blend(marked, 0.6, view.pixels)
    for outline in outlines:
        view.trace(picture, outline.shape, INK, 4)
        view.trace(picture, outline.shape, colours.get(id_key(outline.name), INK))
    sheet = Sheet(_SIDE + 2 * MARGIN + 1)
    sheet.text(slide_id, 20)
    sheet.panels([(f"{len(coords)} patches kept, shown as a grid", picture)], _SIDE)
    sheet.scale_bar(*view.scale_bar(plan.slide.mpp))
    sheet.legend([(colour, f"{name}: {len(places)}") for colour, name, places in groups])
    return sheet.png()
