"""A slide's results for spreadsheets, QuPath, Cytomine and image viewers."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import tifffile

from wsi_npc.files import csv_text
from wsi_npc.inference.heatmap import Heatmap
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.reports.style import class_colours
from wsi_npc.tiling.grid import Grid

PATCHES = "patches.csv"


def _patch_rows(result: SlideResult) -> "zip[tuple[list[int], int, list[float], bool]]":
    probabilities, strangeness = result.predictions
    columns = result.coords, result.labels, probabilities.astype(float).round(6), strangeness > 1
    return zip(*(column.tolist() for column in columns), strict=True)


def patches_csv(result: SlideResult) -> bytes:
    classes, extent = result.card.classes, result.plan.grid.extent
    header = ["x", "y", "width", "height", "label", *(f"p_{name}" for name in classes), "unfamiliar"]
    rows = ([*corner, extent, extent, classes[label], *p, int(odd)] for corner, label, p, odd in _patch_rows(result))
    return csv_text(header, rows).encode()


def read_heatmap(folder: Path, summary: dict[str, Any]) -> Heatmap:
    columns = [0, 1, *range(5, 6 + len(summary["classes"]))]
    table = np.empty((0, len(columns)))
    if summary["patches"]:
        table = np.loadtxt(
            folder / PATCHES,
            delimiter=",",
            comments=None,
            skiprows=1,
            usecols=columns,
            ndmin=2,
            quotechar='"',
            encoding="utf-8",
        )
    return Heatmap.average(
        Grid(**summary["grid"]), table[:, :2].astype(np.int64), table[:, 2:-1].astype(np.float32), table[:, -1] > 0
    )


def qupath_geojson(result: SlideResult) -> bytes:
    """Tiles and foci in QuPath's frame, which starts at the corner of the slide's bounds."""
    classes, extent = result.card.classes, result.plan.grid.extent
    left, top = result.plan.slide.description.canvas.bounds[:2]
    # QuPath refuses a classification without a colour.
    classifications = [
        {"name": n, "color": c} for n, c in zip(classes, class_colours(classes, result.positive), strict=True)
    ]
    names = [*(f"p_{name}" for name in classes), "unfamiliar"]
    features = []

    def add(geometry: object, **properties: object) -> None:
        features.append(
            json.dumps({"type": "Feature", "geometry": geometry, "properties": properties}, separators=(",", ":"))
        )

    for (x, y), label, probabilities, odd in _patch_rows(result):
        x, y = x - left, y - top
        ring = [(x, y), (x + extent, y), (x + extent, y + extent), (x, y + extent), (x, y)]
        measurements = dict(zip(names, [*probabilities, int(odd)], strict=True))
        add(
            {"type": "Polygon", "coordinates": [ring]},
            objectType="tile",
            classification=classifications[label],
            measurements=measurements,
        )
    for number, focus in enumerate(result.call.foci if result.call else [], 1):
        add(
            shapely.transform(focus.outline, lambda points: points - (left, top)).__geo_interface__,
            objectType="annotation",
            name=f"Focus {number}" + (" (needs review)" if focus.needs_review else ""),
            classification=classifications[classes.index(str(result.positive))],
            measurements={"area_mm2": focus.cells * result.cell_mm2, "score": focus.score},
        )
    return ('{"type":"FeatureCollection","features":[\n' + ",\n".join(features) + "\n]}\n").encode()


def cytomine_csv(result: SlideResult) -> bytes:
    """The foci as WKT in Cytomine's frame, whose y runs up from the bottom of the whole canvas."""
    slide, rows = result.plan.slide, []
    for number, focus in enumerate(result.call.foci if result.call else [], 1):
        flipped = shapely.transform(focus.outline, lambda points: points * (1, -1) + (0, slide.canvas.height))
        microns, millimetres = flipped.area * slide.mpp**2, flipped.length * slide.mpp / 1000
        rows.append(
            [
                number,
                slide.path.name,
                "",
                result.positive,
                "wsi-npc",
                round(microns),
                round(millimetres, 3),
                flipped.wkt,
            ]
        )
    return csv_text(("ID", "Image", "Project", "Term", "User", "Area", "Perimeter", "WKT"), rows, ";").encode()


def heatmap_tiff(result: SlideResult) -> bytes:
    """A channel per class and a pixel per cell, over the slide's bounds; zero where there is no tissue."""
    heatmap, grid, mpp = result.heatmap, result.plan.grid, result.plan.slide.mpp
    classes, (height, width) = result.card.classes, heatmap.covered.shape
    left, top = (heatmap.x - grid.x) // grid.stride, (heatmap.y - grid.y) // grid.stride
    shape = max(grid.rows, top + height), max(grid.columns, left + width)
    margins = (top, shape[0] - top - height), (left, shape[1] - left - width)
    position = {"PositionX": grid.x * mpp, "PositionXUnit": "µm", "PositionY": grid.y * mpp, "PositionYUnit": "µm"}
    metadata = {
        "axes": "CYX",
        "Channel": {"Name": classes},
        "Plane": {key: [value] * len(classes) for key, value in position.items()},
        "PhysicalSizeX": heatmap.cell * mpp,
        "PhysicalSizeXUnit": "µm",
        "PhysicalSizeY": heatmap.cell * mpp,
        "PhysicalSizeYUnit": "µm",
        "UUID": "00000000-0000-0000-0000-000000000000",  # tifffile's own would hold the machine's network address
    }
    channels = (np.pad(heatmap.probabilities[..., label], margins) for label in range(len(classes)))
    content = io.BytesIO()
    with tifffile.TiffWriter(content, ome=True) as writer:
        options: dict[str, Any] = {"photometric": "minisblack", "compression": "zlib", "metadata": metadata}
        writer.write(channels, shape=(len(classes), *shape), dtype=np.float32, **options)
    return content.getvalue()
