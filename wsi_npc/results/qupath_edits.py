"""Tiles that were given another class in QuPath, and exported into their slide's results folder."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from wsi_npc.cohort.inputs import read_bytes
from wsi_npc.cohort.names import id_key
from wsi_npc.errors import InputError
from wsi_npc.files import digest, file_digest
from wsi_npc.ownership import read_ledger
from wsi_npc.results.folder import Results
from wsi_npc.results.schema import Summary
from wsi_npc.results.strokes import Stroke

_OUR_MARK = "-7773-8000-8000-"
_ROUNDING = 1e-4


def object_id(scan: str, label: str, number: int) -> str:
    """A UUID, which QuPath keeps. It tells which scan an object lies on, and whether its class is still `label`."""
    return f"{scan[:8]}{_OUR_MARK}{_class_code(label)}{number:07x}"


def _class_code(name: str) -> str:
    return digest(id_key(name))[:5]


def edited_files(results: Results, slide_id: str) -> list[Path]:
    """The folder's GeoJSON files, except one that is known to be as we wrote it."""
    folder = results.folder / slide_id
    ledger = read_ledger(folder) or {}
    paths = sorted(path for path in folder.glob("[!.]*.geojson") if path.stat().st_size)
    return [path for path in paths if path.name not in ledger or _digest(path, _stamp(path)) not in ledger[path.name]]


def reclassified_tiles(results: Results, summary: Summary) -> Iterator[Stroke]:
    spelt = {id_key(name): name for name in summary.classes}
    thresholds = dict(zip(summary.classes, summary.model.thresholds or (), strict=False))
    scan, corner = summary.inputs.fingerprint[:8], (summary.bounds.x, summary.bounds.y)
    for path in edited_files(results, summary.slide_id):
        saved = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        for name, shape in _changes(path, _stamp(path), scan, tuple(thresholds.items())).items():
            yield Stroke(spelt.get(id_key(name), name), shapely.transform(shape, lambda points: points + corner), saved)


def _stamp(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_mtime_ns, stat.st_size


@lru_cache(maxsize=20_000)
def _digest(path: Path, stamp: tuple[int, int]) -> str:
    return file_digest(path)


@lru_cache(maxsize=20_000)
def _changes(
    path: Path, stamp: tuple[int, int], scan: str, thresholds: tuple[tuple[str, float], ...]
) -> dict[str, shapely.Geometry]:
    shapes = defaultdict(list)
    try:
        document = json.loads(read_bytes(path))
        for feature in document.get("features", [document]) if isinstance(document, dict) else document:
            if name := _new_class(feature, scan, dict(thresholds)):
                shapes[name].append(shapely.geometry.shape(feature["geometry"]))
        return {name: shapely.union_all(tiles) for name, tiles in shapes.items()}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path} is not GeoJSON from QuPath ({error}). Export it again, or move it away.") from error


def _new_class(feature: dict[str, Any], scan: str, thresholds: dict[str, float]) -> str | None:
    properties = feature.get("properties") or {}
    classification = properties.get("classification") or {}
    name = str(classification.get("name") or ": ".join(classification.get("names", ()))).strip()
    if not name or name.endswith("*") or properties.get("objectType") == "annotation":  # a star means "ignore"
        return None
    its_scan, is_ours, rest = str(feature.get("id")).lower().partition(_OUR_MARK)
    if is_ours:
        return name if its_scan == scan and not rest.startswith(_class_code(name)) else None
    return name if _is_outvoted(name, properties.get("measurements") or {}, thresholds) else None


def _is_outvoted(name: str, measurements: Any, thresholds: dict[str, float]) -> bool:
    """For a tile without our UUID, its probabilities tell which class the model gave it."""
    if isinstance(measurements, list):  # before QuPath 0.4
        measurements = {entry["name"]: entry["value"] for entry in measurements}
    probabilities = {key.removeprefix("p_"): float(value) for key, value in measurements.items() if key[:2] == "p_"}
    votes = {id_key(other): value / thresholds.get(other, 1) for other, value in probabilities.items()}
    return bool(votes) and votes.get(id_key(name), -np.inf) < max(votes.values()) - _ROUNDING
