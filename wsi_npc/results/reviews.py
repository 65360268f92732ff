"""Readers' reviews. Each save adds a revision, and the last one of a reader and a scan counts."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import TypeAdapter

from wsi_npc.cohort.names import id_key
from wsi_npc.errors import InputError
from wsi_npc.files import content_digest, csv_text
from wsi_npc.results.folder import Results
from wsi_npc.results.journal import now, query, transaction
from wsi_npc.results.schema import FocusSummary, Summary
from wsi_npc.schema import Strict

Verdict = Literal["accepted", "rejected"]

_LATEST = "SELECT * FROM reviews WHERE slide_id = ? AND scan = ? AND reader = ? ORDER BY id DESC LIMIT 1"


class FocusVerdict(Strict):
    """It names its focus by place and size, since another result numbers its foci differently."""

    x: int
    y: int
    area_mm2: float
    verdict: Verdict
    result: str

    def is_of(self, focus: FocusSummary) -> bool:
        return (self.x, self.y) == focus.peak and self.area_mm2 == round(focus.area_mm2, 4)


_VERDICTS = TypeAdapter(list[FocusVerdict])


class Review(Strict):
    """`blinded_call` is a first call that was made with the model hidden, whatever `call` became afterwards.

    `result`, `model`, `model_call` and `model_score` are those that stood when the call was last changed.
    """

    id: int
    slide_id: str
    scan: str
    reader: str
    time: str
    call: str | None
    blinded_call: str | None
    comment: str
    verdicts: list[FocusVerdict]
    result: str
    model: str
    model_call: str | None
    model_score: float | None

    def verdict_on(self, focus: FocusSummary) -> Verdict | None:
        return next((given.verdict for given in self.verdicts if given.is_of(focus)), None)


class Opinion(Strict):
    """What a reader's page holds: a verdict or None for each focus, and the revision that the page last knew."""

    call: str | None
    comment: str
    verdicts: list[Verdict | None]
    after: int | None


class ConflictError(InputError):
    """Another page has saved this review since."""


def result_version(summary: Summary) -> str:
    """Changes with anything in a result, except the day and the software that made it."""
    return content_digest(summary.model_dump(mode="json", exclude={"made"}, exclude_defaults=True))[:12]


def possible_calls(summary: Summary) -> list[str]:
    return [summary.positive or "positive", "inconclusive", "benign"]


def _review(row: sqlite3.Row) -> Review:
    return Review.model_validate(dict(row) | {"verdicts": _VERDICTS.validate_json(row["verdicts"])})


def review_of(results: Results, summary: Summary, reader: str) -> Review | None:
    rows = query(results.folder, _LATEST, summary.slide_id, summary.inputs.fingerprint, reader)
    return _review(rows[0]) if rows else None


def all_reviews(results: Results) -> list[Review]:
    latest = "SELECT max(id) FROM reviews GROUP BY slide_id, scan, reader"
    statement = f"SELECT * FROM reviews WHERE id IN ({latest}) ORDER BY slide_id, reader, id"
    return [_review(row) for row in query(results.folder, statement)]


def last_revision(results: Results) -> int:
    rows = query(results.folder, "SELECT max(id) FROM reviews")
    return (rows[0][0] or 0) if rows else 0


def spelt_as_before(results: Results, reader: str) -> str:
    """One person, whatever capitals they type today."""
    rows = query(results.folder, "SELECT reader FROM reviews UNION SELECT reader FROM strokes")
    return next((row[0] for row in rows if id_key(row[0]) == id_key(reader)), reader)


def save_review(results: Results, summary: Summary, reader: str, opinion: Opinion, blinded: bool) -> Review:
    """`blinded` says that the page hid the model, in which case it has no verdicts to give."""
    if opinion.call not in (*possible_calls(summary), None):
        raise InputError(f"A call is one of {', '.join(possible_calls(summary))}.")
    if len(opinion.verdicts) != (0 if blinded else len(summary.foci)):
        raise ConflictError("The page does not show this result's foci. Reload it.")
    key = {"slide_id": summary.slide_id, "scan": summary.inputs.fingerprint, "reader": reader}
    with transaction(results.folder) as journal:
        row = journal.execute(_LATEST, tuple(key.values())).fetchone()
        last = _review(row) if row else None
        if opinion.after != (last and last.id):
            raise ConflictError("You have changed this review in another tab. Reload to see it.")
        if last and last.call and not opinion.call:
            raise InputError("A call can be changed, but not taken away.")
        same_call = last if last and last.call and last.call == opinion.call else None
        fields = {**key, **_model_as_seen(summary, same_call)}
        verdicts = _verdicts(summary, opinion.verdicts, last.verdicts if last else [])
        fields |= {"time": now(), "call": opinion.call, "comment": opinion.comment}
        fields |= {"blinded_call": opinion.call if blinded else last and last.blinded_call}
        fields |= {"verdicts": _VERDICTS.dump_json(verdicts).decode()}
        statement = f"INSERT INTO reviews ({', '.join(fields)}) VALUES ({', '.join('?' * len(fields))})"
        journal.execute(statement, tuple(fields.values()))
        return _review(journal.execute(_LATEST, tuple(key.values())).fetchone())


def _model_as_seen(summary: Summary, same_call: Review | None) -> dict[str, object]:
    if same_call:
        return same_call.model_dump(include={"result", "model", "model_call", "model_score"})
    seen = {"result": result_version(summary), "model": summary.model.identity}
    return {**seen, "model_call": summary.call, "model_score": summary.score}


def _verdicts(summary: Summary, given: Sequence[Verdict | None], earlier: list[FocusVerdict]) -> list[FocusVerdict]:
    """Verdicts on the foci of earlier results are kept."""
    shown, result = list(zip(summary.foci, given, strict=False)), result_version(summary)
    kept = [old for old in earlier if not any(old.is_of(focus) for focus, _ in shown)]
    return kept + [
        FocusVerdict(
            x=focus.peak[0], y=focus.peak[1], area_mm2=round(focus.area_mm2, 4), verdict=verdict, result=result
        )
        for focus, verdict in shown
        if verdict
    ]


def reviews_csv(reviews: Iterable[Review]) -> str:
    columns = ("slide_id", "reader", "call", "blinded_call", "comment", "time")
    columns_of_model = ("model_call", "model_score", "model", "result", "scan")
    rows = []
    for review in reviews:
        verdicts = [given.verdict for given in review.verdicts]
        cells = [getattr(review, name) for name in (*columns, *columns_of_model)]
        rows.append([*cells, verdicts.count("accepted"), verdicts.count("rejected")])
    return csv_text((*columns, *columns_of_model, "foci_accepted", "foci_rejected"), rows)


def verdicts_csv(reviews: Iterable[Review]) -> str:
    rows = (
        [review.slide_id, review.reader, given.verdict, given.x, given.y, given.area_mm2, given.result, review.scan]
        for review in reviews
        for given in review.verdicts
    )
    return csv_text(("slide_id", "reader", "verdict", "x", "y", "area_mm2", "result", "scan"), rows)
