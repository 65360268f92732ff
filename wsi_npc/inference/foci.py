"""Connected regions of the positive class."""

from bisect import bisect_left
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from wsi_npc.geometry import Floats, Mask
from wsi_npc.inference.heatmap import Heatmap


@dataclass(frozen=True)
class Focus:
    """`outline` and `peak` are in level-0 pixels. A focus that `needs_review` is mostly unfamiliar patches."""

    outline: shapely.Geometry
    cells: int
    score: float
    peak: tuple[int, int]
    needs_review: bool


def _components(mask: Mask) -> tuple[np.ndarray, np.ndarray]:
    """Cells that touch only at a corner are separate, so that scattered patches do not join up."""
    _, regions, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    return regions, statistics[1:]


def sustained_level(evidence: Floats, fewest_cells: int) -> float:
    """The highest evidence that some connected region of at least this size reaches throughout."""
    levels = np.unique(evidence[evidence > 0])

    def too_high(level: np.float32) -> bool:
        return bool(_components(evidence >= level)[1][:, cv2.CC_STAT_AREA].max() < fewest_cells)

    sustained = bisect_left(levels, True, key=too_high)
    return float(levels[sustained - 1]) if sustained else 0.0


def find_foci(heatmap: Heatmap, evidence: Floats, threshold: float, fewest_cells: int) -> list[Focus]:
    """Sound foci first, then the largest first."""
    regions, statistics = _components(evidence >= threshold)
    foci = []
    for index in np.flatnonzero(statistics[:, cv2.CC_STAT_AREA] >= fewest_cells):
        left, top, width, height, cells = statistics[index].tolist()
        window = np.s_[top : top + height, left : left + width]
        inside = regions[window] == index + 1
        values = (evidence[window] * inside).astype(np.float32)
        smoothed = cv2.blur(values, (3, 3), borderType=cv2.BORDER_CONSTANT) * inside
        row, column = divmod(int(smoothed.argmax()), width)
        outline = _outline(inside, heatmap.x + left * heatmap.cell, heatmap.y + top * heatmap.cell, heatmap.cell)
        x, y = heatmap.centres(np.array([left + column, top + row])).tolist()
        strange = heatmap.unfamiliar[window][inside].mean() > 0.5
        foci.append(Focus(outline, cells, sustained_level(values, fewest_cells), (x, y), bool(strange)))
    return sorted(foci, key=lambda focus: (focus.needs_review, -focus.cells))


def _outline(inside: Mask, x: int, y: int, cell: int) -> shapely.Geometry:
    rows, edges = np.nonzero(np.diff(inside, prepend=False, append=False))
    runs = shapely.box(edges[::2], rows[::2], edges[1::2], rows[::2] + 1)
    return shapely.transform(shapely.union_all(runs).simplify(0), lambda points: points * cell + (x, y))
