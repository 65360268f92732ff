"""Finding each slide's annotations in a folder."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from wsi_npc.cohort.annotations import cytomine
from wsi_npc.cohort.annotations.cytomine import CytomineShape, Listings
from wsi_npc.cohort.annotations.outlines import SlideAnnotations
from wsi_npc.cohort.annotations.reading import first_bytes, read_json
from wsi_npc.cohort.names import id_key, listing, slide_id_from
from wsi_npc.errors import InputError

log = logging.getLogger(__name__)

_SUFFIX = re.compile(r"(\.(geojson|json|xml|annotations|csv|tsv|xlsx))?(\.(gz|zip))?$", re.IGNORECASE)
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_GEOJSON_KEY = re.compile(rb'"(features|geometry|coordinates)"\s*:')

ApiFiles = dict[Path, list[dict[str, Any]]]


def match_annotations(folder: Path, slide_ids: Sequence[str]) -> dict[str, SlideAnnotations]:
    """The annotations of those slides that have any, from a folder and its subfolders, or from a single file."""
    slides = {id_key(slide_id): slide_id for slide_id in slide_ids}
    paths = _annotation_files(folder)
    owners = _owners(paths, slides)
    if folder.is_file() and not owners and id_key(folder.absolute().parent.name) in slides:  # results/ID/qupath.geojson
        owners = {folder: slides[id_key(folder.absolute().parent.name)]}
    listings = Listings()
    api_files = _read_api_files(paths, owners, listings)
    if folder.is_file() and (folder in api_files or _is_table(folder)):
        _read_api_files(sorted(set(folder.parent.glob("*.json")) - {folder}), {}, listings)
    files: dict[str, list[Path]] = {}
    shapes: dict[str, list[CytomineShape]] = {}
    unused: list[str] = []
    for path in paths:
        owner = owners.get(path)
        if path in api_files:
            found = list(cytomine.read_api_annotations(path, api_files[path], listings))
        elif _is_table(path) and (owner or b"wkt" in first_bytes(path).lower()):
            found = cytomine.read_csv(path, listings)
        elif owner:
            files.setdefault(owner, []).append(path)
            continue
        else:
            unused.append(path.name)
            continue
        for image, slide_id, of_image in _by_image(path, found, owner, slides, listings):
            if slide_id:
                shapes.setdefault(slide_id, []).extend(of_image)
            else:
                unused.append(f"{path.name} (image {image})")
        if owner and not found:
            shapes.setdefault(owner, [])
    for slide_id, of_slide in shapes.items():
        _refuse_two_images(slide_id, of_slide)
    if unused:
        log.warning("No slide was found for these annotations: %s.", listing(unused))
    if bare := [slide_id for slide_id in slide_ids if slide_id not in files and slide_id not in shapes]:
        log.warning("%d slides have no annotation file, so their patches are unlabelled: %s.", len(bare), listing(bare))
    return {
        slide_id: SlideAnnotations(slide_id, tuple(files.get(slide_id, ())), tuple(shapes.get(slide_id, ())))
        for slide_id in slide_ids
        if slide_id in files or slide_id in shapes
    }


def _annotation_files(folder: Path) -> list[Path]:
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise InputError(f"There are no annotations at {folder}. Give --annotations a folder or a file.")
    return sorted(
        path
        for path in folder.rglob("*")
        if _stem(path) != path.name
        and not any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
        and not any(part.endswith(".zarr") for part in path.relative_to(folder).parts)
        and path.is_file()
    )


def _stem(path: Path) -> str:
    return _SUFFIX.sub("", path.name, count=1)


def _owners(paths: list[Path], slides: dict[str, str]) -> dict[Path, str]:
    """`x.geojson` and `x.mrxs.geojson` belong to slide x. So does `x.truth.geojson`, if x has neither."""
    names = {path: slide_id_from(_stem(path)) for path in paths}
    owners = {path: slides[id_key(name)] for path, name in names.items() if id_key(name) in slides}
    named_exactly = set(owners.values())
    for path, name in names.items():
        if path in owners or name != _stem(path):
            continue
        # `A.2.geojson` is more likely to be of a slide A.2 that is not in this run than of slide A.
        while "." in name and not name.rpartition(".")[2].isdecimal() and id_key(name) not in slides:
            name = name.rpartition(".")[0]
        if id_key(name) in slides and slides[id_key(name)] not in named_exactly:
            owners[path] = slides[id_key(name)]
    return owners


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLE_SUFFIXES and not first_bytes(path).startswith((b"{", b"[", b"<"))


def _read_api_files(paths: list[Path], owners: dict[Path, str], listings: Listings) -> ApiFiles:
    """The annotations in each of Cytomine's API files, while `listings` learns its images and terms."""
    api_files: ApiFiles = {}
    pages = {}
    for path in paths:
        start = first_bytes(path)
        is_json = start.startswith((b"{", b"[")) or (path.suffix.lower() == ".json" and path not in owners)
        if start and is_json and not _GEOJSON_KEY.search(start):  # GeoJSON is left for the slide's worker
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
    path: Path, shapes: list[CytomineShape], owner: str | None, slides: dict[str, str], listings: Listings
) -> Iterator[tuple[str, str | None, list[CytomineShape]]]:
    """Each image in a Cytomine file: its name, its slide and its shapes."""
    images: dict[str, list[CytomineShape]] = {}
    for shape in shapes:
        images.setdefault(shape.image, []).append(shape)
    is_table = _is_table(path)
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


def _slide_named(path: Path, names: Sequence[str], slides: dict[str, str]) -> str | None:
    keys = {id_key(slide_id_from(name)) for name in names}
    matches = sorted(slides[key] for key in keys if key in slides)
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
