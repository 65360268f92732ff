"""A store's patches as a Dask array."""

import dask.array

import wsi_npc

store = wsi_npc.Store("patches.zarr")
# dask.array.from_zarr("patches.zarr", "SLIDE/patches") works too, but would show a missing shard as black patches.
patches = dask.array.concatenate([slide.as_dask_array() for slide in store.slides.values()])
print(patches.shape, "with mean colour", patches.mean(axis=(0, 1, 2)).compute().round())
