"""Painting a slide, and what is learnt from that."""

from dataclasses import asdict
from typing import Annotated
from urllib.parse import quote

import numpy as np
from flask import Blueprint, Response
from pydantic import Field, StringConstraints

from wsi_npc.cohort.names import id_key
from wsi_npc.errors import InputError
from wsi_npc.results import strokes
from wsi_npc.results.corrections import corrections_geojson, corrections_of
from wsi_npc.schema import Strict
from wsi_npc.slides.slide import LARGEST_SIDE
from wsi_npc.viewer.map_data import Json, cells_data, corrections_data
from wsi_npc.viewer.similar import search
from wsi_npc.viewer.visit import current_visit

blueprint = Blueprint("correction", __name__, url_prefix="/<slide_id>")

Coordinate = Annotated[int, Field(ge=-LARGEST_SIDE, le=LARGEST_SIDE)]
Point = tuple[Coordinate, Coordinate]


class _Stroke(Strict):
    """Squares at level 0. An empty name erases."""

    name: Annotated[str, StringConstraints(strip_whitespace=True, max_length=60, pattern=r"^[^\x00-\x1f]*$")]
    corners: list[Point] = Field(min_length=1, max_length=20_000)
    side: int = Field(gt=0, le=LARGEST_SIDE)


class _Refit(Strict):
    """The patches that were offered and passed over."""

    passed: list[Point] = Field(default=[], max_length=2000)


class _Query(Strict):
    point: Point
    reach: int = Field(ge=0)


@blueprint.get("/corrections")
def corrections(slide_id: str) -> list[Json]:
    visit = current_visit()
    summary = visit.revealed_summary(slide_id)
    return corrections_data(corrections_of(visit.catalogue, summary), summary)


@blueprint.get("/corrections.geojson")
def for_qupath(slide_id: str) -> Response:
    visit = current_visit()
    summary = visit.revealed_summary(slide_id)
    content = corrections_geojson(summary, corrections_of(visit.catalogue, summary))
    saving = f"attachment; filename*=UTF-8''{quote(slide_id, safe='')}.geojson"
    return Response(content, mimetype="application/geo+json", headers={"Content-Disposition": saving})


@blueprint.post("/paint")
def paint(slide_id: str) -> list[Json]:
    visit = current_visit()
    summary, stroke = visit.revealed_summary(slide_id), visit.body(_Stroke)
    known = [*summary.classes, *(outline.name for outline in corrections_of(visit.catalogue, summary))]
    name = next((name for name in known if id_key(name) == id_key(stroke.name)), stroke.name)
    shape = strokes.squares(np.array(stroke.corners, np.int64), stroke.side)
    strokes.paint(visit.catalogue, summary, visit.author, name, shape)
    return corrections(slide_id)


@blueprint.post("/undo")
def undo(slide_id: str) -> list[Json]:
    visit = current_visit()
    if not strokes.undo(visit.catalogue, visit.revealed_summary(slide_id), visit.author):
        raise InputError("You have nothing to undo on this slide.")
    return corrections(slide_id)


@blueprint.post("/preview")
def preview(slide_id: str) -> Json:
    visit = current_visit()
    summary = visit.revealed_summary(slide_id)
    made = visit.station.adapting.preview(summary, visit.body(_Refit).passed)
    counts = {"patches": made.patches, "slides": made.slides, "warnings": made.warnings}
    return {"cells": cells_data(made.result, summary), "offer": made.offer, **counts}


@blueprint.post("/similar")
def similar(slide_id: str) -> Json:
    visit = current_visit()
    summary, query = visit.revealed_summary(slide_id), visit.body(_Query)
    cohort = [line.row.summary for line in visit.listing.ordered if line.row.summary and not line.hidden]
    return asdict(search(visit.station.adapting, summary, query.point, cohort, query.reach))


@blueprint.post("/model")
def save_model(slide_id: str) -> Json:
    visit = current_visit()
    return {"message": visit.station.adapting.save(visit.revealed_summary(slide_id))}
