"""The head that scores one patch from its features."""

import torch
from torch import Tensor, nn

from wsi_npc.models.architecture import HeadSpec
from wsi_npc.models.heads.stored_head import StoredHead


class PatchHead(nn.Sequential):
    def __init__(self, spec: HeadSpec, width: int, classes: int) -> None:
        dense = [nn.Linear(width, spec.hidden), nn.ReLU()] if spec.hidden else []
        super().__init__(*dense, nn.Dropout(spec.dropout), nn.Linear(spec.hidden or width, classes))
        self.spec = spec

    @property
    def last(self) -> nn.Linear:
        layer = self[-1]
        assert isinstance(layer, nn.Linear)
        return layer

    def last_inputs(self, features: Tensor) -> Tensor:
        """What the last layer sees."""
        for layer in list(self)[:-1]:
            features = layer(features)
        return features

    def load(self, stored: StoredHead) -> None:
        tensors = stored.tensors().items()
        self.load_state_dict({name.removeprefix("head."): torch.from_numpy(values) for name, values in tensors})
