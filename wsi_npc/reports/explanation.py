"""The picture that `explain` draws."""

from collections.abc import Sequence

import numpy as np

from wsi_npc.geometry import Floats, Pixels
from wsi_npc.reports.drawing import MARGIN, VIRIDIS, Sheet, blend
from wsi_npc.reports.style import RESEARCH_NOTICE
from wsi_npc.tiling.resize import resized

_SIDE = 280


def explanation_png(rows: Sequence[tuple[str, Pixels, Floats]], notices: Sequence[str]) -> bytes:
    """A caption, and then the patch, its map and both together, for each row."""
    sheet = Sheet(3 * (_SIDE + MARGIN) + MARGIN)
    for caption, patch, weights in rows:
        tissue, heat = (resized(p, _SIDE, _SIDE) for p in (patch, VIRIDIS[np.rint(255 * weights).astype(np.uint8)]))
        sheet.text(caption, 16)
        both = blend(heat, 0.45, tissue)
        sheet.panels([("Patch", tissue), ("Grad-CAM", heat), ("Overlay", both)], _SIDE + MARGIN)
    sheet.colour_bar(VIRIDIS, "Weight")
    sheet.text(" ".join([RESEARCH_NOTICE, *notices]))
    return sheet.png()
