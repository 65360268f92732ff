"""An evaluation's folder: its report.html, with the plots and tables also as files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import numpy as np

from wsi_npc.evaluation.metrics import OVERALL
from wsi_npc.evaluation.outcome import METRICS, PREDICTIONS, Evaluation
from wsi_npc.evaluation.scored import ScoredPatches
from wsi_npc.files import json_text
from wsi_npc.ownership import Claim, mentions, read_ledger, refuse_foreign_folder
from wsi_npc.publishing import Publisher
from wsi_npc.reports.plots import call_roc_plot, confusion_plot, ranking_plots, reliability_plot
from wsi_npc.reports.style import jpeg, render
from wsi_npc.store.previews import previews_of
from wsi_npc.store.store import Store

REPORT, CALL_ROC = "report.html", "roc.png"
_MISTAKES = 24
_VERSION_1_FILES = (METRICS, PREDICTIONS, REPORT)


@dataclass(frozen=True)
class Links:
    """Addresses from the page in `folder` to each slide's report, or else its preview, and to each fold's report."""

    folder: Path
    store: Path
    results: Path | None = None
    folds: Mapping[int | None, Path] = field(default_factory=dict)

    def to(self, path: Path) -> str:
        path, folder = path.absolute(), self.folder.absolute()
        return (
            "./" + quote(Path(os.path.relpath(path, folder)).as_posix())
            if path.drive == folder.drive
            else path.as_uri()
        )

    def slide(self, slide_id: str) -> str | None:
        pages = [self.results / slide_id / REPORT] if self.results else []
        return next((self.to(p) for p in (*pages, previews_of(self.store) / f"{slide_id}.png") if p.exists()), None)

    def fold(self, fold: int | None) -> str | None:
        return self.to(self.folds[fold]) if fold in self.folds else None


@dataclass(frozen=True)
class Mistake:
    picture: bytes | None
    slide: str
    patch: int
    truth: str
    predicted: str
    confidence: float


def _claim(out: Path) -> Claim:
    return Claim.on(out, _VERSION_1_FILES if mentions(out / METRICS, "split_by_patch") else ())


def check_output(out: Path) -> None:
    """Refuse, before the work is done, a folder where it would replace someone's files."""
    claim = _claim(out)
    if not claim.unverified:
        refuse_foreign_folder(out, METRICS, "an evaluation")
    claim.refuse_to_replace({*_VERSION_1_FILES, *(read_ledger(out) or ())})


def write_evaluation(evaluation: Evaluation, links: Links) -> None:
    out, scored = links.folder, evaluation.patches
    plots = _patch_plots(scored) if scored else {}
    call_roc = call_roc_plot(evaluation.cases, evaluation.patients) if evaluation.slide_level.slides else None
    page = render(
        "evaluation.html",
        evaluation=evaluation,
        metrics=evaluation.metrics,
        overall=OVERALL,
        call_roc=call_roc,
        plots=plots,
        mistakes=_mistakes(scored, evaluation.store) if scored else [],
        links=links,
        notices=evaluation.notices,
    )
    files = {METRICS: json_text(evaluation.metrics), REPORT: page, **evaluation.tables(), **plots}
    publisher = Publisher.beside(out)
    with publisher.lock():
        publisher.publish(files | ({CALL_ROC: call_roc} if call_roc else {}), lambda: _claim(out))


def _patch_plots(scored: ScoredPatches) -> dict[str, str | bytes]:
    roc, precision_recall = ranking_plots(scored)
    return {
        "patch-confusion.png": confusion_plot(scored.confusion_matrix().tolist(), scored.classes),
        "patch-roc.png": roc,
        "patch-precision-recall.png": precision_recall,
        "patch-reliability.png": reliability_plot(scored),
    }


def _mistakes(scored: ScoredPatches, store: Store) -> list[Mistake]:
    wrong = np.flatnonzero(scored.truth != scored.predicted)
    confidence = scored.probabilities[np.arange(len(scored.truth)), scored.predicted]
    mistakes = []
    for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:_MISTAKES]]:
        slide, patch = scored.records[row].slide_id, int(scored.patch_number[row])
        truth, predicted = scored.classes[scored.truth[row]], scored.classes[scored.predicted[row]]
        picture = jpeg(store.slides[slide].patch(patch)) if store.slides[slide].has_pixels else None
        mistakes.append(Mistake(picture, slide, patch, truth, predicted, float(confidence[row])))
    return mistakes
