"""Finding each slide's annotations in a folder."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from wsi_npc.cohort.annotations.formats import cytomine
from wsi_npc.cohort.annotations.formats.cytomine import CytomineShape, Listings
from wsi_npc.cohort.annotations.outlines import SlideAnnotations
from wsi_npc.cohort.annotations.ownership import Owner, is_annotation_file, owners_of
from wsi_npc.cohort.annotations.reading import TABLE_SUFFIXES, kind_of, read_json
from wsi_npc.cohort.names import SlideIndex, listing
from wsi_npc.errors import InputError

log = logging.getLogger(__name__)

ApiFiles = dict[Path, list[dict[str, Any]]]


def match_annotations(folder: Path, slide_ids: Sequence[str], *, report: bool = True) -> dict[str, SlideAnnotations]:
    """The annotations of those slides that have any, from a folder and its subfolders, or from a single file."""
    slides = SlideIndex(slide_ids)
    paths = _annotation_files(folder)
    owners = owners_of(paths, folder, slides)
    listings = Listings()
    api_files = _read_api_files(paths, owners, listings)
    if folder.is_file() and (folder in api_files or _is_cytomine_table(folder, owners)):
        _read_api_files(sorted(set(folder.parent.glob("*.json")) - {folder}), {}, listings)
    files: dict[str, list[Path]] = {}
    shapes: dict[str, list[CytomineShape]] = {}
    unused: list[str] = []
    for path in paths:
        owner = owners[path].slide_id if path in owners else None
        if path in api_files:
            found = list(cytomine.read_api_annotations(path, api_files[path], listings))
        elif _is_cytomine_table(path, owners):
            found = cytomine.read_csv(path, listings)
        elif owner and (owners[path].by_whole_name or kind_of(path) != "listing"):
            files.setdefault(owner, []).append(path)
            continue
        else:
            if not (kind_of(path) == "mask" and slides.find(path.name)):  # the slide itself
                unused.append(path.name)
            continue
        for image, slide_id, of_image in _by_image(path, found, owner, slides, listings):
            if slide_id:
                shapes.setdefault(slide_id, []).extend(of_image)
            else:
                unused.append(f"{path.name} (image {image})")
        if owner and not found:
            shapes.setdefault(owner, [])
    matched = {}
    for slide_id in slide_ids:
        if slide_id in files or slide_id in shapes:
            own_files, own_shapes = files.get(slide_id, []), shapes.get(slide_id, [])
            _refuse_two_images(slide_id, own_shapes)
            classes = {path: owners[path].class_of_file for path in own_files if owners[path].class_of_file}
            matched[slide_id] = SlideAnnotations(slide_id, tuple(own_files), tuple(own_shapes), classes)
    if report:
        _report(slide_ids, matched, unused)
    return matched


def _report(slide_ids: Sequence[str], matched: dict[str, SlideAnnotations], unused: list[str]) -> None:
    several = [found for found in matched.values() if len(found.files) > 1]
    if several:
        examples = (" + ".join(path.name for path in found.files) for found in several)
        log.info("%d slides have several annotation files, which are all used: %s.", len(several), listing(examples, 3))
    if unused:
        log.warning(
            "These files are not used, since no slide is certainly theirs: %s. "
            "Name a file as its slide, or as SLIDE_CLASS, or put it in a folder of that slide's name.",
            listing(unused),
        )
    if bare := [slide_id for slide_id in slide_ids if slide_id not in matched]:
        log.warning("%d slides have no annotation file, so their patches are unlabelled: %s.", len(bare), listing(bare))


def _annotation_files(folder: Path) -> list[Path]:
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise InputError(f"There are no annotations at {folder}. Give --annotations a folder or a file.")
    found = (path for path in folder.rglob("*") if is_annotation_file(path) and path.is_file())
    return sorted(path for path in found if not any(map(_is_passed_over, path.relative_to(folder).parts)))


def _is_passed_over(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith((".zarr", "-previews"))


def _is_cytomine_table(path: Path, owners: dict[Path, Owner]) -> bool:
    """A table of no known kind that has a slide's name is read as Cytomine's, which will say what it lacks."""
    kind = kind_of(path)
    return kind == "Cytomine table" or (kind == "other" and path in owners and path.suffix.lower() in TABLE_SUFFIXES)


def _read_api_files(paths: list[Path], owners: dict[Path, Owner], listings: Listings) -> ApiFiles:
    """The annotations in each of Cytomine's API files, while `listings` learns its images and terms."""
    api_files: ApiFiles = {}
    pages = {}
    for path in paths:
        kind = kind_of(path)
        may_be_damaged = kind == "other" and path.suffix.lower() == ".json" and path not in owners
        if kind == "listing" or (may_be_damaged and path.stat().st_size):
            document = read_json(path)
            items = cytomine.api_items(document)
            annotations = [item for item in items if cytomine.is_annotation(item)]
            if listings.learn(items) or annotations or (isinstance(document, dict) and "collection" in document):
                api_files[path] = annotations
            if annotations:
                pages[path] = document
    for path, document in pages.items():
        cytomine.check_all_pages(path, document, sum(map(len, api_files.values())))
    return api_files


def _by_image(
    path: Path, shapes: list[CytomineShape], owner: str | None, slides: SlideIndex, listings: Listings
) -> Iterator[tuple[str, str | None, list[CytomineShape]]]:
    """Each image in a Cytomine file: its name, its slide and its shapes."""
    images: dict[str, list[CytomineShape]] = {}
    for shape in shapes:
        images.setdefault(shape.image, []).append(shape)
    is_table = kind_of(path) != "listing"
    # A file's name speaks for its one image, unless Cytomine gives that image a name of its own.
    by_file_name = owner if len(images) == 1 else None
    for image, of_image in images.items():
        if listed := listings.image_names.get(image):
            yield listed[0], _slide_named(path, listed, slides), of_image
        elif is_table and image and not image.isdecimal():
            yield image, _slide_named(path, [image], slides) or by_file_name, of_image
        elif by_file_name or (is_table and len(images) == 1):
            yield image, by_file_name, of_image
        elif image:
            raise InputError(
                f"{path}: image {image} has no name, so its slide is unknown. "
                "Save Cytomine's /api/project/ID/imageinstance.json in the same folder."
            )
        else:
            raise InputError(
                f"{of_image[0].place} names no image, so its slide is unknown. Download it with {cytomine.ALL_FIELDS}."
            )


def _slide_named(path: Path, names: Sequence[str], slides: SlideIndex) -> str | None:
    matches = sorted(set(filter(None, map(slides.find, names))))
    if len(matches) > 1:
        raise InputError(
            f"{path}: one image has the names of slides {listing(matches)}, so its slide is unknown. "
            "Correct the image's name in Cytomine, and download again."
        )
    return matches[0] if matches else None


def _refuse_two_images(slide_id: str, shapes: Sequence[CytomineShape]) -> None:
    images = sorted({shape.image for shape in shapes if shape.image.isdecimal()})
    if len(images) > 1:
        raise InputError(
            f"Cytomine's images {listing(images)} are all named as slide {slide_id}, and may be different scans. "
            "Rename all but the right one in Cytomine, and download again."
        )
