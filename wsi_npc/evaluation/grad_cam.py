"""Grad-CAM: which parts of a patch raised a class's score."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsi_npc.errors import InputError
from wsi_npc.geometry import Floats, Pixels
from wsi_npc.models.classifier import Classifier
from wsi_npc.models.encoders.encoder import as_images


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

    hooks = [backbone.grad_cam_layer().register_forward_hook(keep) for backbone in model.encoder]
    try:
        logits = model.head(model.encoder(as_images(torch.tensor(patch[None])).requires_grad_()))
    finally:
        for hook in hooks:
            hook.remove()
    total = torch.zeros(patch.shape[:2])
    for activation, gradient in zip(activations, torch.autograd.grad(logits[0, label], activations), strict=True):
        weights = _channels_first(gradient).mean((2, 3), keepdim=True)
        coarse = (weights * _channels_first(activation.detach())).sum(1, keepdim=True).relu()
        total += functional.interpolate(coarse, patch.shape[:2], mode="bilinear")[0, 0]
    return (total / total.max().clamp_min(1e-12)).numpy()
