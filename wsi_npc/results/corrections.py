"""A slide's corrections, from the viewer and from QuPath, as outlines."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass

import shapely

from wsi_npc.cohort.annotations import Outline
from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import id_key, listing
from wsi_npc.colours import class_colours
from wsi_npc.errors import InputError
from wsi_npc.results.folder import Results
from wsi_npc.results.qupath_edits import edited_files, reclassified_tiles
from wsi_npc.results.roster import Roster
from wsi_npc.results.schema import Summary
from wsi_npc.results.strokes import ERASED, painted_slides, painted_strokes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SlideCorrections:
    """`outlines` do not overlap, and belong to the scan with the fingerprint `summary.inputs.fingerprint`."""

    record: SlideRecord
    summary: Summary
    outlines: tuple[Outline, ...]


def corrected_slides(results: Results) -> Iterator[SlideCorrections]:
    """Every slide that has a result and corrections, under its patient in the latest manifest."""
    slide_ids = results.slide_ids()
    if not slide_ids:
        raise InputError(f"There are no results in {results.folder}. Name the folder that `wsi-npc classify` wrote.")
    painted, records = painted_slides(results), Roster.of(results).records
    summaries = {slide_id: results.summary(slide_id) for slide_id in sorted(painted)}
    if lost := [name for name, summary in summaries.items() if not summary or not painted_strokes(results, summary)]:
        log.warning("What was painted on %s is left out: those scans have no result here any more.", listing(lost))
    for slide_id in slide_ids:
        summary = results.summary(slide_id) if slide_id in painted or edited_files(results, slide_id) else None
        if summary and (outlines := corrections_of(results, summary)):
            listed = records.get(id_key(slide_id), summary.record)
            yield SlideCorrections(
                SlideRecord(slide_id, listed.patient_id, listed.label, listed.site), summary, outlines
            )


def corrections_of(results: Results, summary: Summary) -> tuple[Outline, ...]:
    """An outline for each class. A later stroke covers an earlier one."""
    strokes = [*reclassified_tiles(results, summary), *painted_strokes(results, summary)]
    shapes: dict[str, shapely.Geometry] = {}
    for stroke in sorted(strokes, key=lambda stroke: stroke.time):
        for name in [name for name in shapes if name != stroke.name and shapes[name].intersects(stroke.shape)]:
            shapes[name] = shapes[name].difference(stroke.shape)
        if stroke.name != ERASED:
            shapes[stroke.name] = stroke.shape.union(shapes.get(stroke.name, stroke.shape))
    return tuple(Outline(name, shape.simplify(0)) for name, shape in sorted(shapes.items()) if not shape.is_empty)


def corrections_geojson(summary: Summary, outlines: tuple[Outline, ...]) -> str:
    """As annotations in QuPath's frame, which starts at the corner of the slide's bounds."""
    names = list(dict.fromkeys([*summary.classes, *(outline.name for outline in outlines)]))
    colours, corner = dict(zip(names, class_colours(names), strict=True)), (summary.bounds.x, summary.bounds.y)
    features = [
        {
            "type": "Feature",
            "geometry": shapely.transform(outline.shape, lambda points: points - corner).__geo_interface__,
            "properties": {
                "objectType": "annotation",
                "classification": {"name": outline.name, "color": colours[outline.name]},
            },
        }
        for outline in outlines
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})
