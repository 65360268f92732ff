"""AdamW, and Muon (Jordan et al., 2024) for the layers that mix many channels."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from wsi_npc.models.classifier import Classifier
from wsi_npc.training.recipe import Recipe

_MOMENTUM, _ITERATIONS = 0.9, 4
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
_ADAM_UPDATE_SIZE = 0.2
_SHIFT_RATE, _HEAD_RATE = 4, 0.25


class Muon(torch.optim.Optimizer):
    """Momentum with every singular value set near 1, scaled to share AdamW's learning rate.

    PyTorch's own takes only matrices and always computes in bf16, which most CPUs must emulate.
    """

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            direction = weight.grad.lerp(momentum, _MOMENTUM).flatten(1)
            update = _orthogonalised(direction).view(weight.shape) * _ADAM_UPDATE_SIZE * max(direction.shape) ** 0.5
            weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T.contiguous()
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def build_optimisers(model: Classifier, recipe: Recipe) -> list[torch.optim.Optimizer]:
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimiser == "adamw":
        trainable = model.head if recipe.frozen else model
        return [torch.optim.AdamW(trainable.parameters(), rate, weight_decay=decay, fused=True)]
    own_groups = [backbone.parameter_groups() for backbone in model.encoder]
    matrices = [weight for own in own_groups for weight in own.matrices]
    shifts = [bias for own in own_groups for bias in own.shifts]
    taken = {*matrices, *shifts}
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in model.encoder.parameters() if weight not in taken]},
        {"params": shifts, "lr": rate * _SHIFT_RATE},
        {"params": model.head.parameters(), "lr": rate * _HEAD_RATE},
    ]
    return [Muon(matrices, rate, decay), torch.optim.AdamW(groups, rate, (0.9, 0.95), weight_decay=decay, fused=True)]
