"""The one model definition: backbones, their concatenated features, and a head."""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from wsi_npc.models.backbones import Backbone, build_backbone
from wsi_npc.models.card import WEIGHTS, Architecture, ModelCard


def as_images(patches: Tensor) -> Tensor:
    """N × H × W × 3 uint8 to N × 3 × H × W in 0..1, which is channels-last in memory."""
    return patches.float().permute(0, 3, 1, 2) / 255


class Classifier(nn.Module):
    def __init__(self, backbones: Sequence[Backbone], classes: int, hidden: int = 0, dropout: float = 0.2) -> None:
        super().__init__()
        self.backbones = nn.ModuleList(backbones)
        self.width = sum(backbone.width for backbone in backbones)
        dense = [nn.Linear(self.width, hidden), nn.ReLU()] if hidden else []
        self.head = nn.Sequential(*dense, nn.Dropout(dropout), nn.Linear(hidden or self.width, classes))

    def features(self, images: Tensor) -> Tensor:
        return torch.cat([backbone(images) for backbone in self.backbones], 1)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 patches to logits and features."""
        features = self.features(as_images(patches))
        return self.head(features), features

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


def build_classifier(architecture: Architecture, classes: int) -> Classifier:
    """The architecture with untrained weights. Downloads nothing."""
    backbones = [
        build_backbone(name, architecture.input_size, hub_config=architecture.hub_configs.get(name))
        for name in architecture.backbones
    ]
    return Classifier(backbones, classes, architecture.hidden, architecture.dropout)


def load_classifier(folder: Path, card: ModelCard) -> Classifier:
    model = build_classifier(card.architecture, len(card.classes))
    model.load_state_dict(safetensors.torch.load(card.read_file(folder, WEIGHTS)))
    return channels_last(model).eval()


def channels_last(model: Classifier) -> Classifier:
    model.to(memory_format=torch.channels_last)
    return model
