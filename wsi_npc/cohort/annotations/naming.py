"""What counts as a class's name, in a file or in the file's own name."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from wsi_npc.cohort.annotations.frames import Drawing
from wsi_npc.cohort.names import id_key

UNCLASSIFIED = "unclassified"

_AUTOMATIC = re.compile(r"(annotation|region|roi|layer|polygon|object|shape)?[ _#-]*\d+|", re.IGNORECASE)
_WORD_BREAK = re.compile(r"[\s._()\[\]-]+")
# In a file's name, these say that it holds annotations,
_ABOUT_OUTLINES = re.compile(
    r"annotations?|annotated|annos?|annots?|labels?|labelled|labeled|masks?|outlines?|rois?|regions?|polygons?|contours?"
    r"|seg|segmentation|gt|ground|truth|groundtruth|final|exports?|objects|session|qupath|asap|geojson|ome|标注|掩膜"
)
# and these that it is an earlier version, or of another section, stain or picture.
_ABOUT_SOMETHING_ELSE = re.compile(
    r"old|new|bak|backup|copy|draft|temp|tmp|orig|original|previous|wrong|unused|pred|predictions?|predicted|副本"
    r"|slide|scan|rescan|scene|section|recut|deeper|level|block|frozen|repeat|left|right|iii|vii|viii"
    r"|train|training|val|validation|test|testing|data|batch|ihc|ish|eber|pas|ebv|lmp|ema|panck|giemsa|thumb|thumbnail|macro|preview|overview|overlay|heatmap"
)


def given_name(text: object) -> str:
    """Empty for a name that a tool made up, such as Region 3."""
    name = text.strip() if isinstance(text, str) else ""
    return "" if _AUTOMATIC.fullmatch(name) else name


def colour_class(colour: str | None) -> str:
    digits = re.fullmatch(r"#([0-9a-f]{6})([0-9a-f]{2})?", id_key(colour or ""))
    return f"colour-{digits[1]}" if digits else ""


def class_in_suffix(suffix: str) -> str | None:
    """The class in what follows a slide's ID in a file's name: Tumor in `_Tumor_mask`, and "" in `_annotations`.

    None where the suffix could as well belong to another slide's ID, as `_2`, `-B1` and `_HE` could.
    """
    words = [word for word in _WORD_BREAK.split(suffix) if word]
    if len(words) > 1 and re.fullmatch(r"\d\d?", words[-1]):  # Tumor_2
        words.pop()
    words = [word for word in words if not _ABOUT_OUTLINES.fullmatch(id_key(word))]
    for word in words:
        is_code = not word.isalpha() or (word.isascii() and len(word) < 3)
        if is_code or _ABOUT_SOMETHING_ELSE.fullmatch(id_key(word)):
            return None
    return " ".join(words)


def with_classes(drawings: Sequence[Drawing], class_of_file: str, mapped: Collection[str]) -> list[Drawing]:
    """Give one file's unclassified drawings the class in their caption, or else in the file's name.

    In a file that has classes, a caption counts only if it is one of them or is `mapped`: the others are remarks.
    """
    if UNCLASSIFIED in mapped:
        return list(drawings)
    classes = {id_key(drawing.name) for drawing in drawings if drawing.name and not is_ignored_by_qupath(drawing.name)}

    def fallback(drawing: Drawing) -> str:
        if id_key(drawing.caption) in classes or id_key(drawing.caption) in mapped:
            return drawing.caption
        return "" if classes else given_name(drawing.caption) or class_of_file

    return [drawing if drawing.name else replace(drawing, name=fallback(drawing)) for drawing in drawings]


def is_ignored_by_qupath(name: str) -> bool:
    return name.endswith("*")
