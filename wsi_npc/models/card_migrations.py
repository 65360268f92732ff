"""Cards of earlier formats, brought up to today's. To change the format, append a step to `_STEPS`."""

from collections.abc import Callable
from typing import Any

from wsi_npc.files import digest
from wsi_npc.models.architecture import BackboneSpec
from wsi_npc.models.encoders.catalogue import LOCAL_PREFIX, named_backbone
from wsi_npc.models.model_files import FAMILIARITY, ONNX, RANGES, WEIGHTS

Fields = dict[str, Any]


def version_1_identity(card: Fields, operating_point: Fields | None = None) -> str:
    """Version 1 hashed the repr of its classes of the time, which is spelt out here so that they are free to change."""

    def as_repr(name: str, fields: Fields, *keys: str) -> bytes:
        arguments = ", ".join(f"{key}={fields[key]!r}" for key in keys)
        return f"{name}({arguments})".encode()

    files = card["file_digests"]
    in_order = {name: files[name] for name in (WEIGHTS, ONNX, FAMILIARITY, RANGES) if name in files}
    scale = as_repr("Scale", card, "patch_size", "mpp", "objective")
    calibration = as_repr("Calibration", card["calibration"], "temperature", "thresholds")
    point = None
    if operating_point:
        point = as_repr("OperatingPoint", operating_point, "positive", "threshold", "sensitivity", "slides")
    return digest(in_order, card["classes"], scale, calibration, point)[:12]


def _version_1_backbone(name: str, hub_config: Fields | None) -> BackboneSpec:
    if hub_config is None:
        return named_backbone(name)
    architecture = hub_config["architecture"]
    shown = architecture if name.startswith(LOCAL_PREFIX) else name
    return BackboneSpec(name=shown, family="timm", architecture=architecture, arguments=hub_config["arguments"])


def _version_1_recipe(recipe: Fields, backbones: list[BackboneSpec]) -> Fields:
    """Without the paths that it held, or the keys that were accepted and ignored."""
    weights = ["a file" if path else "" for path in recipe["weights"]]
    done = recipe | {"model": [backbone.name for backbone in backbones], "weights": weights}
    if all(backbone.family == "dsr-vgg" for backbone in backbones):
        return done | {"pretrained": False, "weights": []}
    return done | {"initialisation": "random", "optimiser": "adamw", "small_crop_share": 0, "settled_blocks": 0}


def _from_version_1(card: Fields) -> Fields:
    old = card["architecture"]
    backbones = [_version_1_backbone(name, old["hub_configs"].get(name)) for name in old["backbones"]]
    point = card["operating_point"]
    return card | {
        "software_version": "0.1.0",
        "date": None,
        "name": " + ".join(backbone.name for backbone in backbones),
        "architecture": {
            "encoder": {"backbones": backbones, "input_size": old["input_size"]},
            "head": {"hidden": old["hidden"], "dropout": old["dropout"]},
        },
        "encoder_identity": None,
        "recipe": _version_1_recipe(card["recipe"], backbones),
        "first_format_version": 1,
        "former_identities": [version_1_identity(card, point)] if point else [],
    }


_STEPS: list[Callable[[Fields], Fields]] = [_from_version_1]
FORMAT_VERSION = len(_STEPS) + 1


def migrated(card: Fields) -> Fields:
    for step in _STEPS[card.get("format_version", 1) - 1 :]:
        card = step(card)
    return card | {"format_version": FORMAT_VERSION}
