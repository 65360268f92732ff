"""Random changes to whole batches, on the training device. Images are N × 3 × H × W in 0..1."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from wsi_npc.training.recipe import Augmentation

# Optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston, 2001).
_STAINS = functional.normalize(torch.tensor([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]]))
_UNMIX = _STAINS.inverse()


def _uniform(limit: float, *shape: int) -> Tensor:
    return (2 * torch.rand(shape) - 1) * limit


def augment(images: Tensor, settings: Augmentation, crop: int) -> Tensor:
    count, _, size, _ = images.shape
    if crop < size or settings.flips != "none" or settings.rotation or settings.shift or settings.zoom:
        images = _resample(images, settings, crop)
    if settings.stain or settings.contrast:
        images = _restain(images, settings)
    if settings.saturation:
        grey = images.mean(1, keepdim=True)
        images = grey + (images - grey) * _uniform(settings.saturation, count, 1, 1, 1).exp().to(images)
    if settings.blur:
        blurred = functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
        images = images.lerp(blurred, _uniform(settings.blur, count, 1, 1, 1).to(images))  # negative weights sharpen
    return images.clamp(0, 1).contiguous(memory_format=torch.channels_last)


def _resample(images: Tensor, settings: Augmentation, crop: int) -> Tensor:
    count, _, size, _ = images.shape
    angle = _uniform(math.radians(settings.rotation), count)
    if settings.flips == "all":
        angle += torch.randint(4, (count,)) * math.pi / 2
    mirror = torch.ones(count) if settings.flips == "none" else torch.randint(2, (count,)) * 2 - 1
    reach = crop / size * _uniform(settings.zoom, count, 1).exp()
    turn = torch.stack([angle.cos() * mirror, -angle.sin(), angle.sin() * mirror, angle.cos()], 1)
    centre = _uniform(1, count, 2) * (1 - reach).clamp_min(0) + _uniform(2 * settings.shift, count, 2)
    affine = torch.cat([(turn * reach).view(count, 2, 2), centre[..., None]], 2).to(images)
    grid = functional.affine_grid(affine, [count, 3, crop, crop], align_corners=False)
    return functional.grid_sample(images, grid, "bicubic", "reflection", align_corners=False).clamp_(0, 1)


def _restain(images: Tensor, settings: Augmentation) -> Tensor:
    """Vary each stain's amount and colour, and the light, in optical density."""
    count, strength = len(images), settings.stain
    amounts = (_uniform(strength, count, 3, 1) + _uniform(strength / 2, count, 1, 1)).exp()
    remix = _UNMIX @ (amounts * (_STAINS + _uniform(0.3 * strength, count, 3, 3)))
    light = _uniform(0.1 * strength, count, 3, 1) + _uniform(0.15 * strength, count, 1, 1)
    density = remix.mT.to(images) @ -((images.flatten(2) * 255 + 1) / 256).log() + light.to(images)
    mean = density.mean(2, keepdim=True)
    density = mean + (density - mean) * _uniform(settings.contrast, count, 1, 1).exp().to(images)
    return (((-density).exp() * 256 - 1) / 255).view(images.shape)
