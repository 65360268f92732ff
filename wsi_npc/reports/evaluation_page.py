"""An evaluation's report.html."""

from typing import Any

import numpy as np

from wsi_npc.evaluation.metrics import OVERALL
from wsi_npc.evaluation.scored import ScoredPatches
from wsi_npc.reports.plots import confusion_plot, ranking_plots, reliability_plot
from wsi_npc.reports.style import jpeg, render
from wsi_npc.store.store import Store

_MISTAKES = 24


def evaluation_page(scored: ScoredPatches, metrics: dict[str, Any], store: Store) -> str:
    wrong = np.flatnonzero(scored.truth != scored.predicted)
    confidence = scored.probabilities[np.arange(len(scored.truth)), scored.predicted]
    mistakes = [
        {
            "picture": jpeg(store.slides[scored.records[row].slide_id].patch(int(scored.patch_number[row]))),
            "slide": scored.records[row].slide_id,
            "patch": scored.patch_number[row],
            "truth": scored.classes[scored.truth[row]],
            "predicted": scored.classes[scored.predicted[row]],
            "confidence": confidence[row],
        }
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:_MISTAKES]]
    ]
    roc, precision_recall = ranking_plots(scored)
    plots = {
        "Confusion matrix": confusion_plot(metrics["confusion_matrix"], scored.classes),
        "ROC curves": roc,
        "Precision-recall curves": precision_recall,
        "Reliability": reliability_plot(scored),
    }
    return render(
        "evaluation.html", metrics=metrics, overall=OVERALL, plots=plots, mistakes=mistakes, notices=metrics["notices"]
    )
