"""Slideflow's CSV, with a row for each vertex."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import shapely

from wsi_npc.cohort.annotations.frames import Drawing
from wsi_npc.cohort.annotations.naming import given_name
from wsi_npc.cohort.annotations.shapes import joined, points, polygon, repaired
from wsi_npc.cohort.names import id_key, is_blank
from wsi_npc.cohort.tables import read_table, refuse_problems

_HEADERS = {"name": ("ROI_Name",), "x": ("X_base",), "y": ("Y_base",), "label": ("label",)}


def read_slideflow(path: Path) -> Iterator[Drawing]:
    table = read_table(path, _HEADERS)
    if not {"name", "x", "y"} <= table.positions.keys():
        raise ValueError("it lacks one of the columns ROI_Name, X_base and Y_base")
    refuse_problems(path, table.problems)
    by_label: dict[str, list[Drawing]] = {}
    for (name, label), rows in groupby(table.rows, lambda row: (row.cells["name"], row.cells.get("label", ""))):
        shape = repaired(polygon(points([(row.cells["x"], row.cells["y"]) for row in rows])))
        label = "" if is_blank(label) else label
        by_label.setdefault(id_key(label), []).append(Drawing(label, shape, "canvas", name, "custom"))
    for drawings in by_label.values():
        yield from _with_holes(drawings)


def _with_holes(drawings: list[Drawing]) -> Iterator[Drawing]:
    """To Slideflow, an outline inside one of the same label is a hole, and one inside a hole an island."""
    shapes = np.array([drawing.shape for drawing in drawings], dtype=object)
    areas = shapely.area(shapes)
    outer, inner = shapely.STRtree(shapes).query(shapes, predicate="contains")
    classes = np.array([id_key(drawing.name or given_name(drawing.caption)) for drawing in drawings])
    nests = (areas[inner] < areas[outer]) & (classes[inner] == classes[outer])
    outer, inner = outer[nests], inner[nests]
    depths = np.bincount(inner, minlength=len(shapes))
    for index in np.flatnonzero(depths % 2 == 0):
        holes = inner[(outer == index) & (depths[inner] == depths[index] + 1)]
        yield replace(drawings[index], shape=shapes[index].difference(joined(shapes[holes])))
