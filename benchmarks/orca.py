"""Slides made from ORCA's oral carcinoma cores, which keep real tissue in its real layout."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely
import tifffile

MPP, SIDE = 2.2, 512
_MARGIN = 4  # pixels cut away round a tumour, since its mask is not exact
_LEAST_MM2 = 0.2


class Core(NamedTuple):
    name: str
    patient: str
    pixels: np.ndarray
    tumour: np.ndarray

    @property
    def tissue_mm2(self):
        return float((np.ptp(self.pixels, axis=2) > 20).sum()) * (MPP / 1000) ** 2

    def without_tumour(self):
        cut = cv2.dilate(self.tumour, np.ones((2 * _MARGIN + 1,) * 2, np.uint8)) > 0
        pixels = np.where(cut[..., None], np.uint8(243), self.pixels)
        return Core(f"{self.name}-free", self.patient, pixels, np.zeros_like(self.tumour))


def read_cores(shared):
    for path in sorted((shared / "data/orca").glob("*.jpg")):
        mask = cv2.imread(path.with_suffix(".mask.png"), cv2.IMREAD_GRAYSCALE)
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))  # many masks leave out pale pixels
        yield Core(path.stem, path.stem.partition("_")[0], cv2.imread(path, cv2.IMREAD_COLOR_RGB), mask)


def tumour_free(cores):
    return [free for free in map(Core.without_tumour, cores) if free.tissue_mm2 >= _LEAST_MM2]


def write_slide(path, cores):
    """The cores in rows of five, a patch apart."""
    across = min(5, len(cores))
    pixels = np.full((-(-len(cores) // across) * (SIDE + 64), across * (SIDE + 64), 3), 243, np.uint8)
    for number, core in enumerate(cores):
        top, left = (place * (SIDE + 64) for place in divmod(number, across))
        pixels[top : top + SIDE, left : left + SIDE] = core.pixels
    path.parent.mkdir(parents=True, exist_ok=True)
    scale = {"resolution": (1e4 / MPP,) * 2, "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="jpeg", compressionargs={"level": 95}, **scale)


def write_outlines(path, core):
    contours, nesting = cv2.findContours(core.tumour, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    shells, holes = [], []
    for contour, (*_, parent) in zip(contours, nesting[0], strict=True):
        if len(contour) > 2:
            (shells if parent < 0 else holes).append(shapely.Polygon(contour[:, 0]).simplify(1.5).buffer(0))
    tumour = shapely.union_all(shells).difference(shapely.union_all(holes))
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"classification": name}}
        for name, shape in (("tumour", tumour), ("other", shapely.box(0, 0, SIDE, SIDE).difference(tumour)))
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(features))


def write_manifest(path, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([("slide", "patient", "diagnosis"), *rows])


def write_cohort(cores):
    """In the working folder: each core with its outlines in cores/, and without its tumour in free/."""
    for core in cores:
        write_slide(Path(f"cores/{core.name}.tif"), [core])
        write_outlines(Path(f"outlines/{core.name}.geojson"), core)
    free = tumour_free(cores)
    for core in free:
        write_slide(Path(f"free/{core.name}.tif"), [core])
    rows = [(core.name, core.patient, "tumour") for core in cores]
    write_manifest("cohort.csv", rows + [(core.name, core.patient, "benign") for core in free])
