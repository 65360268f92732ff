"""Pages about the whole folder: the worklist, agreement and the reviews' export."""

from flask import Blueprint, Response, render_template

from wsi_npc.reports.result_pages import worklist_notices
from wsi_npc.results.agreement import agreements, disagreements
from wsi_npc.results.reviews import Review, all_reviews, last_revision, reviews_csv, verdicts_csv
from wsi_npc.viewer.visit import Visit, current_visit

blueprint = Blueprint("worklist", __name__)

_TABLES = {"reviews": reviews_csv, "foci": verdicts_csv}


@blueprint.get("/")
def worklist() -> str:
    visit, state = current_visit(), changes()["state"]
    notices = [] if visit.blind else worklist_notices(visit.listing.worklist)
    return render_template("listing.html", visit=visit, listing=visit.listing, notices=notices, state=state)


@blueprint.get("/.changes")
def changes() -> dict[str, str]:
    catalogue = current_visit().catalogue
    return {"state": f"{catalogue.signature()}-{last_revision(catalogue)}"}


@blueprint.get("/.agreement")
def agreement() -> str:
    visit = current_visit()
    reviews = _visible_reviews(visit)
    summaries = filter(None, map(visit.catalogue.current, {review.slide_id for review in reviews}))
    return render_template(
        "agreement.html",
        visit=visit,
        agreements=agreements(reviews),
        disagreements=disagreements(reviews),
        scans={summary.slide_id: summary.inputs.fingerprint for summary in summaries},
    )


@blueprint.get("/.export/<any(reviews, foci):table>.csv")
def export(table: str) -> Response:
    content = _TABLES[table](_visible_reviews(current_visit()))
    return Response(content, mimetype="text/csv", headers={"Content-Disposition": f"attachment; filename={table}.csv"})


def _visible_reviews(visit: Visit) -> list[Review]:
    reviews = all_reviews(visit.catalogue)
    called = {(review.slide_id, review.scan) for review in reviews if review.reader == visit.reader and review.call}
    return [review for review in reviews if not visit.blind or (review.slide_id, review.scan) in called]
