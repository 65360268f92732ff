"""The names of slide files, and slide IDs, which name folders in stores and results."""

import re

# iSyntax and VSI cannot be read, but they are slides, and every slide is either done or listed with its reason.
SLIDE_SUFFIXES = {
    *(".mrxs", ".svs", ".tif", ".tiff", ".btf", ".tf8", ".ndpi", ".vms", ".vmu", ".scn", ".bif", ".svslide"),
    *(".czi", ".dcm", ".avs", ".qptiff", ".isyntax", ".vsi"),
}
_RESERVED = {"zarr.json", "index.html", "slides.csv", "patients.csv", "cohort.json"}
_UNUSABLE = re.compile(r"^\.|^$|[\\/\x00-\x1f\ud800-\udfff]")  # surrogates stand for bytes that are not UTF-8


def naming_problem(slide_id: str) -> str | None:
    if slide_id.lower() in _RESERVED or _UNUSABLE.search(slide_id):
        return f"{slide_id!r} cannot be a slide ID: it is reserved, starts with a dot or has an unusable character."
    return None
