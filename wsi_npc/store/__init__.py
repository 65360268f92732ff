"""The Zarr patch store and the import of patch folders."""
