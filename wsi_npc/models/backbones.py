"""Backbones by name. Each maps normalised images to one feature vector."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from wsi_npc.errors import InputError
from wsi_npc.models.card import DSR_VGG_VARIANTS
from wsi_npc.models.dsr_vgg import SMALLEST_INPUT, DsrVggEncoder
from wsi_npc.models.nasnet import NasNetMobile

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
TIMM_NAMES = {
    "vgg16": "vgg16.tv_in1k",
    "mobilenet": "mobilenetv1_100.ra4_e3600_r224_in1k",
    "mobilenet-v2": "mobilenetv2_100.ra_in1k",
    "efficientnet-b0": "efficientnet_b0.ra_in1k",
    "swin-t": "swin_tiny_patch4_window7_224.ms_in1k",
    "convnext-t": "convnext_tiny.fb_in1k",
    "densenet201": "densenet201.tv_in1k",
    "inception-v3": "inception_v3.tv_in1k",
    "xception": "legacy_xception.tf_in1k",
}
SHUFFLENET, NASNET = "shufflenet-v2", "nasnet-mobile"


class Backbone(nn.Module):
    """A network behind its own normalisation. Takes N × 3 × H × W in 0..1."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, width: int, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.network, self.width = network, width
        self.hub_config: dict[str, Any] | None = None
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.network((images - self.mean) / self.std)
        return features


def build_backbone(
    name: str,
    size: int,
    *,
    pretrained: bool = False,
    weights: Path | None = None,
    hub_config: Mapping[str, Any] | None = None,
) -> Backbone:
    """`hub_config` rebuilds an `hf-hub:` model without the hub."""
    if name in DSR_VGG_VARIANTS:
        if size < SMALLEST_INPUT:
            raise InputError(f"{name} needs at least {SMALLEST_INPUT} px, not {size}. Use --set input_size=224.")
        return Backbone(DsrVggEncoder(**DSR_VGG_VARIANTS[name]), DsrVggEncoder.width, *IMAGENET)
    if weights is not None and not weights.is_file():
        raise InputError(f"The weights file {weights} for {name} does not exist. Correct `weights` in the recipe.")
    try:
        if name == SHUFFLENET:
            return _shufflenet(pretrained, weights)
        if name == NASNET:
            return Backbone(NasNetMobile(size, pretrained, weights), NasNetMobile.width, (0.5,) * 3, (0.5,) * 3)
        return _timm_backbone(TIMM_NAMES.get(name, name), size, pretrained, weights, hub_config)
    except InputError:
        raise
    except Exception as error:  # Hubs, HTTP clients and checkpoint readers each raise their own types.
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"Cannot load {name} or its pretrained weights ({reason}). On an offline machine, download the weights "
            f"elsewhere and pass --set weights=FILE."
        ) from error


def _shufflenet(pretrained: bool, weights: Path | None) -> Backbone:
    from torchvision.models import shufflenet_v2_x1_0

    network = shufflenet_v2_x1_0(weights="IMAGENET1K_V1" if pretrained and weights is None else None)
    if weights is not None:
        from timm.models import load_state_dict

        network.load_state_dict(load_state_dict(str(weights)))
    width, network.fc = network.fc.in_features, nn.Identity()
    return Backbone(network, width, *IMAGENET)


def _timm_backbone(
    name: str, size: int, pretrained: bool, weights: Path | None, hub_config: Mapping[str, Any] | None
) -> Backbone:
    import timm

    if hub_config is None and name.startswith(("hf-hub:", "local-dir:")):
        from timm.models import _hub

        source, _, place = name.partition(":")
        load = _hub.load_model_config_from_hf if source == "hf-hub" else _hub.load_model_config_from_path
        config, architecture, arguments = load(place)
        hub_config = {"architecture": architecture, "arguments": arguments}
        options: dict[str, Any] = {"pretrained_cfg": config}
    else:
        options = {}
    if hub_config is not None:
        name, options = hub_config["architecture"], options | hub_config["arguments"]
    if not timm.is_model(name):
        known = ", ".join([*DSR_VGG_VARIANTS, SHUFFLENET, NASNET, *TIMM_NAMES])
        raise InputError(f"Unknown model {name!r}. Use one of {known}, a timm name or hf-hub:OWNER/NAME.")
    if weights is not None:
        options["pretrained_cfg_overlay"] = {"file": str(weights), "source": ""}
    default = timm.models.get_pretrained_cfg(name)
    if default is not None and default.fixed_input_size:
        options["img_size"] = size
    options["num_classes"] = 0
    network: Any = timm.create_model(name, pretrained=pretrained or weights is not None, **options)
    with torch.no_grad():
        width = network.eval()(torch.zeros(1, 3, size, size)).shape[1]
    backbone = Backbone(network, width, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    backbone.hub_config = dict(hub_config) if hub_config else None
    return backbone
