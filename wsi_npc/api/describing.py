"""`wsi-npc info`."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wsi_npc.batch.isolation import Failure, attempt
from wsi_npc.errors import SlideError
from wsi_npc.settings import StrPath
from wsi_npc.slides.discovery import SlideFile, as_paths, find_slides
from wsi_npc.slides.slide import Slide
from wsi_npc.store.store import Store


def info(paths: StrPath | Iterable[StrPath]) -> list[dict[str, Any]]:
    """One entry for each slide, store or model. A slide that cannot be opened has an `error`."""
    entries, slides = [], []
    for path in as_paths(paths):
        if (path / "zarr.json").is_file():
            entries.append(_store(Store(path)))
        elif (path / "model.json").is_file():
            entries.append(_model(path))
        else:
            slides.append(path)
    for file in find_slides(slides) if slides or not entries else ():
        found = attempt(partial(_slide, file))
        details = {"error": found.reason} if isinstance(found, Failure) else found
        entries.append({"kind": "slide", "slide_id": file.slide_id, "path": str(file.path)} | details)
    return entries


def _slide(file: SlideFile) -> dict[str, Any]:
    with Slide(file.path) as slide:
        description, resolution = slide.description, {}
        try:
            resolution["mpp"] = slide.mpp
            slide.plane(0.5 / slide.mpp)  # settles which reader `tile` would use
        except SlideError as error:
            resolution = {"mpp": None, "warning": str(error)}  # type: ignore[dict-item]
        return resolution | {
            "format": description.vendor,
            "reader": slide.reader,
            "width": slide.canvas.width,
            "height": slide.canvas.height,
            "bounds": description.canvas.bounds._asdict(),
            "objective": description.objective,
            "omitted": description.omitted,
            "downsamples": list(description.downsamples),
        }


def _store(store: Store) -> dict[str, Any]:
    slides = store.slides.values()
    counts = sum(np.bincount(store.labels(slide) + 1, minlength=len(store.classes) + 1) for slide in slides)
    unlabelled, *labelled = np.broadcast_to(counts, len(store.classes) + 1).tolist()
    return {
        "kind": "store",
        "path": str(store.path),
        "slides": len(slides),
        "patients": len({slide.record.patient_id for slide in slides} - {None}),
        "patches": sum(map(len, slides)),
        "classes": dict(zip(store.classes, labelled, strict=True)),
        "unlabelled": unlabelled,
        "unread": sum(slide.metadata.unread for slide in slides),
        "slides_with_pixels": sum(slide.has_pixels for slide in slides),
        "encoders": [
            {
                "name": str(encoder),
                "identity": encoder.identity,
                "input_size": encoder.input_size,
                "width": encoder.width,
                "slides": count,
            }
            for encoder, count in store.encoders()
        ],
        "settings": store.settings.model_dump(),
        "damaged": [
            name for name, slide in store.slides.items() if not slide.is_whole() or slide.has_broken_features()
        ],
    }


def _model(folder: Path) -> dict[str, Any]:
    from wsi_npc.models.card import read_card

    card = read_card(folder)
    shown = {
        "classes",
        "input_size",
        "patch_size",
        "mpp",
        "objective",
        "parameters",
        "gmac",
        "calibration",
        "operating_point",
    }
    trained_on = card.trained_on.model_dump(include={"training_slides", "training_patients"})
    if card.origin == "imported":
        trained_on = dict.fromkeys(trained_on)  # unknown
    return (
        {"kind": "model", "path": str(folder), "name": card.name, "origin": card.origin, "identity": card.identity}
        | card.model_dump(include=shown | {"synthetic", "seed", "fold"})
        | trained_on
        | {"split_by_patch": card.trained_on.patch_split is not None}
    )
