"""Running a model over a slide to get its result."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from wsi_npc.geometry import Integers, Pixels
from wsi_npc.inference.call import Call, hangs_on_rounding
from wsi_npc.inference.fading import darkened, hides_behind_fading
from wsi_npc.inference.slide_result import Facts, GapReason, SlideResult, whole_patches, worth_mapping
from wsi_npc.machine import core_count, threaded_map
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.progress import task
from wsi_npc.runtimes.predictor import Predictor
from wsi_npc.runtimes.scorer import LARGEST_ERROR, Predictions, Scorer
from wsi_npc.tiling.plan import Gap, PatchPlan
from wsi_npc.tiling.stream import PatchStream
from wsi_npc.tiling.thumbnail import Thumbnail

ReadRows = Callable[[Sequence[int]], Pixels]

THUMBNAIL_SIDE = 696


def scan_plan(plan: PatchPlan, predictor: Predictor, point: OperatingPoint | None, description: str) -> SlideResult:
    stream, slide = PatchStream(plan), plan.slide
    scorer = predictor.scorer(len(plan.coords), stream.read)
    batches = list(stream.map(scorer, description, predictor.batch_size))
    predictions = Predictions.join(batches, len(predictor.card.classes))
    by_row = np.lexsort(plan.coords[stream.kept].T)
    numbers = stream.kept[by_row]
    problem = stream.damage_report() if len(stream.unread) else None if len(plan.coords) else plan.why_empty()
    facts = Facts(
        classes=predictor.card.classes,
        calibration=predictor.card.calibration,
        precision=scorer.precision,
        file_name=slide.path.name,
        reader=slide.reader,
        canvas=slide.description.canvas,
        mpp=slide.mpp,
        grid=plan.grid,
        blur_limit=predictor.blur_limit,
        inked_patches=len(plan.inked),
        omitted=slide.description.omitted,
        problem=problem,
    )
    gaps = gaps_of(stream.unread, stream.blurred, plan.under_ink, plan.too_sparse)
    shown = np.concatenate([plan.coords, *(worth_mapping(gap).coords for gap in gaps.values())])
    result = SlideResult(
        facts,
        coords=plan.coords[numbers],
        probabilities=predictions.probabilities[by_row],
        strangeness=predictions.strangeness[by_row],
        tissue=plan.tissue[numbers],
        blur=stream.blur[numbers],
        gaps=gaps,
        thumbnail=Thumbnail.of(plan.overview, THUMBNAIL_SIDE, shown, plan.grid.extent),
    )
    return checked(result, predictor, point, lambda rows: stream.read(numbers[list(rows)].tolist()))


def score_rows(scorer: Scorer, read: ReadRows, rows: Integers, predictor: Predictor) -> Predictions:
    size, parts = max(1, min(predictor.batch_size, 32, len(rows) // core_count())), []
    batches = (rows[start : start + size].tolist() for start in range(0, len(rows), size))
    with task("Scoring patches", len(rows)) as advance:
        for part in threaded_map(lambda batch: scorer(read(batch)), batches):
            parts.append(part)
            advance(len(part.probabilities))
    return Predictions.join(parts, len(predictor.card.classes))


def gaps_of(unread: Integers, blurred: Integers, ink: Gap, sparse: Gap) -> dict[GapReason, Gap]:
    return {"unread": whole_patches(unread), "blurred": whole_patches(blurred), "ink": ink, "sparse": sparse}


def checked(result: SlideResult, predictor: Predictor, point: OperatingPoint | None, read: ReadRows) -> SlideResult:
    if point is None:
        return result

    def score_darkened(rows: Integers) -> Predictions:
        return score_rows(predictor.scorer(), lambda batch: darkened(read(batch)), rows, predictor)

    faded = hides_behind_fading(result, point, score_darkened)
    result = replace(result, facts=result.facts.model_copy(update={"faded": faded}))
    if not needs_exact_scores(result, point):
        return result
    rows = _suspicious_rows(result, point)
    exact = score_rows(predictor.scorer(), read, rows, predictor)
    probabilities, strangeness = result.probabilities.copy(), result.strangeness.copy()
    probabilities[rows], strangeness[rows] = exact.probabilities, exact.strangeness
    facts = result.facts.model_copy(update={"exact_above": point.threshold})
    return replace(result, facts=facts, probabilities=probabilities, strangeness=strangeness)


def needs_exact_scores(result: SlideResult, point: OperatingPoint) -> bool:
    """Whether the call could depend on the machine's reduced precision."""
    facts = result.facts
    is_exact = facts.precision == "fp32" or facts.exact_above == point.threshold
    return not is_exact and hangs_on_rounding(result, point, LARGEST_ERROR)


def _suspicious_rows(result: SlideResult, point: OperatingPoint) -> Integers:
    """The patches that cover a cell which is, or in fp32 might be, over the threshold."""
    grid, heatmap = result.facts.grid, result.heatmap
    cells = heatmap.covered & (Call(result, point).margin > -2 * LARGEST_ERROR)
    span = -(-grid.extent // grid.stride)
    corners = cv2.dilate(cells.astype(np.uint8), np.ones((span, span), np.uint8), anchor=(0, 0)).astype(bool)
    return np.flatnonzero(heatmap.at(corners, result.coords))
