"""The names of slide files, and slide IDs, which name folders in stores and results."""

import re
from pathlib import Path

# These cannot be read, but they are slides, and every slide is either done or listed with its reason.
UNREADABLE_FORMATS = {
    ".isyntax": "Philips iSyntax",
    ".i2syntax": "Philips iSyntax",
    ".vsi": "Olympus VSI",
    ".kfb": "KFBio KFB",
    ".sdpc": "Sqray SDPC",
    ".mds": "Motic MDS",
    ".mdsx": "Motic MDSX",
    ".tmap": "UNIC TMAP",
    ".tron": "Intemedic TRON",
    ".ibl": "IBL",
    ".zyp": "ZYP",
    ".nd2": "Nikon ND2",
    ".lif": "Leica LIF",
}
SLIDE_SUFFIXES = {
    *(".mrxs", ".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".ndpi", ".vms", ".vmu", ".scn", ".bif", ".svslide"),
    *(".czi", ".dcm", ".dicom", ".avs", ".qptiff", *UNREADABLE_FORMATS),
}
PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jp2", ".j2k", ".bmp", ".webp"}
_RESERVED = {"zarr.json", "index.html", "slides.csv", "patients.csv", "cohort.json", "reviews.sqlite"}
_UNUSABLE = re.compile(r"^\.|^$|[\\/\x00-\x1f\ud800-\udfff]")  # surrogates stand for bytes that are not UTF-8


def naming_problem(slide_id: str) -> str | None:
    if slide_id.lower() in _RESERVED or _UNUSABLE.search(slide_id):
        return f"{slide_id!r} cannot be a slide ID: it is reserved, starts with a dot or has an unusable character."
    return None


def lacks_extension(path: Path) -> bool:
    """Archives name DICOM files IM000001, or by a UID, whose last number is no extension."""
    return not path.suffix or path.suffix[1:].isdigit()


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() in (".dcm", ".dicom"):
        return True
    return lacks_extension(path) and path.name.upper() != "DICOMDIR" and has_dicom_signature(path)


def has_dicom_signature(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False
