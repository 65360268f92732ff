import logging
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
from helpers import SCALE, make_slide
from hypothesis import given, settings
from hypothesis import strategies as st

import wsi_npc
from wsi_npc import InputError, Labelling, Scale, Selection, Store
from wsi_npc.geometry import Box, Canvas
from wsi_npc.synthetic.tissue import Specimen
from wsi_npc.tiling.grid import lay_grid


@settings(derandomize=True, deadline=None)
@given(
    corner=st.integers(0, 200_000),
    side=st.integers(1, 60_000),
    margin=st.integers(0, 3000),
    downsample=st.floats(0.5, 12),
    overlap=st.floats(0, 0.9),
)
def test_the_grid_has_the_right_scale_and_covers_the_bounds(corner, side, margin, downsample, overlap):
    whole = corner + side + margin
    canvas = Canvas(whole, whole, Box(corner, corner, side, side))
    grid, inside = (lay_grid(canvas, 224, downsample, overlap, cover_edges) for cover_edges in (True, False))
    assert grid.extent == pytest.approx(224 * downsample, rel=0.005)
    assert grid.stride / grid.extent == pytest.approx(1 - overlap, abs=0.005)
    assert 0 <= grid.x - corner <= downsample * 1.02
    ends = grid.x + np.arange(grid.columns) * grid.stride + grid.extent
    assert ends[-1] >= corner + side and (ends[:-1] < corner + side).all()
    assert inside == replace(grid, columns=(ends <= whole).sum(), rows=(ends <= whole).sum())


def test_blur_is_scored_and_can_be_dropped(specimen):
    pixels = specimen.pixels.copy()
    pixels[:, 896:] = cv2.GaussianBlur(pixels, (0, 0), 5)[:, 896:]
    make_slide("a.svs", Specimen(pixels))
    wsi_npc.tile("a.svs", selection=Selection(min_tissue=0.9, max_blur=0.85))
    slide = Store("patches.zarr").slides["a"]
    assert slide.array("coords")[:, 0].max() < 896 <= slide.array("blurred")[:, 0].min()
    assert slide.array("tissue").min() >= 0.9 and Path("patches-previews/a.png").exists()


def test_scale_rules(specimen, caplog):
    make_slide("a.svs", specimen, mpp=0.2, objective=40)
    wsi_npc.tile("a.svs", "paper.zarr", scale=Scale(objective=20))
    assert Store("paper.zarr").slides["a"].attributes["extent"] == 448
    assert Store("paper.zarr").slides["a"].attributes["mpp"] == pytest.approx(0.4)
    make_slide("coarse.svs", specimen, mpp=1.0)
    with caplog.at_level(logging.WARNING):
        wsi_npc.tile("coarse.svs")
    assert "enlarged 2.00 times" in caplog.text


def test_outlines_label_the_patches_under_them(specimen):
    scan = make_slide("a.mrxs", specimen, annotations=Path("outlines"))
    wsi_npc.tile("a.mrxs", scale=SCALE, annotations="outlines", labelling=Labelling(annotated_only=True))
    slide = Store("patches.zarr").slides["a"]
    assert len(slide) > 100 and slide.labels.min() == 0
    for (x, y), label in zip(slide.array("coords"), slide.labels, strict=True):
        assert (
            dict(scan.regions())[slide.classes[label]].intersection(shapely.box(x, y, x + 128, y + 128)).area
            >= 128**2 / 2 - 1
        )
    report = wsi_npc.tile("a.mrxs", "wrong.zarr", annotations="outlines", labelling=Labelling(frame="canvas"))
    assert "--annotation-frame" in report.failed["a"]


def test_new_annotations_and_manifests_do_not_cut_pixels_again(specimen):
    make_slide("a.svs", specimen, annotations=Path("outlines"))
    wsi_npc.tile("a.svs")
    shard = Path("patches.zarr/a/patches/c.0.0.0.0").stat()
    Path("cohort.csv").write_text("slide,patient,diagnosis\na,007,NPC\n")
    wsi_npc.tile("a.svs", manifest="cohort.csv")
    assert (Store("patches.zarr").slides["a"].labels == -1).all()
    wsi_npc.tile("a.svs", annotations="outlines")
    wsi_npc.tile("a.svs", annotations="outlines", labelling=Labelling(class_map={"npc": "Tumour", "LHP": None}))
    assert wsi_npc.tile("a.svs").skipped == ["a"]
    slide = Store("patches.zarr").slides["a"]
    assert (slide.record.patient_id, slide.classes, set(slide.labels)) == (
        "007",
        ["NORMAL", "NPI", "Tumour"],
        {-1, 0, 1, 2},
    )
    after = Path("patches.zarr/a/patches/c.0.0.0.0").stat()
    assert (after.st_ino, after.st_mtime_ns) == (shard.st_ino, shard.st_mtime_ns)
    Path("cohort.csv").write_text("slide,patient\nb,007\n")
    with pytest.raises(InputError, match="no patient for a"):
        wsi_npc.tile("a.svs", manifest="cohort.csv")
