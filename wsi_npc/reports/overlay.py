"""overlay.png: the tissue, its class map and each class's probability."""

import cv2
import numpy as np

from wsi_npc.colours import LEFT_OUT_COLOURS, class_colours
from wsi_npc.geometry import Colour, Mask, Pixels
from wsi_npc.inference.assessment import unassessed_shares
from wsi_npc.inference.call import Call
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.reports.drawing import INK, MARGIN, VIRIDIS, Sheet, View, blend, font
from wsi_npc.reports.style import RESEARCH_NOTICE, jpeg
from wsi_npc.results.schema import Summary
from wsi_npc.tiling.resize import resized

_WIDTH, _MAPS_PER_ROW, _NUMBERED_FOCI = 1440, 4, 12
_WHITE: Colour = (255, 255, 255)
_PITCH = (_WIDTH - MARGIN) // 2
_SHORT_REASONS = {"unread": "unread", "ink": "under pen", "blurred": "blurred", "sparse": "too sparse"}


def draw_overlay(result: SlideResult, call: Call | None, summary: Summary) -> tuple[bytes, bytes]:
    """The overlay as a PNG, and a JPEG thumbnail of its class map."""
    assert result.thumbnail is not None
    colours = class_colours(result.facts.classes)
    view = View(result.thumbnail, _PITCH - MARGIN)
    class_map = _class_map(view, result, colours)

    sheet = Sheet(_WIDTH)
    sheet.text(summary.slide_id + (f": {summary.call}" if summary.call else ""), 22)
    sheet.text(summary.reason)
    title = f"Tissue, with foci of {summary.positive}" if summary.foci else "Tissue"
    sheet.panels([(title, _with_foci(view, call)), ("Classes", class_map)], _PITCH)
    sheet.scale_bar(*view.scale_bar(result.facts.mpp))
    sheet.legend(_legend(summary, colours))
    if result.heatmap.unfamiliar.any():
        area = summary.not_assessed_mm2["unfamiliar"]
        sheet.text(f"Striped: {area:.2f} mm² unlike the training data, so the class is not to be trusted.")
    _probability_maps(sheet, View(result.thumbnail, (_WIDTH - MARGIN) // _MAPS_PER_ROW - MARGIN), result)
    made = f"{summary.made.software}, {summary.made.date}, model {summary.model.identity}." if summary.made else ""
    sheet.text(" ".join([RESEARCH_NOTICE, *summary.notices, made]))
    height, width = (max(1, side // 4) for side in class_map.shape[:2])
    return sheet.png(), jpeg(resized(class_map, width, height))


def _with_foci(view: View, call: Call | None) -> Pixels:
    tissue = view.pixels.copy()
    for number, focus in enumerate(call.foci if call else [], 1):
        view.trace(tissue, [focus.outline], _WHITE, edged=True)
        if number <= _NUMBERED_FOCI:
            x, y = view.place(np.array(focus.peak)).tolist()
            (_, top), (_, bottom) = view.place(np.reshape(focus.outline.bounds, (2, 2))).tolist()
            _number(tissue, number, x, y if bottom - top > 70 else max(top - 13, 11))  # above a focus it would hide
    return tissue


def _legend(summary: Summary, colours: list[Colour]) -> list[tuple[Colour, str]]:
    classes = zip(colours, summary.classes.items(), strict=True)
    legend = [(colour, f"{name}: {figures.area_mm2:.2f} mm²") for colour, (name, figures) in classes]
    for reason, text in _SHORT_REASONS.items():
        if (area := summary.not_assessed_mm2[reason]) >= 0.005:
            legend.append((LEFT_OUT_COLOURS[reason], f"Not assessed, {text}: {area:.2f} mm²"))
    return legend


def _grey(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))


def _class_map(view: View, result: SlideResult, colours: list[Colour]) -> Pixels:
    heatmap, grey = result.heatmap, _grey(view.pixels)
    picture = grey.copy()

    def tint(cell_colours: Pixels, cells: Mask, opacity: float) -> None:
        if cells.any():
            tinted = blend(view.spread(cell_colours, heatmap.box), opacity, grey)
            cv2.copyTo(tinted, view.spread(cells.astype(np.uint8), heatmap.box), picture)

    tint(np.array(colours, np.uint8)[result.cell_labels], heatmap.covered, 0.72)
    for reason, shares in sorted(unassessed_shares(heatmap).items(), reverse=True):
        if reason in LEFT_OUT_COLOURS:
            tint(np.full((*shares.shape, 3), LEFT_OUT_COLOURS[reason], np.uint8), shares > 0.1, 0.85)
    rows, columns = np.nonzero(view.spread((heatmap.unfamiliar & ~heatmap.blurred).astype(np.uint8), heatmap.box))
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


def _probability_maps(sheet: Sheet, view: View, result: SlideResult) -> None:
    heatmap, pitch = result.heatmap, (_WIDTH - MARGIN) // _MAPS_PER_ROW
    covered, panels = view.spread(heatmap.covered.astype(np.uint8), heatmap.box), []
    for label, name in enumerate(result.facts.classes):
        picture, levels = _grey(view.pixels), np.rint(255 * heatmap.probabilities[..., label]).astype(np.uint8)
        cv2.copyTo(view.spread(VIRIDIS[levels], heatmap.box), covered, picture)
        panels.append((name, picture))
    for start in range(0, len(panels), _MAPS_PER_ROW):
        sheet.panels(panels[start : start + _MAPS_PER_ROW], pitch)
    sheet.colour_bar(VIRIDIS, "Probability")
