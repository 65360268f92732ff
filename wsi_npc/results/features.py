"""Going back from a result to its slide's patches."""

import math
from pathlib import Path

import numpy as np

from wsi_npc.errors import InputError, SlideError
from wsi_npc.geometry import Floats, Integers
from wsi_npc.inference.slide_result import whole_patches
from wsi_npc.results.schema import Summary
from wsi_npc.runtimes.predictor import Predictor
from wsi_npc.runtimes.scorer import Predictions
from wsi_npc.settings import Scale
from wsi_npc.slides.discovery import SlideFile, find_slides
from wsi_npc.slides.identity import data_files, fingerprint
from wsi_npc.slides.slide import Slide
from wsi_npc.tiling.overview import read_overview
from wsi_npc.tiling.plan import STRIPE_COLUMNS, PatchPlan
from wsi_npc.tiling.stream import PatchStream


def scan_file(summary: Summary) -> SlideFile:
    """The file that the result was made from, if it is still there and holds the same data."""
    path = Path(summary.path)
    file = find_slides(path)[0] if path.is_file() else None
    if file is None or not data_files(file):
        raise SlideError(f"The slide has moved from {path}. Run `wsi-npc classify` on its new path.")
    if fingerprint(file) != summary.inputs.fingerprint:
        raise SlideError(f"{path} has changed since it was classified. Classify it again with --overwrite.")
    return file


def open_scan(summary: Summary) -> Slide:
    return Slide(scan_file(summary).path, summary.source_mpp)


def patch_stream(slide: Slide, summary: Summary, coords: Integers) -> PatchStream:
    """The patches at `coords`, in that order and as `classify` read them. None is dropped as blurred."""
    settings, nothing = summary.settings, whole_patches(coords[:0])
    plan = PatchPlan(
        slide=slide,
        grid=summary.grid,
        overview=read_overview(slide, summary.grid.extent),
        scale=Scale(settings.patch_size, settings.mpp, settings.objective),
        max_blur=math.inf,
        coords=coords,
        tissue=np.ones(len(coords), np.float32),
        inked=nothing.coords,
        under_ink=nothing,
        too_sparse=nothing,
    )
    return PatchStream(plan)


def patch_features(summary: Summary, coords: Integers, predictor: Predictor) -> Floats:
    """What the model's head is given for each of these patches."""
    in_stripes = np.argsort(coords[:, 0] // (STRIPE_COLUMNS * summary.grid.stride), kind="stable")
    with open_scan(summary) as slide:
        stream = patch_stream(slide, summary, coords[in_stripes])
        scorer = predictor.scorer(len(coords), stream.read, keep_features=True)
        batches = list(stream.map(scorer, summary.slide_id, predictor.batch_size))
    if len(stream.unread):
        raise SlideError(stream.damage_report())
    features = Predictions.join(batches, len(predictor.card.classes)).features
    if features is None:
        raise InputError(f"The model gives no features for {summary.slide_id}. Use a model that was trained here.")
    return features[np.argsort(in_stripes)]
