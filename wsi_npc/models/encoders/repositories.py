"""Folders in the hub's layouts: a config.json of timm's or of transformers', beside the weights."""

import json
from pathlib import Path
from typing import Any

from wsi_npc.errors import InputError
from wsi_npc.models.architecture import BackboneSpec, Normalisation
from wsi_npc.models.encoders.backbone import Backbone
from wsi_npc.models.encoders.catalogue import HUB_ENCODERS, HubEncoder
from wsi_npc.models.encoders.encoder import build_backbone
from wsi_npc.models.encoders.hub import CONFIG, WEIGHT_FILES
from wsi_npc.models.encoders.weights import State, read_state

_STRAY_ARGUMENTS = ("init_values", "patch_size")  # UNI keeps these beside `model_args`, where timm does not look
_IGNORED_ARGUMENTS = {"num_classes", "img_size", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path"}


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). Copy it again.") from error


def weights_in(folder: Path) -> Path:
    usual = [folder / name for name in WEIGHT_FILES]
    others = [path for suffix in ("safetensors", "pth", "bin", "pt") for path in sorted(folder.glob(f"*.{suffix}"))]
    for path in (*usual, *others):
        if path.is_file():
            return path
    raise InputError(f"{folder} has no weights, such as {WEIGHT_FILES[0]}. Copy the whole folder again.")


def load_repository(
    folder: Path, size: int, weights: Path | None, *, inner_stages: bool, name: str | None, hub: HubEncoder | None
) -> Backbone:
    """Random without `weights`. A folder's own name may be private, so without `name` it goes by its architecture."""
    config = read_config(folder / CONFIG)
    architecture = config.get("architecture")
    if not isinstance(architecture, str):
        raise InputError(f"{folder / CONFIG} names no `architecture` of timm's, so it is not an encoder.")
    hub = hub or _recognised(folder, (architecture, config.get("num_features")))
    arguments = hub.arguments | {key: config[key] for key in _STRAY_ARGUMENTS if key in config}
    arguments |= config.get("model_args") or {}
    if weights:
        arguments = _shown_by_weights(architecture, read_state(weights)) | arguments
    spec = BackboneSpec(
        name=name or architecture,
        family="timm",
        architecture=architecture,
        arguments={key: value for key, value in arguments.items() if key not in _IGNORED_ARGUMENTS},
        inner_stages=inner_stages,
    )
    backbone = build_backbone(spec, size)
    published = backbone.normalisation.model_dump() | config.get("pretrained_cfg", config)
    backbone.normalise_with(hub.normalisation or Normalisation(mean=published["mean"], std=published["std"]))
    if weights:
        backbone.load_weights(weights)
    return backbone


def _recognised(folder: Path, signature: tuple[str, object]) -> HubEncoder:
    """A copied repository still needs what its authors' loading code adds."""
    for name, encoder in HUB_ENCODERS.items():
        if name == folder.resolve().name.lower() or encoder.signature == signature:
            return encoder
    return HubEncoder(folder.name)


def _shown_by_weights(architecture: str, weights: State) -> dict[str, Any]:
    """The parts of a vision transformer that published configs leave to the caller."""
    if not architecture.startswith("vit_") or "blocks.0.mlp.fc1.weight" not in weights:
        return {}
    arguments: dict[str, Any] = {}
    if len(weights["blocks.0.mlp.fc1.weight"]) == 2 * weights["blocks.0.mlp.fc2.weight"].shape[1]:
        arguments |= {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
    if "blocks.0.ls1.gamma" in weights:
        arguments["init_values"] = 1e-5  # any value makes the layers, and the weights then replace it
    if "reg_token" in weights:
        arguments["reg_tokens"] = weights["reg_token"].shape[1]
    return arguments
