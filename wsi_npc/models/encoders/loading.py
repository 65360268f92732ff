"""From what a user names to an encoder with its weights."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from wsi_npc.errors import InputError
from wsi_npc.models.architecture import USUAL_INPUT, EncoderSpec
from wsi_npc.models.card import read_card
from wsi_npc.models.encoders import hub
from wsi_npc.models.encoders.backbone import Backbone
from wsi_npc.models.encoders.catalogue import hub_encoder, local_folder, named_backbone
from wsi_npc.models.encoders.encoder import Encoder, build_backbone
from wsi_npc.models.encoders.fetched import read_fetched
from wsi_npc.models.encoders.repositories import load_repository, weights_in
from wsi_npc.models.encoders.weights import our_backbones, read_state
from wsi_npc.models.model_files import CARD, ENCODER, WEIGHTS

_SMALLEST_OWN_SIZE, _LARGEST_OWN_SIZE = 64, 512


def usual_input_size(names: Sequence[str], patch_size: int) -> int:
    """What one of our models was trained on, or else the patches' own size, within what a network and memory allow."""
    for folder in filter(None, map(local_folder, names)):
        if (folder / CARD).is_file():
            return read_card(folder).input_size
    return USUAL_INPUT if patch_size > _LARGEST_OWN_SIZE else max(patch_size, _SMALLEST_OWN_SIZE)


def require_published(names: Sequence[str]) -> None:
    """A copy of a trained model's encoder would have seen its patients without saying so."""
    for folder in filter(None, map(local_folder, names)):
        if (folder / CARD).is_file():
            raise InputError(f"{folder} is a model, which needs no hub. Copy the folder as it is.")


def load_encoder(
    names: Sequence[str],
    size: int,
    *,
    pretrained: bool = True,
    weights: Sequence[str] = (),
    inner_stages: bool = False,
) -> Encoder:
    """`weights` has a file, or "", for each name. A file is used whatever `pretrained` says."""
    backbones = []
    for name, file in zip_longest(names, weights):
        with hub.explained(name):
            backbones += _load(name, size, pretrained, Path(file).expanduser() if file else None, inner_stages)
    return Encoder(backbones, size)


def _load(name: str, size: int, pretrained: bool, file: Path | None, inner_stages: bool) -> list[Backbone]:
    own_weights = pretrained and file is None
    folder = local_folder(name)
    repository = None if folder else hub_encoder(name)
    if repository:
        folder = hub.download(repository.repository, weights=own_weights)
    if folder is None:
        spec = named_backbone(name).model_copy(update={"inner_stages": inner_stages})
        backbone = build_backbone(spec, size, own_weights)
        if file:
            backbone.load_weights(file)
        return [backbone]
    if (folder / CARD).is_file() or (folder / ENCODER).is_file():
        return _from_our_folder(folder, size, pretrained, file, inner_stages)
    if not (folder / hub.CONFIG).is_file():
        raise InputError(f"{folder} is not an encoder's folder: it has no {hub.CONFIG}, {ENCODER} or {CARD}.")
    weights = weights_in(folder) if own_weights else file
    shown = name if repository else None
    return [load_repository(folder, size, weights, inner_stages=inner_stages, name=shown, hub=repository)]


def _from_our_folder(
    folder: Path, size: int, pretrained: bool, file: Path | None, inner_stages: bool
) -> list[Backbone]:
    encoder, own_weights = _our_folder(folder)
    specs = encoder.backbones
    if inner_stages:
        specs = [spec.model_copy(update={"inner_stages": True}) for spec in specs]
    backbones = [build_backbone(spec, size) for spec in specs]
    if file or pretrained:
        path = file or own_weights
        states = our_backbones(read_state(path))
        if len(states) != len(backbones):
            raise InputError(f"{path} does not hold weights for {encoder.name}. Leave out `weights`.")
        for backbone, state in zip(backbones, states, strict=True):
            if problem := backbone.try_state(state):
                raise InputError(f"{path} does not fit {encoder.name} at {size} px: {problem}.")
    return backbones


def _our_folder(folder: Path) -> tuple[EncoderSpec, Path]:
    """The encoder and the checked weights of a trained model or a fetched encoder."""
    if not (folder / CARD).is_file():
        return read_fetched(folder)
    card = read_card(folder)
    if card.architecture is None:
        raise InputError(f"{folder} holds an imported model, which has no encoder of its own. Name another.")
    return card.architecture.encoder, card.checked_path(folder, WEIGHTS)
