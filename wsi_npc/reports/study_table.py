"""A study's table and chart."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wsi_npc.files import csv_text, write_atomically
from wsi_npc.models.card import ModelCard
from wsi_npc.reports.style import render

Row = dict[str, Any]
_METRICS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced",
    "macro_precision": "Precision",
    "macro_f1": "Macro F1",
    "auroc": "AUROC",
}


def efficiency_index(accuracy: float, parameters: int, gmac: float) -> float | None:
    """Accuracy in % per million parameters and GMAC."""
    return 100 * accuracy / (parameters / 1e6 * gmac) if gmac else None


def summary_row(name: str, split: str, per_seed: Sequence[Mapping[str, Any]], cards: Sequence[ModelCard]) -> Row:
    row: Row = {"name": name, "split": split, "seeds": len(per_seed)}
    for metric in _METRICS:
        values = [metrics[metric] for metrics in per_seed if metrics[metric] is not None]
        row[metric] = statistics.mean(values) if values else None
        row[f"{metric}_sd"] = statistics.stdev(values) if len(values) > 1 else None
    return row | {
        "parameters": cards[0].parameters,
        "gmac": cards[0].gmac,
        "efficiency_index": efficiency_index(row["accuracy"], cards[0].parameters, cards[0].gmac),
        "training_seconds": statistics.mean(card.training_seconds for card in cards),
    }


def table_cells(rows: Sequence[Row]) -> list[list[str]]:
    def figure(row: Row, metric: str) -> str:
        mean, spread = row[metric], row[f"{metric}_sd"]
        return "–" if mean is None else f"{100 * mean:.1f}" + ("" if spread is None else f" ± {100 * spread:.1f}")

    header = ["Model", "Split by", "Seeds", *_METRICS.values(), "M parameters", "GMAC", "Training, s"]

    def cells(row: Row) -> list[str]:
        cost = f"{row['parameters'] / 1e6:.2f}", f"{row['gmac']:.3f}", f"{row['training_seconds']:.0f}"
        return [row["name"], row["split"], str(row["seeds"]), *(figure(row, metric) for metric in _METRICS), *cost]

    return [header, *map(cells, rows)]


def write_study(out: Path, name: str, rows: Sequence[Row], notices: Sequence[str]) -> None:
    from wsi_npc.reports.plots import cost_chart

    chart = cost_chart(rows)
    write_atomically(out / "summary.csv", csv_text(list(rows[0]), [list(row.values()) for row in rows]))
    write_atomically(out / "accuracy-cost.png", chart)
    write_atomically(
        out / "report.html", render("study.html", name=name, table=table_cells(rows), chart=chart, notices=notices)
    )
