"""Batch normalisation's running statistics describe augmented crops, but the model will be given plain patches."""

import numpy as np
import torch
from torch import nn

from wsi_npc.models.classifier import Classifier
from wsi_npc.runtimes.torch_runtime import to_device
from wsi_npc.store.patch_set import PatchSet
from wsi_npc.training.sampling import spread_sample

_PATCHES, _BATCH = 512, 32


@torch.no_grad()
def renormalise(model: Classifier, patches: PatchSet, size: int, device: str) -> None:
    """Measure the statistics again on a class-balanced sample of unaugmented patches."""
    rows = np.random.default_rng(0).permutation(spread_sample(patches.labels, _PATCHES))
    layers = (module for module in model.eval().modules() if isinstance(module, nn.BatchNorm2d))
    # The later layers were trained on the statistics of a settled one as they stand.
    norms = [norm.train() for norm in layers if all(weight.requires_grad for weight in norm.parameters())]
    for number, batch in enumerate(np.array_split(rows, max(1, len(rows) // _BATCH)), 1):
        for norm in norms:
            norm.momentum = 1 / number  # a plain average over the batches
        model(to_device(patches.read(batch, size), device))
    model.eval()
