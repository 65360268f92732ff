"""Starting weights from which DSR-VGG learns in fewer steps."""

import torch
from torch import nn

from wsi_npc.models.classifier import Classifier
from wsi_npc.models.dsr_vgg import WIDTHS, Block

_CENTRE = 0.7
_SHRINK = 0.3


@torch.no_grad()
def initialise_pass_through(model: Classifier) -> None:
    """Depthwise filters start near ± the identity, so that the image reaches the last block, and the head at zero.

    Normalisation undoes a layer's scale, so shrinking the layers with few inputs only makes them learn sooner.
    """
    for block in (module for module in model.modules() if isinstance(module, Block)):
        first = block.main.conv.in_channels == WIDTHS[0]
        if block.depthwise:
            filters = block.depthwise.conv.weight
            # The ReLU that follows keeps one side. In the image itself, that should be the dark side: the nuclei.
            filters[:, 0, 1, 1] += -_CENTRE if first else _CENTRE * (torch.arange(len(filters)) % 2 * 2 - 1)
            filters *= _SHRINK
        for layer in (block.main, block.shortcut) if first else ():
            if layer:
                layer.conv.weight *= _SHRINK
    nn.init.zeros_(model.head.get_parameter(f"{len(model.head) - 1}.weight"))
