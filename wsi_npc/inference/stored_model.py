"""A model that scores a store: its head on the features of its encoder where they are stored, or else the pixels."""

import math
import os
from functools import cached_property
from pathlib import Path

import numpy as np

from wsi_npc.geometry import Box, Canvas, Floats, Integers
from wsi_npc.inference.embedding import add_features, described, lacking
from wsi_npc.inference.scanning import checked, gaps_of, score_rows
from wsi_npc.inference.slide_result import Facts, SlideResult
from wsi_npc.models.card import read_card
from wsi_npc.models.decision import probabilities_of
from wsi_npc.models.familiarity import USUAL_BLUR_LIMIT, Familiarity
from wsi_npc.models.heads.stored_head import StoredHead
from wsi_npc.models.model_files import FAMILIARITY, ONNX
from wsi_npc.models.operating_point import OperatingPoint
from wsi_npc.progress import task
from wsi_npc.runtimes.embedder import Embedder, EncoderRequest
from wsi_npc.runtimes.predictor import Predictor
from wsi_npc.runtimes.scorer import Predictions, Scorer
from wsi_npc.settings import DEFAULT_MPP, MPP_TIMES_OBJECTIVE, Precision, StrPath
from wsi_npc.store.features import StoredFeatures
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.store.slide import StoredSlide
from wsi_npc.tiling.grid import Grid

_ROWS_AT_ONCE = 1024


class StoredModel:
    """Its network is compiled only if pixels must be scored, so it also takes a model that is only a head."""

    def __init__(self, folder: StrPath, precision: Precision = "auto", device: str = "auto") -> None:
        self.folder, self.precision, self.device = Path(folder), precision, device
        self.card = read_card(self.folder)
        self.familiarity: Familiarity | None = None
        if FAMILIARITY in self.card.file_digests:
            self.familiarity = Familiarity.from_bytes(self.card.checked_path(self.folder, FAMILIARITY).read_bytes())
        self.blur_limit = float(self.familiarity.blur_limit[0]) if self.familiarity else USUAL_BLUR_LIMIT
        self._reduced: Scorer | None = None

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.folder, self.precision, self.device)

    @cached_property
    def _head(self) -> StoredHead:
        return StoredHead.read(self.folder, self.card)

    @property
    def pixel_scorer(self) -> Scorer:
        return self._reduced or self.predictor.scorer()

    def can_see(self, slide: StoredSlide) -> bool:
        """Whether it can run on the slide's pixels."""
        return slide.has_pixels and ONNX in self.card.file_digests

    def features_of(self, slide: StoredSlide) -> StoredFeatures | None:
        """Those that it will use. Asked for fp32, it prefers pixels to features of a lower precision."""
        found = slide.features(self.card.encoder_identity)
        too_coarse = found is not None and self.precision == "fp32" and found.precision != "fp32"
        return None if too_coarse and self.can_see(slide) else found

    def prepare(self, patches: PatchSet) -> None:
        """Store a frozen encoder's missing features for later runs, and choose a precision for what is left."""
        store, card = patches.store, self.card
        missing = lacking(
            store, patches.slides, card.encoder_identity, f"the model's {card.name}", ONNX in card.file_digests
        )
        if missing and card.recipe.get("frozen") and card.encoder_identity and os.access(store.path, os.W_OK):
            request = EncoderRequest((str(self.folder.absolute()),), card.patch_size)
            embedder = Embedder(request, self.precision, self.device)
            known = (encoder for encoder, _ in store.encoders() if encoder.identity == embedder.identity)
            add_features(store, missing, embedder, next(known, None) or described(request, embedder))
        rows = self._rows_without_features(patches, np.arange(len(patches)))
        if len(rows):
            self._reduced = self.predictor.scorer(len(rows), lambda numbers: patches.read(rows[numbers]))

    def _rows_without_features(self, patches: PatchSet, indices: Integers) -> Integers:
        lacks = np.array([self.features_of(slide) is None for slide in patches.slides], bool)
        return np.flatnonzero(lacks[patches.slide_index[indices]])

    def score(self, patches: PatchSet, indices: Integers) -> Predictions:
        scored = Predictions(
            np.empty((len(indices), len(self.card.classes)), np.float32), np.empty(len(indices), np.float32)
        )

        def fill(places: Integers, part: Predictions) -> None:
            scored.probabilities[places], scored.strangeness[places] = part.probabilities, part.strangeness

        for slide, places, numbers in patches.by_slide(indices):
            if (features := self.features_of(slide)) is not None:
                fill(places, self.score_features(slide, features, numbers))
        if len(places := self._rows_without_features(patches, indices)):
            fill(places, score_rows(self.pixel_scorer, patches.read, indices[places], self.predictor))
        return scored

    def score_features(self, slide: StoredSlide, features: StoredFeatures, numbers: Integers) -> Predictions:
        hues, parts = slide.hues, []
        with task("Scoring features", len(numbers)) as advance:
            for start in range(0, len(numbers), _ROWS_AT_ONCE):
                rows = numbers[start : start + _ROWS_AT_ONCE]
                parts.append(self._predict(features.take(rows), None if hues is None else hues[rows]))
                advance(len(rows))
        return Predictions.join(parts, len(self.card.classes))

    def _predict(self, features: Floats, hues: Floats | None) -> Predictions:
        strangeness = np.zeros(len(features), np.float32)
        if self.familiarity:
            # Imported features come with no hues, so only the features can be strange.
            usual = np.broadcast_to(self.familiarity.hues[:1], (len(features), 3))
            strangeness = self.familiarity.strangeness(features, usual if hues is None else hues)
        return Predictions(probabilities_of(self._head.logits(features), self.card.calibration), strangeness)


def scan_stored(slide: StoredSlide, model: StoredModel, point: OperatingPoint | None) -> SlideResult:
    """A stored slide's result, with its rows in the store's order. Fading is looked for only where there are pixels."""
    metadata, numbers = slide.metadata, np.arange(len(slide))
    if (features := model.features_of(slide)) is not None:
        predictions, precision = model.score_features(slide, features, numbers), features.precision
    else:
        scorer = model.pixel_scorer
        predictions, precision = score_rows(scorer, slide.patches, numbers, model.predictor), scorer.precision
    coords, stride = _places(slide)
    facts = Facts(
        classes=model.card.classes,
        calibration=model.card.calibration,
        precision=precision,
        file_name=slide.folder.name,
        reader=metadata.reader or "",
        canvas=metadata.frame.canvas if metadata.frame else Canvas(0, 0, Box(0, 0, 0, 0)),
        mpp=metadata.source_mpp or _nominal_mpp(slide),
        grid=Grid(0, 0, metadata.extent, stride, 0, 0),
        blur_limit=model.blur_limit,
        omitted=metadata.omitted,
    )
    unread, blurred = (slide.array(name) if slide.has(name) else coords[:0] for name in ("unread", "blurred"))
    result = SlideResult(
        facts,
        coords,
        predictions.probabilities,
        predictions.strangeness,
        tissue=slide.array("tissue") if slide.has("tissue") else np.ones(len(slide), np.float32),
        blur=slide.array("blur") if slide.has("blur") else np.zeros(len(slide), np.float32),
        gaps=gaps_of(unread, blurred, slide.gap("under_ink"), slide.gap("too_sparse")),
    )
    return checked(result, model.predictor, point, slide.patches) if point and model.can_see(slide) else result


def _places(slide: StoredSlide) -> tuple[Integers, int]:
    """The patches' coordinates and their step. Imported patches with no real ones are laid out in a square."""
    coords = slide.array("coords")
    if 2 * len(np.unique(coords, axis=0)) >= len(coords) and slide.metadata.settings.from_slides:
        return coords, slide.stride
    rows, columns = np.divmod(np.arange(len(slide)), math.isqrt(len(slide)) + 1)
    return np.column_stack([columns, rows]) * slide.metadata.extent, slide.metadata.extent


def _nominal_mpp(slide: StoredSlide) -> float:
    """Imported data may have no resolution. Areas then only compare its patches with each other."""
    settings = slide.metadata.settings
    patch_mpp = settings.mpp or (MPP_TIMES_OBJECTIVE / settings.objective if settings.objective else DEFAULT_MPP)
    return patch_mpp * settings.patch_size / slide.metadata.extent
