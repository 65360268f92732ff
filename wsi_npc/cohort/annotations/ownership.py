"""Which slide a file's name, or its folder's, says that it belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wsi_npc.cohort.annotations.formats.masks import MASK_SUFFIXES, is_mask
from wsi_npc.cohort.annotations.naming import class_in_suffix
from wsi_npc.cohort.annotations.reading import kind_of
from wsi_npc.cohort.names import SlideIndex, id_key, slide_id_from

_SUFFIX = re.compile(r"(\.(geojson|json|xml|ndpa|annotations|csv|tsv|xlsx))?(\.(gz|zip))?$", re.IGNORECASE)
_BREAK = re.compile(r"[\s._(-]")


@dataclass(frozen=True)
class Owner:
    """`class_of_file` is in the file's name, if any. Only a file owned `by_whole_name` must be readable."""

    slide_id: str
    class_of_file: str = ""
    by_whole_name: bool = True


def is_annotation_file(path: Path) -> bool:
    return _stem(path) != path.name


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in MASK_SUFFIXES


def _stem(path: Path) -> str:
    return path.stem if _is_picture(path) else _SUFFIX.sub("", path.name, count=1)


def owners_of(paths: Sequence[Path], root: Path, slides: SlideIndex) -> dict[Path, Owner]:
    """`root` is the folder or file that the user named."""
    owners = {path: owner for path in paths if (owner := _owner(path, root, slides))}
    provided = {owner.slide_id for owner in owners.values()}
    for path in paths:
        if path not in owners and not _is_picture(path):
            slide_id = _before_dotted_words(_stem(path), slides)
            if slide_id and slide_id not in provided:
                owners[path] = Owner(slide_id)
    return _with_classes_of_folders(owners)


def _owner(path: Path, root: Path, slides: SlideIndex) -> Owner | None:
    stem = _stem(path)
    slide_id, suffix = _split_name(stem, slides)
    if slide_id is None:
        slide_id, suffix = _slide_of_folder(path, root, slides), stem
    if slide_id is None:
        return None
    class_of_file = class_in_suffix(suffix)
    if path == root and suffix == stem:  # the one file that was asked for, in its slide's folder
        class_of_file = class_of_file or ""
    if class_of_file is None:
        return None
    by_whole_name = not suffix or path == root
    if _is_picture(path):
        belongs = is_mask(path, named_as_mask="mask" in id_key(suffix) or path == root)
    else:
        belongs = by_whole_name or kind_of(path) != "other"
    return Owner(slide_id, class_of_file, by_whole_name) if belongs else None


def _slide_of_folder(path: Path, root: Path, slides: SlideIndex) -> str | None:
    folders = [path.parent] if path == root else [folder for folder in path.parents if folder.is_relative_to(root)]
    for folder in folders:
        if slide_id := slides.find(folder.absolute().name):
            return slide_id
    return None


def _split_name(stem: str, slides: SlideIndex) -> tuple[str | None, str]:
    """The longest slide ID that the name starts with, and what follows it."""
    breaks = [found.start() for found in _BREAK.finditer(stem)]
    for end in [len(stem), *reversed(breaks)]:
        if slide_id := slides.find(stem[:end]):
            return slide_id, stem[end:]
    return None, stem


def _before_dotted_words(stem: str, slides: SlideIndex) -> str | None:
    """`x.v2.geojson` is of slide x, for want of another. `x.2.geojson` is more likely of a slide that is not here."""
    if slide_id_from(stem) != stem:
        return None
    while "." in stem and not stem.rpartition(".")[2].isdecimal():
        stem = stem.rpartition(".")[0]
        if slide_id := slides.find(stem):
            return slide_id
    return None


def _with_classes_of_folders(owners: dict[Path, Owner]) -> dict[Path, Owner]:
    """Folders are classes where one slide has masks in several: `Tumor/x.png` and `Stroma/x.png`."""
    masks = [path for path, owner in owners.items() if _is_picture(path) and not owner.class_of_file]
    folders_of_slide: dict[str, set[Path]] = {}
    for path in masks:
        folders_of_slide.setdefault(owners[path].slide_id, set()).add(path.parent)
    class_folders = {folder for folders in folders_of_slide.values() if len(folders) > 1 for folder in folders}
    named = dict(owners)
    for path in masks:
        if path.parent in class_folders:
            named[path] = replace(owners[path], class_of_file=class_in_suffix(path.parent.name) or "")
    return named
