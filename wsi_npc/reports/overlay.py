"""overlay.png: the tissue, its class map and each class's probability."""

from typing import Any

import cv2
import numpy as np

from wsi_npc.geometry import Pixels
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.reports.drawing import INK, MARGIN, VIRIDIS, Sheet, View, blend, font
from wsi_npc.reports.preview import DROPPED_COLOURS
from wsi_npc.reports.style import RESEARCH_NOTICE, class_colours, jpeg
from wsi_npc.results.summary import dropped_patches
from wsi_npc.tiling.resize import resized

_WIDTH, _MAPS_PER_ROW, _NUMBERED_FOCI = 1440, 4, 12


def draw_overlay(result: SlideResult, summary: dict[str, Any]) -> tuple[bytes, bytes]:
    """The overlay as a PNG, and a JPEG thumbnail of its class map."""
    plan, classes, heatmap = result.plan, result.card.classes, result.heatmap
    colours, dropped = class_colours(classes, result.positive), dropped_patches(result)
    pitch = (_WIDTH - MARGIN) // 2
    view = View(plan.overview, plan.coords, plan.grid.extent, pitch - MARGIN)
    tissue, class_map = view.pixels.copy(), _class_map(view, result)
    for reason, places in dropped.items():
        view.fill(class_map, places, plan.grid.extent, DROPPED_COLOURS[reason])
    for number, focus in enumerate(result.call.foci if result.call else [], 1):
        view.trace(tissue, focus.outline, INK)
        if number <= _NUMBERED_FOCI:
            x, y = view.place(np.array(focus.peak)).tolist()
            (_, top), (_, bottom) = view.place(np.reshape(focus.outline.bounds, (2, 2))).tolist()
            _number(tissue, number, x, y if bottom - top > 70 else max(top - 13, 11))  # above a focus it would hide

    sheet = Sheet(_WIDTH)
    sheet.text(summary["slide_id"] + (f": {summary['call']}" if summary["call"] else ""), 22)
    sheet.text(summary["reason"])
    title = f"Tissue, with foci of {result.positive}" if result.call and result.call.foci else "Tissue"
    sheet.panels([(title, tissue), ("Classes", class_map)], pitch)
    sheet.scale_bar(*view.scale_bar(plan.slide.mpp))
    areas = summary["classes"]
    legend = [
        (colour, f"{name}: {areas[name]['area_mm2']:.2f} mm²") for name, colour in zip(classes, colours, strict=True)
    ]
    legend += [(DROPPED_COLOURS[reason], reason) for reason, places in dropped.items() if len(places)]
    sheet.legend(legend)
    if heatmap.unfamiliar.any():
        sheet.text("Striped: unlike the training data, so the class is not to be trusted.")
    _probability_maps(sheet, result)
    sheet.text(" ".join([RESEARCH_NOTICE, *summary["notices"]]))
    height, width = (max(1, side // 4) for side in class_map.shape[:2])
    return sheet.png(), jpeg(resized(class_map, width, height))


def _grey(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))


def _class_map(view: View, result: SlideResult) -> Pixels:
    heatmap, picture = result.heatmap, _grey(view.pixels)
    colours = np.array(class_colours(result.card.classes, result.positive), np.uint8)
    tinted = blend(view.spread(colours[result.cell_labels], heatmap.box), 0.72, picture)
    cv2.copyTo(tinted, view.spread(heatmap.covered.astype(np.uint8), heatmap.box), picture)
    rows, columns = np.nonzero(view.spread(heatmap.unfamiliar.astype(np.uint8), heatmap.box))
    stripe = (rows + columns) % 5 < 2
    picture[rows[stripe], columns[stripe]] = 255
    return picture


def _number(picture: Pixels, number: int, x: int, y: int) -> None:
    glyphs = font(14).getmask(str(number))
    width, height = glyphs.size
    cv2.circle(picture, (x, y), 11, INK, -1, cv2.LINE_AA)
    window = picture[max(0, y - height // 2) :, max(0, x - width // 2) :][:height, :width]
    np.maximum(
        window, np.array(glyphs, np.uint8).reshape(height, width, 1)[: len(window), : window.shape[1]], out=window
    )


def _probability_maps(sheet: Sheet, result: SlideResult) -> None:
    plan, heatmap, pitch = result.plan, result.heatmap, (_WIDTH - MARGIN) // _MAPS_PER_ROW
    view = View(plan.overview, plan.coords, plan.grid.extent, pitch - MARGIN)
    covered, panels = view.spread(heatmap.covered.astype(np.uint8), heatmap.box), []
    for label, name in enumerate(result.card.classes):
        picture, levels = _grey(view.pixels), np.rint(255 * heatmap.probabilities[..., label]).astype(np.uint8)
        cv2.copyTo(view.spread(VIRIDIS[levels], heatmap.box), covered, picture)
        panels.append((name, picture))
    for start in range(0, len(panels), _MAPS_PER_ROW):
        sheet.panels(panels[start : start + _MAPS_PER_ROW], pitch)
    sheet.colour_bar(VIRIDIS, "Probability")
