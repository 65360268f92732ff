"""Tissue that the model did not assess, for any reason, and whether it could hide a focus."""

import math

import cv2
import numpy as np

from wsi_npc.geometry import Floats, Mask
from wsi_npc.inference.heatmap import Heatmap, window_sums
from wsi_npc.inference.slide_result import SlideResult

REASONS = {
    "unread": "could not be read",
    "ink": "lies under pen or is too dark to tell from it",
    "blurred": "is blurred",
    "unfamiliar": "is unlike the training data",
    "sparse": "lies in patches with too little tissue",
}
_FILLED = 0.85  # of a focus's area


def unassessed_shares(heatmap: Heatmap) -> dict[str, Floats]:
    """The share of each cell that was not assessed, by reason."""
    shares = dict(heatmap.gaps)
    shares["blurred"] = shares.get("blurred", 0) + heatmap.tissue * heatmap.blurred
    shares["unfamiliar"] = heatmap.tissue * (heatmap.unfamiliar & ~heatmap.blurred)
    return shares


def unassessed_mm2(result: SlideResult) -> dict[str, float]:
    areas = dict.fromkeys(REASONS, 0.0)
    for reason, shares in unassessed_shares(result.heatmap).items():
        areas[reason] = float(shares.sum()) * result.cell_mm2
    if "sparse" in result.gaps:  # the map leaves out its slivers
        areas["sparse"] = float(result.gaps["sparse"].share.sum()) * result.cell_mm2
    return areas


def what_hides_a_focus(heatmap: Heatmap, suspicious: Mask, focus_cells: float) -> str | None:
    """The main reason why a square the size of a focus is unassessed or, beside such tissue, suspicious.

    A pen line or a few odd patches are too narrow for that, however much they add up to.
    """
    shares = unassessed_shares(heatmap)
    unassessed = np.asarray(sum(shares.values()), np.float32)
    doubtful = np.minimum(unassessed + heatmap.tissue * (suspicious & heatmap.trusted), 1, dtype=np.float32)
    side = math.sqrt(focus_cells)
    filled = window_sums(doubtful, side) >= _FILLED * focus_cells
    hiding = filled & (window_sums(unassessed, side) >= focus_cells / 3)
    if not hiding.any():
        return None
    reach = 2 * math.ceil(side) + 1
    near = cv2.dilate(hiding.astype(np.uint8), np.ones((reach, reach), np.uint8)).astype(bool)
    return max(shares, key=lambda reason: float(shares[reason][near].sum()))
