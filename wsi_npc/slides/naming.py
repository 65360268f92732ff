"""Slide IDs name folders in stores and results."""

_RESERVED = {"zarr.json", "index.html", "slides.csv", "patients.csv", "cohort.json"}


def naming_problem(slide_id: str) -> str | None:
    if slide_id.lower() in _RESERVED or slide_id.startswith(".") or "\\" in slide_id or not slide_id.isprintable():
        return f"{slide_id!r} cannot be a slide ID: it is reserved, starts with a dot or has an unusable character."
    return None
