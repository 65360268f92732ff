"""Finding slides in files and folders."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from wsi_npc.errors import InputError
from wsi_npc.settings import StrPath
from wsi_npc.slides.naming import PICTURE_SUFFIXES, SLIDE_SUFFIXES, is_dicom, lacks_extension

log = logging.getLogger(__name__)

_SYSTEM_FOLDERS = {
    *("$recycle.bin", "recycler", "recycled", "#recycle", "@recycle", "network trash folder", "lost+found"),
    *("system volume information", "#snapshot", "~snapshot", "@recently-snapshot", "@eadir", "__macosx"),
}
_ARCHIVE_SUFFIXES, _SMALLEST_PACKED_SLIDE = {".zip", ".7z", ".rar", ".tar", ".tgz"}, 20 << 20
_WRAPPER_SUFFIXES = {".part", ".partial", ".filepart", ".crdownload", ".gz", *_ARCHIVE_SUFFIXES}
_COMPANION = re.compile(r"(?<![a-z])(labels?|macro|thumb(nail)?|preview|overview|mask)$", re.IGNORECASE)
_MOST_NAMED = 8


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
    dicom_slides_in = cache(_dicom_slides)
    namesakes: dict[str, dict[str, SlideFile]] = defaultdict(dict)
    for path in (file.absolute() for start in given for file in _slide_files(start, given)):
        slide = SlideFile(path.stem.strip(), path)
        if is_dicom(path):
            slide = dicom_slides_in(path.parent).get(path, slide)
        namesakes[slide.slide_id.casefold()].setdefault(os.path.realpath(slide.path), slide)
    slides: dict[str, SlideFile] = {}
    for slide in (slide for group in namesakes.values() for slide in _told_apart(list(group.values()))):
        twin = slides.setdefault(slide.slide_id.casefold(), slide)
        if twin is not slide:
            raise InputError(f"Two slides have the ID {slide.slide_id}: {twin.path} and {slide.path}. Rename one.")
    if not slides:
        places = ", ".join(map(str, given)) or "an empty list"
        raise InputError(f"No slides were found in {places}. Give slide files such as .mrxs or .svs, or their folder.")
    return sorted(slides.values(), key=lambda slide: slide.slide_id)


def _told_apart(namesakes: list[SlideFile]) -> list[SlideFile]:
    """DICOM exports all have the same few names, so each takes in those of the folders that tell it apart."""
    if len(namesakes) == 1 or not all(slide.series for slide in namesakes):
        return namesakes
    folders = [slide.path.parent.resolve().parts[1:] for slide in namesakes]
    for depth in range(1, max(map(len, folders)) + 1):
        renamed = []
        for slide, parts in zip(namesakes, folders, strict=True):
            names = parts[-depth:] if parts[-1:] == (slide.slide_id,) else (*parts[-depth:], slide.slide_id)
            renamed.append(replace(slide, slide_id="_".join(names)))
        if len({slide.slide_id.casefold() for slide in renamed}) == len(renamed):
            return renamed
    return namesakes


def _slide_files(start: Path, given: Sequence[Path]) -> list[Path]:
    """Pictures count as slides only where there are no others, since archives are full of labels and thumbnails."""
    if not os.path.lexists(start):
        raise InputError(f"{start} does not exist. Check the path.")
    if not start.is_dir():
        return [start]
    files = list(_walk(start))
    slides = [file for file in files if _is_slide(file)]
    pictures = [file for file in files if file.suffix.lower() in PICTURE_SUFFIXES]
    slides = slides or [picture for picture in pictures if not _COMPANION.search(picture.stem)]
    taken, stems = {*slides, *given}, {slide.stem for slide in slides}
    strays = [picture for picture in pictures if picture not in taken and not _belongs_to(picture, stems)]
    _warn_skipped(strays, "To use a picture as a slide, name it, or a folder that holds only pictures.")
    _warn_skipped(list(filter(_may_wrap_a_slide, files)), "Unpack archives, and let downloads finish.")
    return slides


def _is_slide(file: Path) -> bool:
    return file.suffix.lower() in SLIDE_SUFFIXES or is_dicom(file)


def _belongs_to(picture: Path, slide_stems: set[str]) -> bool:
    """Whether it is named as a slide's label, thumbnail or part."""
    name = picture.name
    return any(name[: boundary.start()] in slide_stems for boundary in re.finditer(r"[\W_]", name))


def _may_wrap_a_slide(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix in _WRAPPER_SUFFIXES and Path(file.stem).suffix.lower() in SLIDE_SUFFIXES:
        return True
    return suffix in _ARCHIVE_SUFFIXES and file.is_file() and file.stat().st_size >= _SMALLEST_PACKED_SLIDE


def _warn_skipped(files: Sequence[Path], advice: str) -> None:
    if files:
        more = f" and {len(files) - _MOST_NAMED} more" if len(files) > _MOST_NAMED else ""
        log.warning("Skipped %s%s. %s", ", ".join(map(str, files[:_MOST_NAMED])), more, advice)


def _walk(start: Path) -> Iterator[Path]:
    visited: set[str] = set()
    for place, folders, names in os.walk(start, onerror=_warn_unlisted, followlinks=True):
        folder, real = Path(place), os.path.realpath(place)
        if real in visited or _holds_no_slide_files(folder, names):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and name.lower() not in _SYSTEM_FOLDERS
        )
        yield from (folder / name for name in sorted(names) if not name.startswith("."))


def _holds_no_slide_files(folder: Path, names: list[str]) -> bool:
    """Whether it is a slide's own data, or something that we wrote."""
    name, parent = folder.absolute().name, folder.absolute().parent
    if any(entry.lower() == "slidedat.ini" for entry in names):
        if entry_in_any_case(parent, f"{name}.mrxs") is None:
            log.warning("%s holds MRXS data, but %s.mrxs is not beside it, so it is skipped.", folder, name)
        return True
    if name.lower().endswith(".ome.zarr") or ".zgroup" in names:
        _warn_skipped([folder], "OME-Zarr cannot be read: export it as OME-TIFF.")
        return True
    is_previews = name.endswith("-previews") and (parent / f"{name.removesuffix('-previews')}.zarr").is_dir()
    return is_previews or "zarr.json" in names or {"summary.json", "patches.csv"} <= set(names)


def _warn_unlisted(error: OSError) -> None:
    log.warning("Cannot search %s: %s.", error.filename, error.strerror)


def entry_in_any_case(folder: Path, name: str) -> Path | None:
    if (folder / name).exists():
        return folder / name
    return next((entry for entry in folder.glob("*") if entry.name.lower() == name.lower()), None)


def _dicom_slides(folder: Path) -> dict[Path, SlideFile]:
    """The slide of each DICOM file. A series with a folder to itself takes the folder's name."""
    from wsi_npc.slides.dicom import series_in

    slide_file_count = sum(map(_is_slide, folder.glob("[!.]*")))
    slides: dict[Path, SlideFile] = {}
    for files in series_in(folder):
        first = files[0]
        if len(files) == slide_file_count and (len(files) > 1 or lacks_extension(first)):
            name = folder.resolve().name
        else:
            name = first.name if lacks_extension(first) else first.stem
        slides |= dict.fromkeys(files, SlideFile(name, first, tuple(files)))
    return slides
