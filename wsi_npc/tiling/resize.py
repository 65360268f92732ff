"""The one resampling rule, shared by tiling, import, training and inference."""

import cv2
import numpy as np

from wsi_npc.geometry import Pixels

# Patches are spread over our own threads; OpenCV's pool would only oversubscribe the cores.
cv2.setNumThreads(1)

# Cubic resampling is several times faster than area averaging, but aliases beyond this reduction.
_LARGEST_CUBIC_REDUCTION = 1.3


def resize_into(image: Pixels, out: Pixels) -> None:
    if image.shape == out.shape:
        out[:] = image
        return
    gentle = max(image.shape[0] / out.shape[0], image.shape[1] / out.shape[1]) <= _LARGEST_CUBIC_REDUCTION
    cv2.resize(image, (out.shape[1], out.shape[0]), out, interpolation=cv2.INTER_CUBIC if gentle else cv2.INTER_AREA)


def resized(image: Pixels, width: int, height: int) -> Pixels:
    out = np.empty((height, width, 3), np.uint8)
    resize_into(image, out)
    return out


def resize_patches(patches: Pixels, size: int) -> Pixels:
    if patches.shape[1:3] == (size, size):
        return patches
    out = np.empty((len(patches), size, size, 3), np.uint8)
    for patch, target in zip(patches, out, strict=True):
        resize_into(patch, target)
    return out
