"""Areas of a slide that a reader has given a class."""

from dataclasses import dataclass
from datetime import datetime

import shapely

from wsi_npc.geometry import Integers
from wsi_npc.results.folder import Results
from wsi_npc.results.journal import now, query, transaction
from wsi_npc.results.schema import Summary

ERASED = ""


@dataclass(frozen=True)
class Stroke:
    """`shape` is in level-0 pixels of the canvas. One named ERASED takes earlier strokes away."""

    name: str
    shape: shapely.Geometry
    time: datetime


def squares(corners: Integers, side: int) -> shapely.Geometry:
    return shapely.union_all(shapely.box(*corners.T, *(corners + side).T)).simplify(0)


def paint(results: Results, summary: Summary, reader: str, name: str, shape: shapely.Geometry) -> None:
    with transaction(results.folder) as journal:
        journal.execute(
            "INSERT INTO strokes (slide_id, scan, reader, time, class, outline) VALUES (?, ?, ?, ?, ?, ?)",
            (summary.slide_id, summary.inputs.fingerprint, reader, now(), name, shape.wkt),
        )


def undo(results: Results, summary: Summary, reader: str) -> bool:
    """Withdraw this reader's last stroke on the slide, if there is one."""
    last = "SELECT max(id) FROM strokes WHERE slide_id = ? AND scan = ? AND reader = ? AND undone IS NULL"
    with transaction(results.folder) as journal:
        values = now(), summary.slide_id, summary.inputs.fingerprint, reader
        return journal.execute(f"UPDATE strokes SET undone = ? WHERE id = ({last})", values).rowcount > 0


def painted_strokes(results: Results, summary: Summary) -> list[Stroke]:
    """Those on this very scan: another scan of the glass lies elsewhere on its canvas."""
    statement = "SELECT * FROM strokes WHERE slide_id = ? AND scan = ? AND undone IS NULL ORDER BY id"
    rows = query(results.folder, statement, summary.slide_id, summary.inputs.fingerprint)
    return [Stroke(row["class"], shapely.from_wkt(row["outline"]), datetime.fromisoformat(row["time"])) for row in rows]


def painted_slides(results: Results) -> set[str]:
    rows = query(results.folder, "SELECT DISTINCT slide_id FROM strokes WHERE undone IS NULL")
    return {row["slide_id"] for row in rows}
