"""One slide: its page, its pixels, its heatmap and its review."""

from flask import Blueprint, Response, abort, redirect, render_template, send_from_directory
from pydantic import Field
from werkzeug import Response as Redirect

from wsi_npc.errors import InputError
from wsi_npc.geometry import Pixels
from wsi_npc.reports.style import jpeg
from wsi_npc.results.folder import REPORT
from wsi_npc.results.reviews import Opinion, all_reviews, result_version, save_review
from wsi_npc.results.schema import Summary
from wsi_npc.viewer.map_data import Json, cells_data, foci_data, review_data, slide_data
from wsi_npc.viewer.tiles import FULL_ZOOM, read_patch, read_tile
from wsi_npc.viewer.visit import Visit, current_visit

blueprint = Blueprint("slide", __name__, url_prefix="/<slide_id>")

LONGEST_COMMENT = 10_000
_PICTURES = {"overlay.png": "image/png", "thumbnail.jpg": "image/jpeg"}
_PATCH_SIDE = 160


class _Opinion(Opinion):
    comment: str = Field(max_length=LONGEST_COMMENT)


@blueprint.get("/view")
def view(slide_id: str) -> str:
    visit = current_visit()
    summary = visit.catalogue.current(slide_id)
    if summary is None:
        row = next((row for row in visit.catalogue.worklist().rows if row.case.slide_id == slide_id), None)
        return render_template("no_result.html", visit=visit, row=row or abort(404, "There is no such slide."))
    try:
        result, damage = visit.catalogue.layers(summary), None
    except InputError as error:
        result, damage = None, str(error)
    hidden, review = visit.hides(summary), visit.review(summary)
    stamp, problem = visit.station.slides.state_of(summary)
    data = slide_data(summary, result) | {
        "review": review_data(review, summary, hidden),
        "hidden": hidden,
        "stamp": stamp,
        "problem": problem,
        "foci": foci_data(result, summary) if result and not hidden else [],
    }
    return render_template(
        "viewer.html",
        visit=visit,
        slide=summary,
        data=data,
        damage=damage,
        has_heatmap=bool(result and not hidden and not problem),
        review_notice=_review_notice(visit, summary),
        longest_comment=LONGEST_COMMENT,
    )


def _review_notice(visit: Visit, summary: Summary) -> str | None:
    review = visit.review(summary)
    if review is None:
        others = (r for r in all_reviews(visit.catalogue) if (r.slide_id, r.reader) == (summary.slide_id, visit.reader))
        return "You reviewed an earlier scan of this slide. That review is in the export." if any(others) else None
    if review.call and (review.model, review.model_call) != (summary.model.identity, summary.call):
        return f"When you made your call, the result was another: {review.model_call or 'no call'}."
    return None


@blueprint.get("/state")
def state(slide_id: str) -> Json:
    """An open page asks this often, to learn that its result or its slide has changed."""
    visit = current_visit()
    summary = visit.catalogue.current(slide_id)
    if summary is None:
        return {"version": None}
    return {"version": result_version(summary), **visit.station.slides.state_of(summary)._asdict()}


@blueprint.get("/go/<any(next, previous, unreviewed):way>")
def go(slide_id: str, way: str) -> Redirect:
    visit = current_visit()
    line = visit.listing.neighbour(slide_id, way)
    return redirect(visit.link(line.case.slide_id, "view") if line else visit.link())


@blueprint.post("/review")
def review(slide_id: str) -> Json:
    visit = current_visit()
    summary = visit.summary(slide_id)
    saved = save_review(visit.catalogue, summary, visit.author, visit.body(_Opinion), visit.hides(summary))
    return {"after": saved.id}


@blueprint.get("/cells")
def cells(slide_id: str) -> Json:
    visit = current_visit()
    summary = visit.revealed_summary(slide_id)
    return cells_data(visit.catalogue.layers(summary), summary)


@blueprint.get(f"/tiles/<int(max={FULL_ZOOM}):zoom>/<int:column>/<int:row>.jpg")
def tile(slide_id: str, zoom: int, column: int, row: int) -> Response:
    visit = current_visit()
    with visit.station.slides.reading(visit.summary(slide_id)) as slide:
        pixels = read_tile(slide, zoom, column, row)
    return _picture(pixels)


@blueprint.get("/patch/<int(max=2000000):x>/<int(max=2000000):y>.jpg")
def patch(slide_id: str, x: int, y: int) -> Response:
    visit = current_visit()
    summary = visit.summary(slide_id)
    with visit.station.slides.reading(summary) as slide:
        pixels = read_patch(slide, x, y, summary.grid.extent, _PATCH_SIDE)
    return _picture(pixels)


def _picture(pixels: Pixels) -> Response:
    return Response(jpeg(pixels), mimetype="image/jpeg")


@blueprint.get(f"/{REPORT}")
def report(slide_id: str) -> str:
    """The saved page, with links that carry the token in place of its own."""
    visit = current_visit()
    visit.revealed_summary(slide_id)
    page = (visit.catalogue.folder / slide_id / REPORT).read_text(encoding="utf-8", errors="replace")
    return page.replace("<main>", "<main>" + render_template("report_links.html", visit=visit, slide_id=slide_id), 1)


@blueprint.get("/<name>")
def picture(slide_id: str, name: str) -> Response:
    visit = current_visit()
    visit.revealed_summary(slide_id)
    kind = _PICTURES.get(name) or abort(404)
    return send_from_directory(visit.catalogue.folder, f"{slide_id}/{name}", mimetype=kind)
