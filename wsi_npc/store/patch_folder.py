"""Folders of labelled patch images: class folders, or train/val/test folders of class folders."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from wsi_npc.cohort.names import id_key
from wsi_npc.errors import InputError
from wsi_npc.geometry import Pixels
from wsi_npc.settings import PATCH_SIZE_RANGE, SUBSET_NAMES
from wsi_npc.slides.naming import naming_problem

log = logging.getLogger(__name__)

_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"}
_IMAGE_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


class PatchFile(NamedTuple):
    path: Path
    class_name: str
    subset: str | None


def _visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name != "__MACOSX"


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _visible(path) and path.is_dir())


def _images(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES)
    return sorted(path for path in found if _visible(path) and _visible(path.parent))


def list_patch_files(folder: Path, ignored: Collection[str] = ()) -> list[PatchFile]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a folder that holds one folder of images per class.")
    subsets = {path: SUBSET_NAMES.get(path.name.lower()) for path in _subfolders(folder)}
    parents: dict[Path, str | None] = {folder: None}
    if any(subsets.values()):
        if strays := [path for path, subset in subsets.items() if not subset and _images(path)]:
            raise InputError(f"{strays[0]} lies beside train, val and test folders. Move it into one of them.")
        parents = {path: subset for path, subset in subsets.items() if subset}
    classes = [(path, subset) for parent, subset in parents.items() for path in _subfolders(parent)]
    names = {id_key(path.name): path.name.strip() for path, _ in reversed(classes)}
    if unknown := [name for name in ignored if id_key(name) not in names]:
        raise InputError(f"--ignore-class {unknown[0]} matches none of {', '.join(sorted(names.values()))}.")
    skipped = set(map(id_key, ignored))
    files = [
        PatchFile(image, names[id_key(path.name)], subset)
        for path, subset in classes
        if id_key(path.name) not in skipped
        for image in _images(path)
    ]
    if not files:
        raise InputError(f"{folder} has no class folders with PNG, JPEG or TIFF images. Arrange them as CLASS/x.png.")
    loose = [path for parent in parents for path in parent.glob("[!.]*") if path.suffix.lower() in _SUFFIXES]
    if loose:
        log.warning("Skipped %d images that are in no class folder, such as %s.", len(loose), loose[0])
    return files


def group_by_slide(files: list[PatchFile], pattern: str | None) -> dict[str, list[PatchFile]]:
    """Group by the pattern's first group, or, with no pattern, by subset."""
    try:
        compiled = None if pattern is None else re.compile(pattern)
    except re.error as error:
        raise InputError(f"--slide-id is not a valid regular expression: {error}.") from error
    if compiled and not compiled.groups:
        raise InputError(r"--slide-id needs brackets around the slide's ID, as in 'slide-(\d+)'.")
    spellings: dict[str, str] = {}
    groups: dict[str, list[PatchFile]] = {}
    for file in files:
        name = file.subset or "all"
        if compiled:
            match = compiled.search(file.path.name)
            if not match or not (name := (match[1] or "").strip()):
                raise InputError(f"--slide-id finds no ID in {file.path.name}. Change it to match every file name.")
        if problem := naming_problem(name):
            raise InputError(f"{problem} Change --slide-id.")
        groups.setdefault(spellings.setdefault(id_key(name), name), []).append(file)
    return groups


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is not a readable image ({error}). Replace or remove it.")


def commonest_side(files: list[PatchFile]) -> int:
    sizes: Counter[tuple[int, int]] = Counter()
    for file in files:
        try:
            with Image.open(file.path) as image:
                sizes[image.size] += 1
        except _IMAGE_ERRORS as error:
            raise _unreadable(file.path, error) from error
        if max(image.size) > PATCH_SIZE_RANGE[1]:
            raise InputError(f"{file.path} is over {PATCH_SIZE_RANGE[1]} px wide. Use `wsi-npc tile` for slides.")
    side = min(sizes.most_common(1)[0][0])
    if others := len(files) - sizes[side, side]:
        log.warning("%d images are not %d × %d px. They are resized, which changes their scale.", others, side, side)
    return side


def load_rgb(path: Path) -> Pixels:
    try:
        with Image.open(path) as image:
            if image.mode.startswith("I;16"):
                return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
            if image.mode in ("I", "F"):
                raise ValueError("its 32-bit values have no fixed white")
            if image.has_transparency_data:
                glass = Image.new("RGBA", image.size, "white")
                return np.asarray(Image.alpha_composite(glass, image.convert("RGBA")).convert("RGB"))
            return np.asarray(image.convert("RGB"))
    except _IMAGE_ERRORS as error:
        raise _unreadable(path, error) from error
