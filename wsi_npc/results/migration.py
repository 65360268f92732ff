"""Results in format version 1, which kept a slide's layers only as patches.csv."""

import csv
from pathlib import Path

import numpy as np

from wsi_npc.geometry import Box, Canvas
from wsi_npc.inference.slide_result import Facts, SlideResult, whole_patches
from wsi_npc.models.card import Calibration
from wsi_npc.results.schema import Summary

_FIRST_PROBABILITY = 5


def result_of_version_1(patches: Path, summary: Summary) -> SlideResult:
    """Enough to draw the heatmap. Tissue shares, blur and ink were not kept, so it cannot give a new call."""
    with patches.open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    numbers = np.array([row[:2] + row[_FIRST_PROBABILITY:] for row in rows], float).reshape(
        -1, len(summary.classes) + 3
    )
    bounds = Box(**summary.bounds.model_dump())
    facts = Facts(
        classes=list(summary.classes),
        calibration=Calibration(thresholds=summary.model.thresholds),
        precision=summary.precision,
        file_name=Path(summary.path).name,
        reader=summary.reader,
        canvas=Canvas(bounds.x + bounds.width, bounds.y + bounds.height, bounds),
        mpp=summary.source_mpp,
        grid=summary.grid,
        problem=summary.problem,
    )
    return SlideResult(
        facts,
        coords=numbers[:, :2].astype(np.int64),
        probabilities=numbers[:, 2:-1].astype(np.float32),
        strangeness=2 * numbers[:, -1].astype(np.float32),
        tissue=np.ones(len(rows), np.float32),
        blur=np.zeros(len(rows), np.float32),
        gaps={"unread": whole_patches(np.array(summary.unread_coords, np.int64).reshape(-1, 2))},
    )
