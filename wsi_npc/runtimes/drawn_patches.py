"""Drawn patches that excite a network as stained tissue does.

int8 is scaled on these, and not on a user's slides, so that a slide's features do not depend on which came first.
"""

import cv2
import numpy as np

from wsi_npc.geometry import Floats, Pixels

_HAEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])


def drawn_patches(count: int, size: int) -> Pixels:
    rng = np.random.default_rng(0)
    return np.stack([_patch(rng, size) for _ in range(count)])


def _patch(rng: np.random.Generator, size: int) -> Pixels:
    cell = np.exp(rng.uniform(0.3, 2))
    nuclei = _covered(rng, size, cell, share=rng.uniform(0.02, 0.5))
    tissue = _covered(rng, size, cell * rng.uniform(1, 6), share=rng.uniform(0.2, 1))
    haematoxylin = nuclei * rng.uniform(0.5, 2) + rng.uniform(0, 0.4)
    haematoxylin *= np.exp(0.25 * _noise(rng, size, 1, 1))
    eosin = rng.uniform(0.1, 0.9) * np.exp(0.4 * _noise(rng, size, 1, rng.uniform(1, 8)))
    stains = np.stack([_HAEMATOXYLIN, _EOSIN]) + rng.uniform(-0.05, 0.15, (2, 3))
    density = (np.dstack([haematoxylin, eosin]) @ stains) * tissue[..., None]
    light = rng.uniform(225, 255) * np.exp(-density)
    seen = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.3, 1.3)) + rng.normal(0, 1, light.shape)
    return np.asarray(seen.clip(0, 255), np.uint8)


def _covered(rng: np.random.Generator, size: int, grain: float, share: float) -> Floats:
    field = _noise(rng, size, grain, grain)
    return np.asarray(field <= np.quantile(field, share), np.float32)


def _noise(rng: np.random.Generator, size: int, across: float, along: float) -> Floats:
    """Of unit variance, and smooth over these distances."""
    field = cv2.GaussianBlur(rng.standard_normal((size, size), np.float32), (0, 0), sigmaX=across, sigmaY=along)
    return np.asarray(np.rot90(field, int(rng.integers(2))) / field.std(), np.float32)
