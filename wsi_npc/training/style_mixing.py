"""MixStyle (Zhou et al., 2021): give a patch's early features the mean and spread of another patch's.

Those statistics carry much of a slide's staining, so the later layers learn not to rely on them.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from wsi_npc.models.dsr_vgg import DsrVggEncoder

_BLOCKS = 2
_OWN_SHARE = torch.distributions.Beta(0.1, 0.1)


@contextmanager
def style_mixing(model: nn.Module, chance: float) -> Iterator[None]:
    """Mix after each of DSR-VGG's first blocks, in this share of the batches. Other networks are left alone."""

    def mix(block: nn.Module, inputs: object, features: Tensor) -> Tensor:
        if torch.rand(()) >= chance:
            return features
        with torch.no_grad():
            mean = features.mean((2, 3), keepdim=True)
            spread = ((features - mean).square_().mean((2, 3), keepdim=True) + 1e-6).sqrt()
            other, own = torch.randperm(len(features)), _OWN_SHARE.sample((len(features), 1, 1, 1)).to(mean)
            gain = own + (1 - own) * spread[other] / spread
            offset = own * mean + (1 - own) * mean[other] - mean * gain
        return torch.addcmul(offset.to(features), features, gain.to(features))

    with ExitStack() as hooks:
        for network in model.modules():
            if chance and isinstance(network, DsrVggEncoder):
                for block in list(network.blocks)[:_BLOCKS]:
                    hooks.enter_context(block.register_forward_hook(mix))
        yield
