"""Patches at the size that a model takes, resampled as they were when it was trained."""

from typing import Literal

import numpy as np

from wsi_npc.geometry import Pixels
from wsi_npc.tiling.resize import resize_patches

# Our own rule, or the antialiased bilinear filter that torchvision's Resize applies to an image.
Resizing = Literal["opencv", "pillow-bilinear"]


def model_input(patches: Pixels, size: int, resizing: Resizing) -> Pixels:
    if resizing == "opencv" or patches.shape[1:3] == (size, size):
        return resize_patches(patches, size)
    from PIL import Image

    resized = np.empty((len(patches), size, size, 3), np.uint8)
    for patch, out in zip(patches, resized, strict=True):
        out[:] = np.asarray(Image.fromarray(patch).resize((size, size), Image.Resampling.BILINEAR))
    return resized
