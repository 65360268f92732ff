"""Patch-level metrics. A class with no test patches is absent: it has no figures and counts in no average."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsi_npc.geometry import Floats, Integers, Mask

Reals = NDArray[np.float64]
OVERALL = ("accuracy", "balanced_accuracy", "macro_precision", "macro_recall", "macro_f1", "weighted_f1")
PER_CLASS = ("precision", "recall", "specificity", "f1")
_CALIBRATION_BINS = 15


def confusion_matrix(truth: Integers, predicted: Integers, classes: int) -> Integers:
    """Rows are true classes and columns predicted ones."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def confusion_metrics(matrices: NDArray[Any]) -> dict[str, Reals]:
    """Metrics of one matrix or of a stack of them, NaN where a class is absent."""
    correct = np.diagonal(matrices, axis1=-2, axis2=-1)
    support, predicted = matrices.sum(-1), matrices.sum(-2)
    total, present = support.sum(-1), support > 0
    others = total[..., None] - support
    with np.errstate(invalid="ignore", divide="ignore"):
        per_class = {
            "precision": correct / np.maximum(predicted, 1),
            "recall": correct / support,
            "specificity": 1 - (predicted - correct) / others,
            "f1": 2 * correct / (support + predicted),
        }
    per_class = {name: np.where(present, values, np.nan) for name, values in per_class.items()}
    macro = {f"macro_{name}": np.nanmean(per_class[name], -1) for name in ("precision", "recall", "f1")}
    overall = {"accuracy": correct.sum(-1) / total, "balanced_accuracy": macro["macro_recall"]}
    return overall | macro | {"weighted_f1": np.nansum(per_class["f1"] * support, -1) / total} | per_class


def auroc(is_positive: Mask, scores: NDArray[Any]) -> float | None:
    positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
    if not len(positives) or not len(negatives):
        return None
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / 2 / len(negatives))


def reliability(truth: Integers, probabilities: Floats) -> tuple[Reals, Reals, Integers]:
    """Mean confidence, accuracy and patch count in each occupied bin of the top probability."""
    confidence = probabilities.max(1)
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    counts = np.bincount(bins)
    used = counts > 0
    hits = probabilities.argmax(1) == truth
    return (
        np.bincount(bins, confidence)[used] / counts[used],
        np.bincount(bins, hits)[used] / counts[used],
        counts[used],
    )


def number(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)


def patch_metrics(
    truth: Integers, predicted: Integers, probabilities: Floats, classes: Sequence[str]
) -> dict[str, Any]:
    matrix = confusion_matrix(truth, predicted, len(classes))
    values = confusion_metrics(matrix)
    per_class: dict[str, dict[str, Any]] = {
        name: {"support": int(matrix[label].sum()), "absent": not matrix[label].any()}
        | {metric: number(values[metric][label]) for metric in PER_CLASS}
        | {"auroc": auroc(truth == label, probabilities[:, label])}
        for label, name in enumerate(classes)
    }
    areas = [figures["auroc"] for figures in per_class.values() if figures["auroc"] is not None]
    confidence, accuracy, counts = reliability(truth, probabilities)
    return {metric: float(values[metric]) for metric in OVERALL} | {
        "auroc": float(np.mean(areas)) if areas else None,
        "calibration_error": float(np.average(abs(confidence - accuracy), weights=counts)),
        "patches": len(truth),
        "per_class": per_class,
        "confusion_matrix": matrix.tolist(),
    }
