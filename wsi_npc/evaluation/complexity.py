"""What a model costs."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from wsi_npc.models.classifier import Classifier


def count_gmac(model: Classifier, size: int) -> float:
    """Billions of multiply-adds per patch in convolutions and matrix products."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model.eval()(torch.zeros(1, size, size, 3, dtype=torch.uint8))
    return round(int(counter.get_total_flops()) / 2e9, 4)
