"""A slide's report.html and its pictures."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from wsi_npc.errors import UnreadableRegionError
from wsi_npc.inference.assessment import REASONS
from wsi_npc.inference.call import Call
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.ownership import Files
from wsi_npc.reports.overlay import draw_overlay
from wsi_npc.reports.style import jpeg, render
from wsi_npc.results.folder import REPORT
from wsi_npc.results.schema import Summary
from wsi_npc.slides.slide import Slide

_REGIONS, _REGION_MICRONS, _REGION_PIXELS = 4, 260, 1024
_MOSTLY_TISSUE = 0.6

Place = tuple[str, tuple[int, int]]


@dataclass(frozen=True)
class Region:
    title: str
    x: int
    y: int
    microns: int
    picture: bytes | None


def slide_report(result: SlideResult, call: Call | None, summary: Summary, slide: Slide) -> Files:
    with ThreadPoolExecutor(1) as helper:
        regions = helper.map(lambda place: _region(slide, *place), suspicious_places(call) if call else [])
        overlay, thumbnail = draw_overlay(result, call, summary)
        page = render(
            "slide.html", slide=summary, notices=summary.notices, overlay=overlay, regions=list(regions), why=REASONS
        )
    return {"overlay.png": overlay, "thumbnail.jpg": thumbnail, REPORT: page}


def suspicious_places(call: Call) -> list[Place]:
    """The foci's peaks, then the strongest cells that are mostly tissue and far from places already chosen."""
    places = [
        (f"Focus {number}, {focus.area_mm2:.2f} mm²" + (", needs review" if focus.needs_review else ""), focus.peak)
        for number, focus in enumerate(call.foci[:_REGIONS], 1)
    ]
    heatmap = call.result.heatmap
    rows, columns = np.nonzero(heatmap.tissue >= min(_MOSTLY_TISSUE, max(float(heatmap.tissue.max()), 1e-6)))
    centres = heatmap.centres(np.stack([columns, rows], 1))
    evidence = call.evidence[rows, columns]
    while len(places) < _REGIONS:
        for _, place in places:
            evidence[abs(centres - place).max(1) < 2.5 * call.result.facts.grid.extent] = -1
        if evidence.max(initial=-1) < 0:
            break
        x, y = centres[evidence.argmax()].tolist()
        places.append((f"Evidence for {call.point.positive}: {evidence.max():.2f}", (x, y)))
    return places


def _region(slide: Slide, title: str, centre: tuple[int, int]) -> Region:
    (x, y), side = centre, min(_REGION_PIXELS, round(_REGION_MICRONS / slide.mpp))
    try:
        picture = jpeg(slide.reference_plane(0).read(x - side // 2, y - side // 2, side, side), 85)
    except UnreadableRegionError:
        picture = None
    return Region(title, x, y, round(side * slide.mpp), picture)
