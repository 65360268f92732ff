"""A slide's report.html, and the other files of its results folder."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from wsi_npc.errors import UnreadableRegionError
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.machine import core_count
from wsi_npc.reports.overlay import draw_overlay
from wsi_npc.reports.style import jpeg, render
from wsi_npc.results.exports import PATCHES, cytomine_csv, heatmap_tiff, patches_csv, qupath_geojson
from wsi_npc.results.worklist import SUMMARY

_REGIONS, _REGION_MICRONS, _REGION_PIXELS = 4, 260, 1024
_EXPORTS = {
    PATCHES: patches_csv,
    "qupath.geojson": qupath_geojson,
    "cytomine.csv": cytomine_csv,
    "heatmap.ome.tif": heatmap_tiff,
}
RESULT_FILES = (*_EXPORTS, "overlay.png", "thumbnail.jpg", "report.html", SUMMARY)


def result_files(result: SlideResult, summary: dict[str, Any]) -> dict[str, bytes]:
    with ThreadPoolExecutor(core_count()) as pool:
        regions, pictures = pool.submit(_suspicious_regions, result), pool.submit(draw_overlay, result, summary)
        exports = [write(result) for write in _EXPORTS.values()]
    overlay, thumbnail = pictures.result()
    page = render("slide.html", slide=summary, notices=summary["notices"], overlay=overlay, regions=regions.result())
    contents = *exports, overlay, thumbnail, page.encode(), json.dumps(summary, indent=2).encode()
    return dict(zip(RESULT_FILES, contents, strict=True))


def _suspicious_places(result: SlideResult) -> list[tuple[str, tuple[int, int]]]:
    """The foci's peaks, then the strongest cells that are far from places already chosen."""
    if result.call is None or result.evidence is None:
        return []
    places = [
        (
            f"Focus {number}, {focus.cells * result.cell_mm2:.2f} mm²"
            + (", needs review" if focus.needs_review else ""),
            focus.peak,
        )
        for number, focus in enumerate(result.call.foci[:_REGIONS], 1)
    ]
    rows, columns = np.nonzero(result.heatmap.covered)
    centres = result.heatmap.centres(np.stack([columns, rows], 1))
    evidence = result.evidence[rows, columns]
    while len(places) < _REGIONS:
        for _, place in places:
            evidence[abs(centres - place).max(1) < 2.5 * result.plan.grid.extent] = -1
        if evidence.max(initial=-1) < 0:
            break
        x, y = centres[evidence.argmax()].tolist()
        places.append((f"Evidence for {result.positive}: {evidence.max():.2f}", (x, y)))
    return places


def _suspicious_regions(result: SlideResult) -> list[dict[str, Any]]:
    slide, regions = result.plan.slide, []
    side = min(_REGION_PIXELS, round(_REGION_MICRONS / slide.mpp))
    for title, (x, y) in _suspicious_places(result):
        try:
            picture = jpeg(slide.reference_plane(0).read(x - side // 2, y - side // 2, side, side), 85)
        except UnreadableRegionError:
            picture = None
        regions.append({"title": title, "x": x, "y": y, "microns": round(side * slide.mpp), "picture": picture})
    return regions
