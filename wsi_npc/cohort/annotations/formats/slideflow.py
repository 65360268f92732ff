"""Slideflow's CSV, with a row for each vertex."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import shapely

from wsi_npc.cohort.annotations.frames import Drawing
from wsi_npc.cohort.annotations.naming import given_name
from wsi_npc.cohort.annotations.shapes import joined, number, points, polygon, repaired
from wsi_npc.cohort.names import id_key, is_blank, listing, spellings
from wsi_npc.cohort.tables import Problem, Row, read_table, refuse_problems

_HEADERS = {"name": ("ROI_Name",), "x": ("X_base",), "y": ("Y_base",), "label": ("label",)}


def read_slideflow(path: Path) -> Iterator[Drawing]:
    table = read_table(path, _HEADERS)
    if not {"name", "x", "y"} <= table.positions.keys():
        raise ValueError("it lacks one of the columns ROI_Name, X_base and Y_base")
    problems = list(table.problems)
    drawings = []
    for name, rows in groupby(table.rows, lambda row: row.cells["name"]):
        for ring in _rings(rows):
            labels = sorted(spellings(row.cells.get("label") for row in ring).values())
            labels = [label for label in labels if not is_blank(label)]
            if len(labels) > 1:
                problems.append(Problem(ring[0].line, f"outline {name} has the labels {listing(labels)}. Keep one."))
            problems += filter(None, map(_bad_vertex, ring))
            if not problems:
                shape = repaired(polygon(points(list(map(_vertex, ring)))))
                drawings.append(Drawing(labels[0] if labels else "", shape, "canvas", name, "custom"))
    refuse_problems(path, problems)
    if drawings:
        yield from _with_holes(drawings)


def _vertex(row: Row) -> tuple[str, str]:
    return row.cells["x"], row.cells["y"]


def _bad_vertex(row: Row) -> Problem | None:
    try:
        for text in _vertex(row):
            number(text)
    except ValueError:
        return Problem(row.line, f"'{text}' is not a coordinate. Write a plain number of pixels.")
    return None


def _rings(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Where names are classes, several outlines follow each other under one. Each ends where it began."""
    ring: list[Row] = []
    for row in rows:
        ring.append(row)
        if len(ring) > 3 and _vertex(row) == _vertex(ring[0]):
            yield ring
            ring = []
    if ring:
        yield ring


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
