"""Telling whether a slide's data have changed, without reading them all."""

import os
from pathlib import Path

from wsi_npc.files import digest
from wsi_npc.slides.discovery import SlideFile
from wsi_npc.slides.mrxs_files import data_folder

_SAMPLES, _SAMPLE_BYTES = 8, 4096


def data_files(slide: SlideFile) -> list[Path]:
    suffix = slide.path.suffix.lower()
    if suffix == ".mrxs":  # the file itself is only a preview
        files = [path for path in data_folder(slide.path).glob("[!.]*") if path.suffix.lower() in (".dat", ".ini")]
    elif suffix in (".vms", ".vmu"):
        files = [path for path in slide.path.parent.glob("*") if path.name.startswith(slide.path.stem)]
        files = [path for path in files if path.suffix.lower() in (suffix, ".jpg", ".ngr", ".opt")]
    else:
        files = list(slide.series or [slide.path])
    return sorted(path for path in files if path.is_file())


def stamp(slide: SlideFile) -> str:
    """Changes whenever a data file is written or copied."""
    stats = (path.stat() for path in data_files(slide))
    listing = ", ".join(f"({stat.st_size}, {stat.st_mtime_ns})" for stat in stats)
    return digest(f"[{listing}]".encode())


def fingerprint(slide: SlideFile) -> str:
    """Sizes and samples of the data: the same for a copied or renamed slide."""
    parts: list[bytes] = []
    for path in data_files(slide):
        with path.open("rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            parts.append(b"%d" % size)
            for sample in range(_SAMPLES):
                file.seek(max(0, size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
                parts.append(file.read(_SAMPLE_BYTES))
    return digest(*parts)
