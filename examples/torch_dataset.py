"""A store's labelled patches as a PyTorch dataset."""

from torch.utils.data import DataLoader

import wsi_npc

dataset = wsi_npc.PatchSet(wsi_npc.Store("patches.zarr"))
patches, labels = next(iter(DataLoader(dataset, batch_size=8, shuffle=True)))
print(len(dataset), "patches; a batch is", tuple(patches.shape), [dataset.classes[label] for label in labels])
