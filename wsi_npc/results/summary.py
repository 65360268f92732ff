"""summary.json."""

from dataclasses import asdict
from typing import Any

import numpy as np

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.provenance import Role
from wsi_npc.geometry import Integers
from wsi_npc.inference.foci import Focus
from wsi_npc.inference.slide_result import SlideResult, threshold_for
from wsi_npc.models.card import SYNTHETIC_NOTICE
from wsi_npc.reports.style import class_colours, css_colour

FORMAT_VERSION = 1
_SEEN_NOTICES = {
    "training": "The model was trained on this slide or patient, so this result is no test of it.",
    "validation": "The model was validated on this slide or patient, so this result is no test of it.",
}


def dropped_patches(result: SlideResult) -> dict[str, Integers]:
    return {"unread": result.stream.unread, "blurred": result.stream.blurred, "ink": result.plan.inked}


def summarise(result: SlideResult, record: SlideRecord, seen: Role | None) -> dict[str, Any]:
    plan, card, call, heatmap = result.plan, result.card, result.call, result.heatmap
    cells = np.bincount(result.cell_labels[heatmap.covered], minlength=len(card.classes)).tolist()
    patches = np.bincount(result.labels, minlength=len(card.classes)).tolist()
    colours = class_colours(card.classes, result.positive)
    notices = [SYNTHETIC_NOTICE if card.synthetic else None, _SEEN_NOTICES[seen] if seen else None, problem(result)]
    return {
        "format_version": FORMAT_VERSION,
        "slide_id": record.slide_id,
        "patient_id": record.patient_id,
        "site": record.site,
        "diagnosis": record.label,
        "call": call and (result.positive if call.status == "positive" else call.status),
        "status": call and call.status,
        "reason": call.reason if call else "No call: the model has no NPC class, and no --positive class was named.",
        "score": call and round(call.score, 6),
        "positive": result.positive,
        "threshold": call and threshold_for(card, result.positive),
        "smallest_focus_mm2": call and call.smallest_focus_mm2,
        "foci": [_focus(focus, result) for focus in call.foci] if call else [],
        "patches": len(result.coords),
        "tissue_mm2": sum(cells) * result.cell_mm2,
        "classes": {
            name: {
                "patches": n,
                "area_mm2": area * result.cell_mm2,
                "share": area / max(1, sum(cells)),
                "colour": css_colour(colour),
            }
            for name, n, area, colour in zip(card.classes, patches, cells, colours, strict=True)
        },
        "unfamiliar_share": int(heatmap.unfamiliar.sum()) / max(1, sum(cells)),
        "excluded": {reason: len(places) for reason, places in dropped_patches(result).items()},
        "unread_coords": result.stream.unread.tolist(),
        "problem": problem(result),
        "seen_by_model": seen,
        "notices": [notice for notice in notices if notice],
        "model": {
            "name": card.name,
            "identity": card.identity,
            "scale": str(plan.scale),
            "synthetic": card.synthetic,
            "thresholds": card.calibration.thresholds,
        },
        "precision": result.precision,
        "reader": plan.slide.reader,
        "path": str(plan.slide.path),
        "source_mpp": plan.slide.mpp,
        "bounds": plan.slide.canvas.bounds._asdict(),
        "grid": asdict(plan.grid),
    }


def problem(result: SlideResult) -> str | None:
    """Why a slide that has outputs still counts as failed."""
    if len(result.stream.unread):
        return result.stream.damage_report()
    return None if len(result.plan.coords) else result.plan.why_empty()


def _focus(focus: Focus, result: SlideResult) -> dict[str, Any]:
    left, top, right, bottom = map(int, focus.outline.bounds)
    return {
        "area_mm2": focus.cells * result.cell_mm2,
        "x": left,
        "y": top,
        "width": right - left,
        "height": bottom - top,
        "peak": list(focus.peak),
        "score": round(focus.score, 6),
        "needs_review": focus.needs_review,
    }
