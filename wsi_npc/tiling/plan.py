"""Which patches of a slide to read."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from wsi_npc.geometry import Floats, Integers, Mask
from wsi_npc.settings import Scale, Selection
from wsi_npc.slides.slide import LEVEL_TOLERANCE, Slide
from wsi_npc.tiling.grid import Grid, downsample_for, lay_grid
from wsi_npc.tiling.overview import Overview, read_overview
from wsi_npc.tiling.tissue import find_tissue, is_dark_field

log = logging.getLogger(__name__)

_MOST_INK = 0.25
STRIPE_COLUMNS = 32


@dataclass(frozen=True)
class Gap:
    """Patches that are not read, and the share of each that is tissue, or may be."""

    coords: Integers
    share: Floats


@dataclass(frozen=True)
class PatchPlan:
    """`coords` run down one stripe of columns after another, so that a stored tile is decoded once."""

    slide: Slide
    grid: Grid
    overview: Overview
    scale: Scale
    max_blur: float
    coords: Integers
    tissue: Floats
    inked: Integers
    under_ink: Gap
    too_sparse: Gap

    @property
    def patch_size(self) -> int:
        return self.scale.patch_size

    def keeping(self, kept: Mask) -> "PatchPlan":
        return replace(self, coords=self.coords[kept], tissue=self.tissue[kept])

    def why_empty(self) -> str:
        if is_dark_field(self.overview.pixels):
            return "No tissue was found: the slide is dark, like a fluorescence scan. Only brightfield can be used."
        if not self.grid.rows * self.grid.columns:
            return "No tissue was found: the slide is smaller than one patch. Lower --mpp or --patch-size."
        return "No tissue was found: the slide looks blank. If it holds only specks of tissue, lower --min-tissue."


def plan_patches(slide: Slide, scale: Scale, selection: Selection, *, cover_edges: bool = True) -> PatchPlan:
    downsample = downsample_for(scale, slide.mpp, slide.description.objective)
    if downsample * LEVEL_TOLERANCE < 1:
        log.warning(
            "%s has %.3g µm/px and is enlarged %.2f times to %s.", slide.path.name, slide.mpp, 1 / downsample, scale
        )
    grid = lay_grid(slide.canvas, scale.patch_size, downsample, selection.overlap)
    overview = read_overview(slide, grid.extent)
    masks = find_tissue(overview.pixels, slide.description.background)
    tissue, ink = (_shares(mask, overview, grid) for mask in masks)
    wanted = (tissue >= selection.min_tissue) & (ink <= _MOST_INK) & (not is_dark_field(overview.pixels))
    if overview.unread.any():  # what could not be seen may be tissue, and reading it will record it as unread
        wanted |= _shares(overview.unread, overview, grid) > 0
    rows, columns = np.nonzero(wanted)
    order = np.argsort(columns // STRIPE_COLUMNS, kind="stable")
    coords = grid.coords(np.stack([columns, rows], 1)[order])
    inked = grid.coords(np.argwhere((ink > _MOST_INK) & ~wanted)[:, ::-1])
    under_ink = _gap(grid, (ink > _MOST_INK) & ~wanted, np.minimum(ink + tissue, 1))
    too_sparse = _gap(grid, (ink <= _MOST_INK) & (tissue > 0) & ~wanted, tissue)
    shares = tissue[rows, columns][order]
    return PatchPlan(slide, grid, overview, scale, selection.max_blur, coords, shares, inked, under_ink, too_sparse)


def _gap(grid: Grid, places: Mask, share: Floats) -> Gap:
    return Gap(grid.coords(np.argwhere(places)[:, ::-1]), share[places])


def _shares(mask: Mask, overview: Overview, grid: Grid) -> Floats:
    """The share of each patch that the mask covers."""

    def edges(start: int, count: int, limit: int) -> list[Integers]:
        corners = start + np.arange(count) * grid.stride
        first = (
            corners // overview.downsample
            if grid.extent < overview.downsample
            else np.rint(corners / overview.downsample)
        ).astype(np.int64)
        last = np.maximum(first + 1, np.rint((corners + grid.extent) / overview.downsample).astype(np.int64))
        return [first.clip(0, limit), last.clip(0, limit), last - first]

    left, right, widths = edges(grid.x - overview.x, grid.columns, mask.shape[1])
    shares = np.empty((grid.rows, grid.columns), np.float32)
    running = np.zeros(mask.shape[1] + 1, np.int64)
    for row, (top, bottom, height) in enumerate(zip(*edges(grid.y - overview.y, grid.rows, len(mask)), strict=True)):
        np.cumsum(mask[top:bottom].sum(0, dtype=np.uint16), out=running[1:])
        shares[row] = (running[right] - running[left]) / (widths * height)
    return shares
