"""The worklist of a results folder: every slide of every run, the most suspicious first."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.names import id_key
from wsi_npc.errors import InputError
from wsi_npc.evaluation.diagnostic import Case, diagnostic_metrics
from wsi_npc.files import csv_text, digest, locked, write_atomically, write_json
from wsi_npc.models.card import SYNTHETIC_NOTICE
from wsi_npc.reports.style import render

Entry = dict[str, Any]

SUMMARY, COHORT = "summary.json", "cohort.json"
_URGENCY = {"positive": 0, "inconclusive": 1, "failed": 2, "benign": 3, None: 4}
_SLIDE_COLUMNS = (
    *("slide_id", "patient_id", "call", "score", "focus_count", "largest_focus_mm2", "tissue_mm2", "diagnosis"),
    *("seen_by_model", "reason", "problem", "model_identity", "synthetic_model"),
)
_PATIENT_COLUMNS = ("patient_id", "call", "score", "slides", "slide_id", "diseased", "seen_by_model")


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder, self.workspace = folder, folder / ".work"

    def claim(self) -> None:
        """Make the folder ours, unless that would overwrite someone's files."""
        if not (self.folder / COHORT).exists() and not self.workspace.exists():
            for name in ("slides.csv", "patients.csv", "index.html"):
                if (self.folder / name).exists():
                    raise InputError(f"{self.folder / name} was not written by wsi-npc. Choose another --out.")
        self.workspace.mkdir(parents=True, exist_ok=True)

    def summary(self, slide_id: str) -> Entry | None:
        try:
            return dict(json.loads((self.folder / slide_id / SUMMARY).read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def _failure_path(self, slide_id: str) -> Path:
        return self.workspace / f"{digest(slide_id)}.failure"

    def record_failure(self, record: SlideRecord, reason: str, known: Entry) -> None:
        fields = {
            "slide_id": record.slide_id,
            "patient_id": record.patient_id,
            "site": record.site,
            "diagnosis": record.label,
        }
        write_json(
            self._failure_path(record.slide_id),
            fields | known | {"call": "failed", "status": "failed", "reason": reason},
        )

    def clear_failure(self, slide_id: str) -> None:
        self._failure_path(slide_id).unlink(missing_ok=True)

    def entries(self) -> list[Entry]:
        summaries = (self.summary(folder.name) for folder in self.folder.glob("[!.]*"))
        found = {entry["slide_id"]: _with_columns(entry) for entry in summaries if entry and "grid" in entry}
        failures = (json.loads(path.read_bytes()) for path in self.workspace.glob("*.failure"))
        found |= {entry["slide_id"]: entry for entry in failures}
        return sorted(found.values(), key=_suspicion)

    def page(self, entries: Sequence[Entry], cohort: Entry, token: str | None = None) -> str:
        notices = [SYNTHETIC_NOTICE] if any(entry.get("synthetic_model") for entry in entries) else []
        if len({entry["model_identity"] for entry in entries if "model_identity" in entry}) > 1:
            notices.append("These slides were classified by different models, so their scores may not compare.")
        return render(
            "worklist.html", slides=entries, patients=roll_up(entries), cohort=cohort, notices=notices, token=token
        )

    def write_worklist(self) -> Entry:
        with locked(self.workspace, "/"):
            entries = self.entries()
            cohort = cohort_figures(entries)
            for name, columns, rows in (
                ("slides", _SLIDE_COLUMNS, entries),
                ("patients", _PATIENT_COLUMNS, roll_up(entries)),
            ):
                write_atomically(
                    self.folder / f"{name}.csv", csv_text(columns, [[*map(row.get, columns)] for row in rows])
                )
            write_json(self.folder / COHORT, cohort)
            write_atomically(self.folder / "index.html", self.page(entries, cohort))
        return cohort


def _with_columns(summary: Entry) -> Entry:
    return summary | {
        "focus_count": len(summary["foci"]),
        "largest_focus_mm2": round(max((focus["area_mm2"] for focus in summary["foci"]), default=0), 3),
        "tissue_mm2": round(summary["tissue_mm2"], 3),
        "model_identity": summary["model"]["identity"],
        "synthetic_model": summary["model"]["synthetic"],
    }


def _suspicion(entry: Entry) -> tuple[int, float, float, str]:
    return _URGENCY[entry["status"]], -(entry.get("score") or 0), -entry.get("largest_focus_mm2", 0), entry["slide_id"]


def roll_up(entries: Sequence[Entry]) -> list[Entry]:
    """A patient takes the call of their most suspicious slide, so is benign only when all their slides are."""
    slides: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry["patient_id"]:
            slides.setdefault(id_key(entry["patient_id"]), []).append(entry)
    return [
        own[0]
        | {
            "slides": len(own),
            "score": max((entry["score"] for entry in own if entry.get("score") is not None), default=None),
            "diseased": max((entry["diseased"] for entry in own if entry["diseased"] is not None), default=None),
            "seen_by_model": next(filter(None, (entry["seen_by_model"] for entry in own)), None),
        }
        for own in slides.values()
    ]


def cohort_figures(entries: Sequence[Entry]) -> Entry:
    """Accuracy against diagnoses, leaving out anyone whom the model was trained or validated on."""
    figures: Entry = {"left_out": sum(bool(entry["seen_by_model"]) for entry in entries)}
    for level, rows in (("slides", entries), ("patients", roll_up(entries))):
        usable = [row for row in rows if row["status"] and row["diseased"] is not None and not row["seen_by_model"]]
        cases = [
            Case(id_key(row["patient_id"] or row["slide_id"]), row["diseased"], row["status"], row.get("score"))
            for row in usable
        ]
        figures[level] = diagnostic_metrics(cases) if cases else None
    return figures
