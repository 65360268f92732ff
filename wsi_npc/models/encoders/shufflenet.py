"""ShuffleNetV2, which timm lacks, from torchvision."""

from torch import nn
from torchvision.models import shufflenet_v2_x1_0

from wsi_npc.models.architecture import BackboneSpec
from wsi_npc.models.encoders.backbone import Backbone


class ShuffleNetBackbone(Backbone):
    def __init__(self, spec: BackboneSpec, size: int, pretrained: bool) -> None:
        network = shufflenet_v2_x1_0(weights="IMAGENET1K_V1" if pretrained else None)
        network.fc = nn.Identity()
        super().__init__(spec, network)
