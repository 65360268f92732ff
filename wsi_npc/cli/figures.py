"""An evaluation's figures as tables for the terminal."""

import sys
from collections.abc import Mapping
from typing import Any

from wsi_npc.cli.terminal import print_table

_CALL_FIGURES = ("sensitivity", "specificity", "ppv", "npv", "auroc")
_PATCH_FIGURES = ("accuracy", "balanced_accuracy", "macro_f1", "auroc", "calibration_error")


def print_evaluation(metrics: Mapping[str, Any]) -> None:
    from wsi_npc.reports.style import interval, percent

    for unit in ("patients", "slides"):
        if figures := metrics[unit]:
            counts = f"{figures['right']} right, {figures['wrong']} wrong, {figures['inconclusive']} inconclusive"
            print(f"{figures['count']} {unit}: {counts}")
            estimates = ((name, figures[name]) for name in _CALL_FIGURES)
            print_table([(f"  {name}", percent(one["value"]), interval(one["interval"])) for name, one in estimates])
    if not metrics["patches"]:
        return
    intervals = metrics["intervals"]
    title = f"{metrics['patches']} {metrics['subset']} patches" + (
        ", split by patch" if metrics["split_by_patch"] else ""
    )
    rows = [(f"  {name}", percent(metrics[name]), interval(intervals.get(name))) for name in _PATCH_FIGURES]
    print_table([(title, "", f"95% by {intervals['unit']}"), *rows])
    if "note" in intervals:
        print(intervals["note"], file=sys.stderr)
