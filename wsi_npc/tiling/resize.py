"""The one resampling rule, shared by tiling, import, training and inference."""

import cv2
import numpy as np

from wsi_npc.geometry import Pixels

# Patches are spread over our own threads; OpenCV's pool would only oversubscribe the cores.
cv2.setNumThreads(1)


def _interpolation(reduction: float) -> int:
    """Cubic keeps detail near full size. Linear is five times faster than area, but aliases further out."""
    if reduction <= 1.15:
        return cv2.INTER_CUBIC
    return cv2.INTER_LINEAR if reduction <= 1.4 else cv2.INTER_AREA


def resize_into(image: Pixels, out: Pixels) -> None:
    if image.shape == out.shape:
        out[:] = image
        return
    reduction = max(image.shape[0] / out.shape[0], image.shape[1] / out.shape[1])
    cv2.resize(image, (out.shape[1], out.shape[0]), out, interpolation=_interpolation(reduction))


def resized(image: Pixels, width: int, height: int) -> Pixels:
    out = np.empty((height, width, 3), np.uint8)
    resize_into(image, out)
    return out


def reduced(image: Pixels, step: int) -> Pixels:
    """The mean of each whole square of `step` pixels."""
    height, width = image.shape[0] // step, image.shape[1] // step
    return resized(image[: height * step, : width * step], width, height)


def resize_patches(patches: Pixels, size: int) -> Pixels:
    if patches.shape[1:3] == (size, size):
        return patches
    out = np.empty((len(patches), size, size, 3), np.uint8)
    for patch, target in zip(patches, out, strict=True):
        resize_into(patch, target)
    return out
