"""What a model costs."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def count_gmac(model: nn.Module, size: int) -> float:
    """Billions of multiply-adds per patch in convolutions and matrix products."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model.eval()(torch.zeros(1, size, size, 3, dtype=torch.uint8))
    return round(int(counter.get_total_flops()) / 2e9, 4)
