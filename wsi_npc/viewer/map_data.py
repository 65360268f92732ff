"""What the page needs to draw a slide, as JSON."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_npc.cohort.annotations import Outline
from wsi_npc.colours import LEFT_OUT_COLOURS, class_colours, css_colour
from wsi_npc.inference.assessment import unassessed_shares
from wsi_npc.inference.call import Call
from wsi_npc.inference.foci import Regions
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.reports.drawing import VIRIDIS
from wsi_npc.results.reviews import Review, possible_calls, result_version
from wsi_npc.results.schema import Summary
from wsi_npc.viewer.tiles import FULL_ZOOM, TILE_SIZE

Json = dict[str, Any]

# A later mark covers an earlier one.
_MARKS = {
    "sparse": "Too little tissue",
    "unfamiliar": "Unlike the training data",
    "blurred": "Blurred",
    "ink": "Under pen",
    "unread": "Could not be read",
}
_LEAST_MARKED_SHARE = 0.1


def slide_data(summary: Summary, result: SlideResult | None) -> Json:
    """Nothing here comes from the model, so a blinded reader may have it."""
    bounds = summary.bounds.model_dump()
    return {
        "version": result_version(summary),
        "fullZoom": FULL_ZOOM,
        "tileSize": TILE_SIZE,
        "mpp": summary.source_mpp,
        "bounds": bounds,
        "tissue": result.heatmap.box._asdict() if result and len(result.coords) else bounds,
        "extent": summary.grid.extent,
        "calls": possible_calls(summary),
    }


def review_data(review: Review | None, summary: Summary, hidden: bool) -> Json:
    verdicts = [] if hidden else [review and review.verdict_on(focus) for focus in summary.foci]
    if review is None:
        return {"after": None, "call": None, "comment": "", "verdicts": verdicts}
    return {"after": review.id, "call": review.call, "comment": review.comment, "verdicts": verdicts}


def colours_of(summary: Summary, names: Sequence[str]) -> dict[str, str]:
    """As in the slide's report, and then for any new classes."""
    every = list(dict.fromkeys([*summary.classes, *names]))
    by_name = dict(zip(every, map(css_colour, class_colours(every)), strict=True))
    return by_name | {name: figures.colour for name, figures in summary.classes.items()}


def cells_data(result: SlideResult, summary: Summary) -> Json:
    """Each cell's label and mark count from 1, with 0 for none."""
    heatmap, shares = result.heatmap, unassessed_shares(result.heatmap)
    marks, legend = np.zeros(heatmap.covered.shape, np.uint8), []
    for reason, text in _MARKS.items():
        if reason in shares and (marked := shares[reason] > _LEAST_MARKED_SHARE).any():
            legend.append({"name": text, "colour": css_colour(LEFT_OUT_COLOURS.get(reason, (255, 255, 255)))})
            marks[marked] = len(legend)
    colours = colours_of(summary, result.facts.classes)
    return {
        "box": heatmap.box._asdict(),
        "side": heatmap.cell,
        "classes": [{"name": name, "colour": colours[name]} for name in result.facts.classes],
        "legend": legend,
        "scale": [css_colour(tuple(colour)) for colour in VIRIDIS.tolist()],
        "labels": _packed((result.cell_labels + 1).astype("<u2")),
        "marks": _packed(marks),
        "probabilities": _packed(heatmap.probabilities.astype("<f4")),
    }


def _packed(values: NDArray[Any]) -> str:
    return base64.b64encode(values.tobytes()).decode()


def foci_data(result: SlideResult, summary: Summary) -> list[Json]:
    """The summary's foci, each with the outline of the region around its peak."""
    if not summary.foci or summary.positive is None or summary.threshold is None:
        return []
    call = Call(result, OperatingPoint(positive=summary.positive, threshold=summary.threshold))
    regions = Regions(result.heatmap, call.margin, result.cell_mm2)
    return [{"peak": focus.peak, "polygons": polygons_of(regions.outline_at(focus.peak))} for focus in summary.foci]


def corrections_data(outlines: Sequence[Outline], summary: Summary) -> list[Json]:
    colours = colours_of(summary, [outline.name for outline in outlines])
    return [
        {"name": outline.name, "colour": colours[outline.name], "polygons": polygons_of(outline.shape)}
        for outline in outlines
    ]


def polygons_of(shape: shapely.Geometry) -> list[list[list[list[float]]]]:
    """Polygons, of rings, of points."""
    return [
        [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(polygon)]
        for polygon in shapely.get_parts(shape)
    ]
