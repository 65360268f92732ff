"""The pages of a results folder."""

from collections import Counter

from wsi_npc.models.card import SYNTHETIC_NOTICE
from wsi_npc.reports.slide_page import slide_report
from wsi_npc.reports.style import render
from wsi_npc.results.running import Pages
from wsi_npc.results.schema import FailedSlide
from wsi_npc.results.worklist import Row, Worklist


def worklist_notices(worklist: Worklist) -> list[str]:
    summaries = [row.summary for row in worklist.rows if row.summary]
    notices = [SYNTHETIC_NOTICE] if any(summary.model.synthetic for summary in summaries) else []
    notices += sorted({s.limits.note for s in summaries if s.limits and not s.limits.fitted})
    if len(worklist.cohort.groups) > 1:
        notices.append("Different models or settings made these calls, so they do not compare and are scored apart.")
    return notices


def worklist_page(worklist: Worklist) -> str:
    totals = Counter((row.case.status, row.case.call) for row in worklist.rows if row.case.call)
    slides_of: dict[str, list[Row]] = {}
    for row in worklist.rows:
        slides_of.setdefault(row.case.patient, []).append(row)
    values = {"cohort": worklist.cohort, "notices": worklist_notices(worklist), "slides_of": slides_of}
    return render("worklist.html", worklist=worklist, totals=totals, **values)


def failure_page(failed: FailedSlide) -> str:
    return render("failure.html", slide=failed)


RESULT_PAGES = Pages(slide_report, failure_page, worklist_page)
