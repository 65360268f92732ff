"""A slide's summary, from its result and its call."""

from pathlib import Path

import numpy as np

from wsi_npc.batch.slide_source import SlideInputs
from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.provenance import Role
from wsi_npc.colours import class_colours, css_colour
from wsi_npc.inference.assessment import unassessed_mm2
from wsi_npc.inference.call import Call
from wsi_npc.inference.foci import Focus
from wsi_npc.inference.limits import score_of
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.results.method import Method
from wsi_npc.results.schema import (
    Bounds,
    ClassSummary,
    Excluded,
    FocusSummary,
    LimitsSummary,
    ModelSummary,
    Summary,
)
from wsi_npc.schema import Stamp

_NO_CALL = "No call: the model has no NPC class, and no --positive class was named."
_MASKED = "Only the tissue in the given mask was assessed."
_SEEN_NOTICES = {
    "training": "The model was trained on this slide or patient, so this result is no test of it.",
    "validation": "The model was validated on this slide or patient, so this result is no test of it.",
}


def summarise(
    result: SlideResult,
    call: Call | None,
    method: Method,
    record: SlideRecord,
    seen: Role | None,
    path: Path,
    inputs: SlideInputs,
) -> Summary:
    facts, card, heatmap = result.facts, method.card, result.heatmap
    classes = _classes(result)
    tissue_mm2 = sum(figures.area_mm2 for figures in classes.values())
    limits = _limits(call) if call else None
    unfitted = limits.note if limits and not limits.fitted else None
    masked = _MASKED if inputs.tissue_digest else None
    notices = [*card.notices, unfitted, masked, seen and _SEEN_NOTICES[seen], facts.omitted, facts.problem]
    bounds = facts.canvas.bounds
    left, top = max(bounds.x, 0), max(bounds.y, 0)
    right, bottom = min(bounds.x + bounds.width, facts.canvas.width), min(bounds.y + bounds.height, facts.canvas.height)
    return Summary(
        slide_id=record.slide_id,
        patient_id=record.patient_id,
        site=record.site,
        diagnosis=record.label,
        seen_by_model=seen,
        call=call.name if call else None,
        status=call.status if call else None,
        reason=call.reason if call else _NO_CALL,
        score=round(call.score, 6) if call else None,
        positive=method.positive,
        threshold=call.point.threshold if call else None,
        limits=limits,
        smallest_focus_mm2=call.smallest_focus_mm2 if call else None,
        foci=[_focus(focus) for focus in call.foci] if call else [],
        patches=len(result.coords),
        tissue_mm2=tissue_mm2,
        classes=classes,
        unfamiliar_share=float(heatmap.tissue[heatmap.unfamiliar].sum()) * result.cell_mm2 / max(tissue_mm2, 1e-9),
        not_assessed_mm2={reason: round(area, 4) for reason, area in unassessed_mm2(result).items()},
        excluded=Excluded(
            unread=len(result.gaps["unread"].coords),
            blurred=len(result.gaps["blurred"].coords),
            ink=facts.inked_patches,
        ),
        unread_coords=result.gaps["unread"].coords.tolist(),
        problem=facts.problem,
        notices=[notice for notice in notices if notice],
        model=ModelSummary(
            name=card.name,
            identity=card.identity,
            scale=str(method.scale),
            synthetic=card.synthetic,
            thresholds=card.calibration.thresholds,
        ),
        precision=facts.precision,
        reader=facts.reader,
        path=str(path),
        source_mpp=facts.mpp,
        bounds=Bounds(x=left, y=top, width=right - left, height=bottom - top),
        grid=facts.grid,
        settings=method.maker.settings,
        rule=method.maker.rule,
        study=method.study,
        inputs=inputs,
        made=Stamp.today(),
    )


def _classes(result: SlideResult) -> dict[str, ClassSummary]:
    """Areas count tissue, not the glass in its patches."""
    names, heatmap = result.facts.classes, result.heatmap
    cells = np.bincount(result.cell_labels[heatmap.covered], heatmap.tissue[heatmap.covered], len(names))
    patches = np.bincount(result.labels, minlength=len(names))
    colours = class_colours(names)
    return {
        name: ClassSummary(
            patches=int(patches[label]),
            area_mm2=float(cells[label]) * result.cell_mm2,
            share=float(cells[label] / max(cells.sum(), 1e-9)),
            colour=css_colour(colours[label]),
        )
        for label, name in enumerate(names)
    }


def _limits(call: Call) -> LimitsSummary:
    fitted = call.point.limits is not None
    return LimitsSummary(
        lower=round(call.lower, 6), upper=round(call.upper, 6), fitted=fitted, note=call.point.description()
    )


def _focus(focus: Focus) -> FocusSummary:
    left, top, right, bottom = map(int, focus.outline.bounds)
    return FocusSummary(
        x=left,
        y=top,
        width=right - left,
        height=bottom - top,
        area_mm2=focus.area_mm2,
        peak=focus.peak,
        score=round(score_of(focus.weight), 6),
        needs_review=focus.needs_review,
    )
