"""Finding slides in files and folders."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from wsi_npc.errors import InputError
from wsi_npc.settings import StrPath
from wsi_npc.slides.naming import SLIDE_SUFFIXES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SlideFile:
    """`series` lists all the files of a DICOM slide."""

    slide_id: str
    path: Path
    series: tuple[Path, ...] = ()


def as_paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]


def find_slides(paths: StrPath | Iterable[StrPath]) -> list[SlideFile]:
    """The slides in these files and folders, sorted by ID."""
    given = as_paths(paths)
    series_in = cache(_dicom_slides)
    slides: dict[str, SlideFile] = {}
    for path in (file.absolute() for start in given for file in _files(start)):
        slide = SlideFile(path.stem.strip(), path)
        if path.suffix.lower() == ".dcm":
            slide = series_in(path.parent).get(path, slide)
        twin = slides.setdefault(slide.slide_id.casefold(), slide)
        if twin is not slide and os.path.realpath(twin.path) != os.path.realpath(slide.path):
            raise InputError(f"Two slides have the ID {slide.slide_id}: {twin.path} and {slide.path}. Rename one.")
    if not slides:
        places = ", ".join(map(str, given)) or "an empty list"
        raise InputError(f"No slides were found in {places}. Give slide files such as .mrxs or .svs, or their folder.")
    return sorted(slides.values(), key=lambda slide: slide.slide_id)


def _files(start: Path) -> Iterator[Path]:
    if not os.path.lexists(start):
        raise InputError(f"{start} does not exist. Check the path.")
    if not start.is_dir():
        yield start
        return
    visited: set[str] = set()
    for place, folders, names in os.walk(start, onerror=_warn_unlisted, followlinks=True):
        folder, real = Path(place), os.path.realpath(place)
        is_mrxs_data = any(name.lower() == "slidedat.ini" for name in names)
        if is_mrxs_data and entry_in_any_case(folder.absolute().parent, f"{folder.absolute().name}.mrxs") is None:
            log.warning("%s holds MRXS data, but %s.mrxs is not beside it, so it is skipped.", folder, folder.name)
        if is_mrxs_data or real in visited or "zarr.json" in names or {"summary.json", "patches.csv"} <= set(names):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (folder / name for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.suffix.lower() in SLIDE_SUFFIXES)


def _warn_unlisted(error: OSError) -> None:
    log.warning("Cannot search %s: %s.", error.filename, error.strerror)


def entry_in_any_case(folder: Path, name: str) -> Path | None:
    if (folder / name).exists():
        return folder / name
    return next((entry for entry in folder.glob("*") if entry.name.lower() == name.lower()), None)


def _dicom_slides(folder: Path) -> dict[Path, SlideFile]:
    """The slide of each DICOM file. A series with a folder to itself takes the folder's name."""
    import pydicom

    members: dict[str, list[Path]] = {}
    slide_files = sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in SLIDE_SUFFIXES)
    for path in (path for path in slide_files if path.suffix.lower() == ".dcm"):
        try:
            series = str(
                pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"]).SeriesInstanceUID
            )
        except Exception:  # Opening it as a slide of its own will say what is wrong with it.
            series = path.name
        members.setdefault(series, []).append(path)
    slides: dict[Path, SlideFile] = {}
    for files in members.values():
        name = folder.resolve().name if 1 < len(files) == len(slide_files) else files[0].stem
        slides |= dict.fromkeys(files, SlideFile(name, files[0], tuple(files)))
    return slides
