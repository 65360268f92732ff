"""Grad-CAM: which parts of a patch raised a class's score."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsi_npc.errors import InputError
from wsi_npc.geometry import Floats, Pixels
from wsi_npc.models.classifier import Classifier, as_images
from wsi_npc.models.dsr_vgg import DsrVggEncoder


def _target_layer(network: nn.Module) -> nn.Module:
    """Block 5's pointwise convolution in DSR-VGG, as published; elsewhere the last stage with a spatial layout."""
    if isinstance(network, DsrVggEncoder):
        return network.get_submodule("blocks.4.main.norm")
    stages = getattr(network, "feature_info", None)
    if hasattr(network, "patch_embed") and hasattr(network, "blocks"):
        return network.get_submodule("blocks")[-1].get_submodule("norm1")  # type: ignore[index,no-any-return]
    if stages:
        return network.get_submodule(stages[-1]["module"])
    return [module for module in network.modules() if isinstance(module, nn.Conv2d)][-1]


def _channels_first(values: Tensor) -> Tensor:
    if values.ndim == 3:  # a transformer's tokens, after its class and register tokens
        side = int(values.shape[1] ** 0.5)
        values = values[:, -side * side :].unflatten(1, (side, side))
    if values.ndim != 4:
        raise InputError("Grad-CAM finds no spatial layer in this model.")
    return values if values.shape[2] == values.shape[3] else values.permute(0, 3, 1, 2)


def grad_cam(model: Classifier, patch: Pixels, label: int) -> Floats:
    """A map in 0..1 of the patch's size. A fused model's two maps are added."""
    activations: list[Tensor] = []

    def keep(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        activations.append(output)
        return output.clone()  # later layers work in place

    hooks = [
        _target_layer(backbone.get_submodule("network")).register_forward_hook(keep) for backbone in model.backbones
    ]
    try:
        logits = model.head(model.features(as_images(torch.tensor(patch[None])).requires_grad_()))
    finally:
        for hook in hooks:
            hook.remove()
    total = torch.zeros(patch.shape[:2])
    for activation, gradient in zip(activations, torch.autograd.grad(logits[0, label], activations), strict=True):
        weights = _channels_first(gradient).mean((2, 3), keepdim=True)
        coarse = (weights * _channels_first(activation.detach())).sum(1, keepdim=True).relu()
        total += functional.interpolate(coarse, patch.shape[:2], mode="bilinear")[0, 0]
    return (total / total.max().clamp_min(1e-12)).numpy()
