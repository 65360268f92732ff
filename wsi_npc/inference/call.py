"""The slide's call. The rule is stated in mm², so it holds at any overlap and scale."""

import math
from dataclasses import dataclass
from typing import Literal

from wsi_npc.geometry import Floats
from wsi_npc.inference.foci import Focus, find_foci, sustained_level
from wsi_npc.inference.heatmap import Heatmap

Status = Literal["positive", "benign", "inconclusive"]

SMALLEST_FOCUS_MM2 = 0.045
FEWEST_FOCUS_PATCHES = 2.5
LEAST_TISSUE_MM2 = 0.5
MOST_UNFAMILIAR = 0.5
MOST_BLURRED = 0.25
DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class Call:
    status: Status
    reason: str
    score: float
    foci: list[Focus]
    smallest_focus_mm2: float


def make_call(
    heatmap: Heatmap, evidence: Floats, threshold: float, *, mpp: float, extent: int, unread: int, blurred_share: float
) -> Call:
    cell_mm2, patch_mm2 = ((side * mpp / 1000) ** 2 for side in (heatmap.cell, extent))
    smallest = max(SMALLEST_FOCUS_MM2, FEWEST_FOCUS_PATCHES * patch_mm2)
    fewest_cells = math.ceil(smallest / cell_mm2)
    foci = find_foci(heatmap, evidence, threshold, fewest_cells)
    sound = [focus for focus in foci if not focus.needs_review]
    tissue_mm2 = heatmap.covered.sum() * cell_mm2
    unfamiliar = heatmap.unfamiliar.sum() / max(1, heatmap.covered.sum())
    status: Status = "inconclusive"
    if unfamiliar > MOST_UNFAMILIAR:
        reason = f"{unfamiliar:.0%} of the tissue looks unlike the training data, as another stain would."
    elif tissue_mm2 < LEAST_TISSUE_MM2:
        reason = f"Too little usable tissue: {tissue_mm2:.2f} mm², where a call needs {LEAST_TISSUE_MM2} mm²."
    elif sound:
        status, largest = "positive", sound[0].cells * cell_mm2
        reason = (
            f"One focus of {largest:.2f} mm²."
            if len(sound) == 1
            else f"{len(sound)} foci, the largest {largest:.2f} mm²."
        )
    elif foci:
        reason = "The only foci are made of patches unlike the training data, such as blood or crush. They need review."
    elif unread:
        reason = f"No focus was found, but {unread} patches could not be read."
    elif blurred_share > MOST_BLURRED:
        reason = f"No focus was found, but {blurred_share:.0%} of the tissue was dropped as blurred."
    else:
        status, reason = "benign", f"No focus of {smallest:.3f} mm² or more in {tissue_mm2:.1f} mm² of tissue."
    return Call(status, reason, sustained_level(evidence, fewest_cells), foci, smallest)
