"""The pages of a results folder."""

from wsi_npc.models.card import SYNTHETIC_NOTICE
from wsi_npc.reports.slide_page import slide_report
from wsi_npc.reports.style import render
from wsi_npc.results.running import Pages
from wsi_npc.results.schema import FailedSlide
from wsi_npc.results.worklist import Worklist


def worklist_page(worklist: Worklist, token: str | None = None) -> str:
    summaries = [row.summary for row in worklist.rows if row.summary]
    notices = [SYNTHETIC_NOTICE] if any(summary.model.synthetic for summary in summaries) else []
    notices += sorted({s.limits.note for s in summaries if s.limits and not s.limits.fitted})
    if len(worklist.cohort.groups) > 1:
        notices.append("Different models or settings made these calls, so they do not compare and are scored apart.")
    return render("worklist.html", worklist=worklist, cohort=worklist.cohort, notices=notices, token=token)


def failure_page(failed: FailedSlide) -> str:
    return render("failure.html", slide=failed)


RESULT_PAGES = Pages(slide_report, failure_page, worklist_page)
