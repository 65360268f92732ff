"""Catching outlines that were read in the wrong frame, before they become labels."""

import logging
from collections.abc import Sequence

import cv2
import numpy as np
import shapely

from wsi_npc.cohort.annotations.coverage import Squares
from wsi_npc.cohort.annotations.frames import FRAMES, Drawing, SlideGeometry
from wsi_npc.cohort.annotations.outlines import ClassMap, Outline, SlideAnnotations, on_canvas
from wsi_npc.errors import InputError
from wsi_npc.geometry import Canvas, Integers
from wsi_npc.settings import Frame, Labelling

log = logging.getLogger(__name__)

# A fit is the share of an outline that lies on tissue.
_POOR_FIT = 0.5
_HOPELESS_FIT = 0.15
_CLEARLY_BETTER = 0.25
_ENCLOSING_FIT = 0.6  # granted to an outline that holds whole fragments, however much glass is in it
_ENCLOSED_SHARE = 0.7
_OUTLINES_CHECKED = 200
_MAX_GRID_SIDE = 4096


def check_outlines_on_tissue(
    annotations: SlideAnnotations,
    canvas: Canvas,
    frame: Frame | None,
    class_map: ClassMap,
    coords: Integers,
    extent: float,
) -> None:
    """Raise when the outlines mostly miss the tissue, whose patches are at `coords`; warn when in doubt."""
    labelling = Labelling(frame, class_map)
    drawings = annotations.drawings(SlideGeometry(canvas), labelling)
    outlines = on_canvas(drawings, canvas, frame, class_map)
    check_on_tissue(annotations.slide_id, drawings, outlines, canvas, labelling, coords, extent)


def check_on_tissue(
    slide_id: str,
    drawings: Sequence[Drawing],
    outlines: Sequence[Outline],
    canvas: Canvas,
    labelling: Labelling,
    coords: Integers,
    extent: float,
) -> None:
    """Raise when the outlines mostly miss the tissue, whose patches are at `coords`; warn when in doubt."""
    if not outlines or not len(coords):
        return
    tissue = _Tissue(coords, extent)
    fit = tissue.fit(outlines)
    if fit > 1 - _CLEARLY_BETTER:
        return
    fits = {other: tissue.fit(on_canvas(drawings, canvas, other, labelling.class_map)) for other in FRAMES}
    best = max(fits, key=fits.__getitem__)
    if fits[best] >= fit + _CLEARLY_BETTER:
        refused = fit < _POOR_FIT
        advice = f"They fit better in another frame: try --annotation-frame {best}."
    elif fit < _POOR_FIT:
        refused = fit < _HOPELESS_FIT
        advice = (
            "No other --annotation-frame fits better. Check that they were drawn on this scan at full resolution, "
            "and drop any class that marks glass with --ignore-class."
        )
    else:
        return
    if refused:
        raise InputError(f"The outlines of {slide_id} mostly miss the tissue. {advice}")
    log.warning("The outlines of %s take in much glass; check the slide's picture. %s", slide_id, advice)


class _Tissue:
    """The patches as cells of a grid, so that overlapping ones count once, grouped into fragments."""

    def __init__(self, coords: Integers, extent: float) -> None:
        origin = coords.min(axis=0)
        side = max(extent, np.ptp(coords, axis=0).max() / _MAX_GRID_SIDE)
        cells = np.rint((coords - origin) / side).astype(np.int64)
        grid = np.zeros(cells.max(axis=0) + 1, dtype=bool)
        grid[cells[:, 0], cells[:, 1]] = True
        self.cells = Squares(origin + np.argwhere(grid) * float(side), side)
        self.fragments = np.asarray(cv2.connectedComponents(grid.astype(np.uint8))[1], np.int64)[grid]
        self.fragment_sizes = np.bincount(self.fragments)

    def fit(self, outlines: Sequence[Outline]) -> float:
        shapes = sorted((outline.shape for outline in outlines), key=shapely.area)[-_OUTLINES_CHECKED:]
        # Weighted by width, so that neither one huge outline nor many specks decide alone.
        weights = np.sqrt(shapely.area(shapes)) + 1e-9
        return float(np.average([self._fit_of(shape) for shape in shapes], weights=weights))

    def _fit_of(self, shape: shapely.Geometry) -> float:
        touched, shares = self.cells.cover(shape)
        if not shares.any():
            return 0.0
        on_tissue = float(shares.sum() * self.cells.side**2 / shape.area)
        held = np.bincount(self.fragments[touched], weights=shares, minlength=len(self.fragment_sizes))
        enclosed = np.average(held / self.fragment_sizes.clip(1), weights=held)
        return max(on_tissue, _ENCLOSING_FIT) if enclosed >= _ENCLOSED_SHARE else on_tissue
