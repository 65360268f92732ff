"""Cytomine's API listings and the CSV that its client scripts write."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wsi_npc.cohort.tables import read_table, refuse_problems
from wsi_npc.errors import InputError

ALL_FIELDS = "showMeta=true&showWKT=true&showTerm=true&showImage=true"
_CSV_HEADERS = {"wkt": ("WKT", "location", "geometry"), "term": ("Term", "Terms"), "image": ("Image",), "id": ("ID",)}
_NAME_KEYS = ("instanceFilename", "originalFilename")
_LIST_ITEM = re.compile(r"'([^']*)'|\"([^\"]*)\"|([^,\s][^,]*)")


@dataclass(frozen=True)
class CytomineShape:
    """One outline, still as text. Several terms give it several classes. `image` is empty where the file has none."""

    place: str
    wkt: str
    terms: tuple[str, ...]
    image: str
    image_height: int | None = None


@dataclass
class Listings:
    """The names behind Cytomine's numeric IDs."""

    terms: dict[str, str] = field(default_factory=dict)
    image_names: dict[str, list[str]] = field(default_factory=dict)
    image_heights: dict[str, int] = field(default_factory=dict)

    def learn(self, items: list[dict[str, Any]]) -> bool:
        """Take what an API listing says of images and terms; False when it is a listing of something else."""
        learnt = False
        for item in items:
            names = _file_names(item)
            if is_annotation(item):
                known = self.image_names.setdefault(_image_of(item), [])
                known += [name for name in names if name not in known]
            elif names:
                self.image_names.setdefault(_id_text(item.get("id")), []).extend(names)
                if isinstance(item.get("height"), int):
                    self.image_heights[_id_text(item.get("id"))] = item["height"]
                    self.image_heights[_names_key(item)] = item["height"]
                learnt = True
            elif "id" in item and isinstance(item.get("name"), str):
                self.terms[_id_text(item["id"])] = item["name"].strip()
                learnt = True
        return learnt

    def term_name(self, term: object, place: str) -> str:
        text = _id_text(term)
        if text.isdecimal() and text not in self.terms:
            raise InputError(
                f"{place}: term {text} has no name. Save all of Cytomine's terms in the same folder: "
                "/api/project/ID/term.json?size=2000"
            )
        return self.terms.get(text, text)


def _id_text(value: object) -> str:
    """An ID that has been through a data frame comes back as 8.0."""
    return re.sub(r"^(\d+)\.0+$", r"\1", str(value).strip())


def _file_names(item: dict[str, Any]) -> list[str]:
    return [item[key] for key in _NAME_KEYS if isinstance(item.get(key), str) and item[key].strip()]


def _names_key(item: dict[str, Any]) -> str:
    return " / ".join(_file_names(item))


def _image_of(annotation: dict[str, Any]) -> str:
    """Without `showMeta`, only its file names tell an annotation's image from the others."""
    return _names_key(annotation) if annotation.get("image") is None else _id_text(annotation["image"])


def check_all_pages(path: Path, document: Any, annotations_found: int) -> None:
    size = document.get("size") if isinstance(document, dict) else None
    if isinstance(size, int) and size > annotations_found:
        raise InputError(
            f"{path} is one page of {size} annotations, of which {annotations_found} are here. "
            "Save the other pages in the same folder, or download it again with max=0."
        )


def api_items(document: Any) -> list[dict[str, Any]]:
    """The objects in an API answer, or in a bare list of them."""
    items = document.get("collection", [document]) if isinstance(document, dict) else document
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def is_annotation(item: dict[str, Any]) -> bool:
    return "location" in item or "term" in item or "Annotation" in str(item.get("class"))


def read_api_annotations(path: Path, items: list[dict[str, Any]], listings: Listings) -> Iterator[CytomineShape]:
    for item in items:
        if item.get("deleted"):
            continue
        place = f"{path}, annotation {item.get('id')}"
        if not isinstance(item.get("location"), str) or "term" not in item:
            raise InputError(f"{place} lacks its outline or terms. Download it with {ALL_FIELDS}.")
        terms = item["term"] if isinstance(item["term"], list) else [item["term"]]
        names = tuple(listings.term_name(term, place) for term in terms if term is not None)
        image = _image_of(item)
        yield CytomineShape(place, item["location"], names, image, listings.image_heights.get(image))


def read_csv(path: Path, listings: Listings) -> list[CytomineShape]:
    table = read_table(path, _CSV_HEADERS)
    if not {"wkt", "term"} <= table.positions.keys():
        raise InputError(
            f"{path} is not an annotation file: it has no WKT and Term columns, nor Slideflow's X_base and Y_base. "
            "Cytomine's CSV report has no outlines; download the annotations through its API."
        )
    refuse_problems(path, table.problems)
    shapes = []
    for line, cells in table.rows:
        place, image = f"{path}, line {line}", _id_text(cells.get("image", ""))
        terms = _csv_terms(cells["term"], listings, place)
        shapes.append(CytomineShape(place, cells["wkt"], terms, image, listings.image_heights.get(image)))
    return shapes


def _csv_terms(cell: str, listings: Listings, place: str) -> tuple[str, ...]:
    if not (cell.startswith("[") and cell.endswith("]")):
        return (listings.terms.get(_id_text(cell), cell),)
    # A script that prints the client's list gives [123, 456] or ['Tumour'].
    items = _LIST_ITEM.findall(cell[1:-1])
    return tuple(listings.term_name(bare, place) if bare else single or double for single, double, bare in items)
