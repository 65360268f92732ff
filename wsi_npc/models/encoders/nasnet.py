"""NASNetMobile, which timm lacks, from Keras running on torch."""

import os
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from wsi_npc.errors import InputError
from wsi_npc.models.architecture import BackboneSpec, Normalisation
from wsi_npc.models.encoders.backbone import Backbone


class NasNetMobile(nn.Module):
    def __init__(self, size: int, pretrained: bool) -> None:
        super().__init__()
        os.environ["KERAS_BACKEND"] = "torch"
        try:
            import keras
        except ImportError as error:
            raise InputError("nasnet-mobile needs Keras. In the checkout, run: pip install '.[nasnet]'") from error
        # Layers are numbered as they are made, and their numbers become the names of the saved weights.
        keras.utils.clear_session()
        options = {"include_top": False, "weights": "imagenet" if pretrained else None}
        self.network: Any = keras.applications.NASNetMobile((size, size, 3), **options)
        self.last_map = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        import keras

        with keras.device(str(images.device)):
            maps = self.network(images.permute(0, 2, 3, 1), training=self.training)
        features: Tensor = self.last_map(maps.permute(0, 3, 1, 2)).mean((2, 3))
        return features


class NasNetBackbone(Backbone):
    network: NasNetMobile

    def __init__(self, spec: BackboneSpec, size: int, pretrained: bool) -> None:
        super().__init__(spec, NasNetMobile(size, pretrained), Normalisation(mean=[0.5] * 3, std=[0.5] * 3))

    def load_weights(self, path: Path) -> None:
        if path.suffix == ".h5":
            self.network.network.load_weights(str(path))
            self.is_random = False
        else:
            super().load_weights(path)

    def grad_cam_layer(self) -> nn.Module:
        return self.network.last_map
