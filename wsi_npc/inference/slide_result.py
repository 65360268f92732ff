"""Everything that a model says about one slide."""

from dataclasses import dataclass, replace

import numpy as np

from wsi_npc.geometry import Floats, Integers
from wsi_npc.inference.call import DEFAULT_THRESHOLD, Call, make_call
from wsi_npc.inference.heatmap import Heatmap
from wsi_npc.models.card import ModelCard
from wsi_npc.models.decision import evidence_for, labels_of
from wsi_npc.runtimes.predictor import Predictor
from wsi_npc.runtimes.scorer import Predictions
from wsi_npc.tiling.plan import PatchPlan
from wsi_npc.tiling.stream import PatchStream


@dataclass(frozen=True)
class SlideResult:
    """`cell_labels` is −1 off the tissue. Without a positive class, `evidence` and `call` are None."""

    stream: PatchStream
    card: ModelCard
    precision: str
    coords: Integers
    predictions: Predictions
    labels: Integers
    heatmap: Heatmap
    cell_labels: Integers
    positive: str | None
    evidence: Floats | None
    call: Call | None

    @property
    def plan(self) -> PatchPlan:
        return self.stream.plan

    @property
    def cell_mm2(self) -> float:
        return (self.heatmap.cell * self.plan.slide.mpp / 1000) ** 2


def threshold_for(card: ModelCard, positive: str | None) -> float:
    point = card.operating_point
    return point.threshold if point and point.positive == positive else DEFAULT_THRESHOLD


def classify_plan(plan: PatchPlan, predictor: Predictor, positive: str | None, description: str) -> SlideResult:
    card, stream = predictor.card, PatchStream(plan)
    scorer = predictor.scorer(len(plan.coords), stream.read)
    scored = Predictions.join(list(stream.map(scorer, description, predictor.batch_size)), len(card.classes))
    coords = plan.coords[stream.kept]
    order = np.lexsort(coords.T)
    coords, predictions = coords[order], Predictions(*(column[order] for column in scored))
    heatmap = Heatmap.average(plan.grid, coords, predictions.probabilities, predictions.strangeness > 1)
    cell_labels = np.where(heatmap.covered, labels_of(heatmap.probabilities, card.calibration), -1)
    evidence = call = None
    if positive is not None:
        evidence = evidence_for(card.classes.index(positive), heatmap.probabilities, card.calibration)
        call = make_call(
            heatmap,
            evidence,
            threshold_for(card, positive),
            mpp=plan.slide.mpp,
            extent=plan.grid.extent,
            unread=len(stream.unread),
            blurred_share=len(stream.blurred) / max(1, len(plan.coords)),
        )
        if not len(plan.coords):
            call = replace(call, reason=plan.why_empty())
    labels = labels_of(predictions.probabilities, card.calibration)
    return SlideResult(
        stream, card, scorer.precision, coords, predictions, labels, heatmap, cell_labels, positive, evidence, call
    )
