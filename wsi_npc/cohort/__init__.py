"""Who and what the slides are: manifests, annotations, and splits that cannot leak."""
