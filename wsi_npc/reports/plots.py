"""Charts, as PNG bytes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from wsi_npc.colours import class_colours, css_colour
from wsi_npc.evaluation.cases import Case
from wsi_npc.evaluation.metrics import reliability
from wsi_npc.evaluation.scored import ScoredPatches
from wsi_npc.geometry import Floats, Integers, Mask

_UNIT = (-0.02, 1.02)


def _figure(width: float = 5.2, height: float = 4.4) -> Figure:
    return Figure((width, height), dpi=110, layout="constrained")


def _literal(text: str) -> str:
    """Matplotlib reads $…$ as mathematics and hides legend entries that start with an underscore."""
    return text.replace("$", r"\$").replace("_", "\u200b_", 1)


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return content.getvalue()


def learning_curves(curve: Sequence[Mapping[str, float]]) -> bytes:
    figure = _figure(9, 3.6)
    for axes, name in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for key, label in ((name, "training"), (f"val_{name}", "validation sample")):
            if key in curve[0]:
                axes.plot([epoch["epoch"] for epoch in curve], [epoch[key] for epoch in curve], ".-", label=label)
        axes.set(xlabel="Epoch", ylabel=name.capitalize())
        axes.legend()
    return _png(figure)


def confusion_plot(matrix: Sequence[Sequence[int]], classes: Sequence[str]) -> bytes:
    counts = np.array(matrix)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure = _figure()
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour, size=min(10, 70 / len(classes)))
    names = list(map(_literal, classes))
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Predicted", ylabel="True", title="Confusion matrix")
    return _png(figure)


def ranking_plots(scored: ScoredPatches) -> list[bytes]:
    """ROC and precision-recall curves, each class against the rest."""
    figures = _figure(), _figure()
    roc, precision_recall = (figure.subplots() for figure in figures)
    for label, (name, colour) in enumerate(zip(scored.classes, class_colours(scored.classes), strict=True)):
        hits, misses = _ranked_counts(scored.probabilities[:, label], scored.truth == label)
        if hits[-1] and misses[-1]:
            style: dict[str, Any] = {"label": _literal(name), "color": css_colour(colour)}
            roc.plot(np.r_[0, misses / misses[-1]], np.r_[0, hits / hits[-1]], **style)
            precision_recall.plot(hits / hits[-1], hits / (hits + misses), **style)
    roc.set(xlabel="1 − specificity", ylabel="Sensitivity", title="ROC", xlim=_UNIT, ylim=_UNIT)
    precision_recall.set(xlabel="Recall", ylabel="Precision", title="Precision-recall", xlim=_UNIT, ylim=_UNIT)
    if roc.lines:
        roc.legend(loc="lower right", fontsize=8)
    return [_png(figure) for figure in figures]


def call_roc_plot(slides: Sequence[Case], patients: Sequence[Case]) -> bytes:
    figure = _figure()
    axes = figure.subplots()
    for name, cases in (("Patients", patients), ("Slides", slides)):
        scored = [case for case in cases if not case.why_unscored and case.score is not None]
        diseased = np.array([case.diseased for case in scored], bool)
        if diseased.any() and not diseased.all():
            hits, misses = _ranked_counts(np.array([case.score for case in scored]), diseased)
            axes.plot(np.r_[0, misses / misses[-1]], np.r_[0, hits / hits[-1]], label=f"{name} ({len(scored)})")
    if axes.lines:
        axes.legend(loc="lower right")
    else:
        axes.text(0.5, 0.5, "A curve needs cases with and without the disease.", ha="center", size=9)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", title="ROC of the score", xlim=_UNIT, ylim=_UNIT)
    return _png(figure)


def _ranked_counts(scores: Floats, is_positive: Mask) -> tuple[Integers, Integers]:
    """The positives and negatives at or above each distinct score, from the highest."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-1))
    hits = np.cumsum(is_positive[order].astype(np.int64))[ends]
    return hits, (ends + 1 - hits).astype(np.int64)


def reliability_plot(scored: ScoredPatches) -> bytes:
    confidence, accuracy, counts = reliability(scored.truth, scored.probabilities)
    figure = _figure()
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.plot(confidence, accuracy)
    axes.scatter(confidence, accuracy, 10 + 300 * counts / counts.sum())
    axes.set(xlabel="Confidence", ylabel="Accuracy", title="Reliability", xlim=_UNIT, ylim=_UNIT)
    return _png(figure)


def cost_chart(rows: Sequence[Mapping[str, Any]]) -> bytes:
    figure = _figure(9, max(4.8, 0.24 * len(rows)))
    axes = figure.subplots()
    colours = matplotlib.colormaps["tab20"]
    for number, row in enumerate(rows):
        place = row["gmac"], 100 * row["balanced_accuracy"]
        label = _literal(f"{number + 1}  {row['name']}, by {row['split']}")
        axes.scatter(
            *place, 120 * (1 + row["parameters"] / 1e6) ** 0.5, [colours(2 * number % 19)], alpha=0.6, label=label
        )
        axes.errorbar(*place, 100 * (row["balanced_accuracy_sd"] or 0), color="grey", linewidth=1)
        axes.annotate(str(number + 1), place, ha="center", va="center", size=8)
    axes.set(xscale="log", xlabel="GMAC per patch (bubbles grow with parameters)", ylabel="Balanced accuracy, %")
    axes.margins(0.15)
    figure.legend(loc="outside right upper", fontsize=8, markerscale=0.5)
    return _png(figure)
