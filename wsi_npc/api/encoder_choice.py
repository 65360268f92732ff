"""Which encoder a user means, and at which scale."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from wsi_npc.errors import InputError
from wsi_npc.inference.embed_jobs import FeatureContents
from wsi_npc.inference.embedding import absolute, described
from wsi_npc.models.card import read_card
from wsi_npc.models.model_files import CARD
from wsi_npc.runtimes.embedder import Embedder, EncoderRequest
from wsi_npc.settings import PATCH_SIZE_RANGE, Precision, Scale, StrPath, require_range
from wsi_npc.store.features import StoredEncoder
from wsi_npc.store.store import Store
from wsi_npc.training.recipe import load_recipe

log = logging.getLogger(__name__)

_USUAL_RECIPE = "diagnoses"


def scale_of_model(encoder: StrPath | None) -> Scale | None:
    """One of our models sees patches of the size that it was trained on."""
    return read_card(Path(encoder)).scale if encoder and (Path(encoder) / CARD).is_file() else None


@dataclass(frozen=True)
class EncoderChoice:
    name: StrPath | None
    inner_stages: bool = False
    input_size: int | None = None
    precision: Precision = "auto"
    device: str = "auto"

    def request(self, scale: Scale) -> EncoderRequest:
        require_range("--input-size", self.input_size, *PATCH_SIZE_RANGE)
        if self.name is not None:
            named = EncoderRequest.named(self.name, scale.patch_size, inner_stages=self.inner_stages)
            return absolute(replace(named, input_size=self.input_size))
        recipe = load_recipe(_USUAL_RECIPE)
        size, inner_stages = self.input_size or recipe.input_size, self.inner_stages or recipe.inner_stages
        return EncoderRequest(tuple(recipe.model), scale.patch_size, size, inner_stages=inner_stages)

    def contents(self, scale: Scale, store: Store | None) -> FeatureContents:
        """The encoder is prepared here once, so that the slides' processes find it ready."""
        held, request = self._held_by(store, scale), self.request(scale)
        if held:
            log.info("Using the store's encoder, %s. Choose another with --encoder.", held)
            names, weights = tuple(held.model), tuple(held.weights)
            request = EncoderRequest(names, scale.patch_size, held.input_size, weights, held.inner_stages)
        encoder = described(request, Embedder(request, self.precision, self.device))
        if held and held.identity != encoder.identity:
            raise InputError(f"{held} has other weights than when it filled this store. Name one with --encoder.")
        return FeatureContents(request, encoder, self.precision, self.device)

    def _held_by(self, store: Store | None, scale: Scale) -> StoredEncoder | None:
        """New slides get the features that the others have, unless the user says anything of the encoder."""
        is_chosen = self.name or self.inner_stages or self.input_size
        if is_chosen or store is None or store.scale not in (scale, scale.or_usual()):
            return None
        return next((encoder for encoder, _ in store.encoders() if encoder.model), None)
