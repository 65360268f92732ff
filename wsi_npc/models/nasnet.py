"""NASNetMobile, which timm lacks, from Keras running on torch."""

import os
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from wsi_npc.errors import InputError


class NasNetMobile(nn.Module):
    width = 1056
    feature_info = ({"module": "last_map"},)  # where Grad-CAM looks, in timm's convention

    def __init__(self, size: int, pretrained: bool, weights: Path | None) -> None:
        super().__init__()
        os.environ["KERAS_BACKEND"] = "torch"
        try:
            import keras
        except ImportError as error:
            raise InputError("nasnet-mobile needs Keras. In the checkout, run: pip install '.[nasnet]'") from error
        # Layers are numbered as they are made, and their numbers become the names of the saved weights.
        keras.utils.clear_session()
        source = str(weights) if weights else "imagenet" if pretrained else None
        options = {"include_top": False, "weights": source}
        self.network: Any = keras.applications.NASNetMobile((size, size, 3), **options)
        self.last_map = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        import keras

        with keras.device(str(images.device)):
            maps = self.network(images.permute(0, 2, 3, 1), training=self.training)
        features: Tensor = self.last_map(maps.permute(0, 3, 1, 2)).mean((2, 3))
        return features
