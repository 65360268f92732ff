"""The worklist as one reader sees it: searched, filtered, sorted and, if they are blinded, without the model."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, Field

from wsi_npc.cohort.names import patient_key
from wsi_npc.evaluation.cases import Case, by_patient
from wsi_npc.results.reviews import Review
from wsi_npc.results.worklist import Row
from wsi_npc.viewer.catalogue import Catalogue

PAGE_ROWS = 50
HIDDEN = "hidden"

Sort = Literal["suspicion", "slide", "patient", "site", "score", "date", "review"]


class Filters(BaseModel):
    """The part of an address that chooses and orders slides. Dates are in ISO form."""

    search: str = ""
    call: str = ""
    site: str = ""
    patient: str = ""
    since: str = ""
    until: str = ""
    reviewed: Literal["", "yes", "no", "nobody"] = ""
    sort: Sort = "suspicion"
    reverse: bool = False
    show: Literal["slides", "patients"] = "slides"
    page: int = Field(default=1, ge=1)


@dataclass(frozen=True)
class Line:
    """A `hidden` line's case and reason have been stripped of all that a model or a diagnosis says."""

    case: Case
    reason: str
    row: Row
    day: str
    own: Review | None
    others: list[Review]
    hidden: bool

    @property
    def call(self) -> str:
        return HIDDEN if self.hidden and self.row.summary else self.case.call or "no call"

    @property
    def is_reviewed(self) -> bool:
        return self.own is not None

    @property
    def text(self) -> str:
        case, comments = self.case, (review.comment for review in (self.own, *self.others) if review)
        parts = case.slide_id, case.patient_id, case.site, case.diagnosis, self.reason, *comments
        return " ".join(filter(None, parts)).casefold()


_SORT_KEYS: dict[Sort, Callable[[Line], Any]] = {
    "suspicion": lambda line: line.case.suspicion,
    "slide": lambda line: line.case.slide_id.casefold(),
    "patient": lambda line: (not line.case.patient_id, len(line.case.patient), line.case.patient),
    "site": lambda line: (line.case.site or "").casefold(),
    "score": lambda line: (line.case.score is None, -(line.case.score or 0)),
    "date": lambda line: line.day,
    "review": lambda line: line.own.call if line.own else "",
}


class Listing:
    def __init__(
        self, catalogue: Catalogue, reviews: Iterable[Review], reader: str, blind: bool, filters: Filters
    ) -> None:
        self.worklist, self.filters, self._reader, self._blind = catalogue.worklist(), filters, reader, blind
        self._calls: dict[tuple[str, str], list[Review]] = {}
        for review in reviews:
            if review.call:
                self._calls.setdefault((review.slide_id, review.scan), []).append(review)
        lines = [self._line(row, catalogue.day_of(row.case.slide_id)) for row in self.worklist.rows]
        sort: Sort = "slide" if blind and filters.sort == "suspicion" else filters.sort
        lines.sort(key=_SORT_KEYS["slide"])  # ties must not keep the model's order
        self.ordered = sorted(lines, key=_SORT_KEYS[sort], reverse=filters.reverse)

    def _line(self, row: Row, day: str) -> Line:
        case = row.case
        reviews = self._calls.get((case.slide_id, row.summary.inputs.fingerprint), []) if row.summary else []
        own = next((review for review in reviews if review.reader == self._reader), None)
        if self._blind and own is None:
            bare = Case(case.slide_id, case.patient_id, None if row.summary else case.status, site=case.site)
            return Line(bare, "" if row.summary else row.reason, row, day, None, [], hidden=True)
        return Line(case, row.reason, row, day, own, [review for review in reviews if review is not own], hidden=False)

    def passes(self, line: Line) -> bool:
        return self._passes_but_for_call(line) and self.filters.call in ("", line.call)

    def _passes_but_for_call(self, line: Line) -> bool:
        filters, case = self.filters, line.case
        by_nobody = not line.is_reviewed and not line.others
        states = {"": True, "yes": line.is_reviewed, "no": not line.is_reviewed, "nobody": by_nobody}
        return (
            states[filters.reviewed]
            and filters.site in ("", case.site)
            and (not filters.patient or patient_key(filters.patient) == case.patient)
            and (not filters.since or line.day >= filters.since)
            and (not filters.until or "" < line.day <= filters.until)
            and all(word in line.text for word in filters.search.casefold().split())
        )

    @cached_property
    def lines(self) -> list[Line]:
        return list(filter(self.passes, self.ordered))

    @cached_property
    def totals(self) -> list[tuple[Line, int]]:
        """A line that stands for each call, and the number of slides that pass the other filters with that call."""
        lines = sorted(filter(self._passes_but_for_call, self.ordered), key=lambda line: line.case.suspicion[0])
        examples = {line.call: line for line in lines}
        return [(examples[call], count) for call, count in Counter(line.call for line in lines).items()]

    @cached_property
    def sites(self) -> list[str]:
        return sorted({line.case.site for line in self.ordered if line.case.site})

    @cached_property
    def patients(self) -> list[tuple[Case, list[Line]]]:
        """Those with a slide that passes the filters, each with all their slides."""
        slides: dict[str, list[Line]] = {}
        for line in self.ordered:
            slides.setdefault(line.case.patient, []).append(line)
        chosen = dict.fromkeys(line.case.patient for line in self.lines if line.case.patient_id)
        return [(_patient(slides[patient]), slides[patient]) for patient in chosen]

    def page_of(self, items: Sequence[Any]) -> tuple[Sequence[Any], int, int]:
        """The items to show, the page's number and the number of pages."""
        pages = max(1, -(-len(items) // PAGE_ROWS))
        page = min(self.filters.page, pages)
        return items[(page - 1) * PAGE_ROWS : page * PAGE_ROWS], page, pages

    def neighbour(self, slide_id: str, way: str) -> Line | None:
        """The next, previous or next unreviewed slide. The last of these goes round to the start."""
        lines = self.ordered[::-1] if way == "previous" else self.ordered
        place = next((n for n, line in enumerate(lines) if line.case.slide_id == slide_id), -1)
        ahead = lines[place + 1 :]
        if way == "unreviewed":
            ahead = [line for line in ahead + lines[: max(place, 0)] if not line.is_reviewed]
        return next((line for line in ahead if line.row.summary and self.passes(line)), None)


def _patient(slides: list[Line]) -> Case:
    (patient,) = by_patient(line.case for line in slides)
    return replace(patient, status=None) if any(line.hidden for line in slides) else patient
