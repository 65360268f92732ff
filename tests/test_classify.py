import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import ODD_NAME, SCALE, SHARED, make_slide, needs_shared, read_csv, read_json

import wsi_npc
from wsi_npc import InputError, Selection, Store
from wsi_npc.files import write_json
from wsi_npc.runtimes.predictor import Predictor
from wsi_npc.synthetic.tissue import Specimen, draw_specimen


def test_slides_are_called_ranked_and_scored(results):
    assert [(row["slide_id"], row["call"]) for row in read_csv(results / "slides.csv")] == [
        ("s6", "NPC"),
        ("s7", "benign"),
    ]
    assert [(row["patient_id"], row["call"]) for row in read_csv(results / "patients.csv")] == [
        ("006", "NPC"),
        ("007", "benign"),
    ]
    assert read_json(results / "cohort.json")["patients"]["sensitivity"]["value"] == 1
    summary = read_json(results / "s6/summary.json")
    assert summary["classes"]["NPC"]["share"] == pytest.approx(0.25, abs=0.07)
    assert summary["tissue_mm2"] == pytest.approx(np.pi * 0.43**2, rel=0.03)  # the fragment's own, without glass
    page = (results / "s6/report.html").read_text("utf-8")
    assert "Research use only" in page and "synthetic" in page and "://" not in page


def test_classify_sees_the_pixels_that_tile_stores(cohort, results):
    wsi_npc.tile(cohort / "unseen/s6.mrxs", scale=SCALE)
    slide, rows = Store("patches.zarr").slides["s6"], read_csv(results / "s6/patches.csv")
    stored = Predictor(cohort / "model", "fp32").scorer()(slide.patches(range(len(slide)))).probabilities[:, 2]
    expected = dict(zip(map(tuple, slide.array("coords").tolist()), stored, strict=True))
    assert {(int(row["x"]), int(row["y"])): float(row["p_NPC"]) for row in rows} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("export", ["qupath.geojson", "cytomine.csv"])
def test_exported_foci_land_on_their_own_patches(cohort, results, export):
    Path("outlines").mkdir()
    shutil.copy(results / "s6" / export, f"outlines/s6{Path(export).suffix}")
    wsi_npc.tile(cohort / "unseen/s6.mrxs", scale=SCALE, annotations="outlines")
    slide = Store("patches.zarr").slides["s6"]
    labelled = set(map(tuple, slide.array("coords")[slide.labels == 0].tolist()))
    positive = {(int(row["x"]), int(row["y"])) for row in read_csv(results / "s6/patches.csv") if row["label"] == "NPC"}
    assert slide.classes == ["NPC"] and labelled <= positive
    area = slide.array("tissue")[slide.labels == 0].sum() * 0.064**2
    assert area == pytest.approx(sum(f["area_mm2"] for f in read_json(results / "s6/summary.json")["foci"]))


def test_tiles_and_heatmap_agree_with_the_patches(results):
    summary, rows = read_json(results / "s6/summary.json"), read_csv(results / "s6/patches.csv")
    tile, grid = read_json(results / "s6/qupath.geojson")["features"][0], summary["grid"]
    assert tile["geometry"]["coordinates"][0][0] == [int(rows[0][axis]) - summary["bounds"][axis] for axis in "xy"]
    assert tile["properties"]["objectType"] == "tile" and len(tile["properties"]["classification"]["color"]) == 3
    with tifffile.TiffFile(results / "s6/heatmap.ome.tif") as file:
        channels, description = file.asarray(), file.ome_metadata
    assert 'PhysicalSizeX="64.0"' in description and 'Name="NPC"' in description
    for row in rows:
        cell = ((int(row[axis]) - grid[axis]) // grid["stride"] for axis in "yx")
        assert channels[2, *cell] == pytest.approx(float(row["p_NPC"]), abs=1e-5)


def test_overlap_keeps_areas_and_the_call(cohort, results):
    wsi_npc.classify(cohort / "unseen/s6.mrxs", model=cohort / "model", selection=Selection(overlap=0.5))
    fine, plain = read_json("results/s6/summary.json"), read_json(results / "s6/summary.json")
    assert fine["call"] == "NPC" and fine["patches"] > 3.5 * plain["patches"]
    assert fine["classes"]["NPC"]["area_mm2"] == pytest.approx(plain["classes"]["NPC"]["area_mm2"], rel=0.25)


def test_the_worklist_stays_complete_across_runs(cohort):
    drawn, model = draw_specimen(("NORMAL", "NPC"), 20, 2000), cohort / "model"
    make_slide("brown.svs", Specimen(np.ascontiguousarray(drawn.pixels[..., [2, 0, 1]])))
    make_slide("blank.svs", Specimen(drawn.pixels * 0 + 243))
    Path("broken.svs").write_text("no")
    shutil.copy(cohort / "unseen/s7.svs", f"{ODD_NAME}.svs")
    statuses = [wsi_npc.classify(name, model=model).exit_status for name in sorted(Path().glob("*.svs"))]
    calls = {row["slide_id"]: row["call"] for row in read_csv("results/slides.csv")}
    assert statuses == [0, 1, 1, 0]
    assert calls == {"brown": "inconclusive", "blank": "inconclusive", "broken": "failed", f"'{ODD_NAME}": "benign"}
    assert all(ODD_NAME.encode() not in page.read_bytes() for page in Path("results").rglob("*.html"))
    shutil.copy(cohort / "unseen/s7.svs", "broken.svs")
    wsi_npc.classify("broken.svs", model=model)
    assert "failed" not in [row["call"] for row in read_csv("results/slides.csv")]


@needs_shared
def test_fluorescence_gets_no_diagnosis(cohort):
    wsi_npc.classify(SHARED / "slides/test3-TRITC 2 (560).ndpi", model=cohort / "model")
    assert read_csv("results/slides.csv")[0]["call"] == "inconclusive"


def test_a_model_without_a_positive_class_or_a_scale(cohort):
    card = shutil.copytree(cohort / "model", Path("model")) / "model.json"
    write_json(
        card, read_json(card) | {"classes": list("abcd"), "mpp": None, "patch_um": None, "operating_point": None}
    )
    slide = cohort / "unseen/s6.mrxs"
    with pytest.raises(InputError, match="--mpp"):
        wsi_npc.classify(slide)
    assert wsi_npc.classify(slide, mpp=1).exit_status == 0
    assert read_json("results/s6/summary.json")["call"] is None and Path("results/s6/report.html").exists()
    assert "positive changed" in wsi_npc.classify(slide, mpp=1, positive="C").failed["s6"]
    wsi_npc.classify(slide, mpp=1, positive="C", overwrite=True)
    assert read_json("results/s6/summary.json")["call"] == "c"


def test_results_never_replace_a_slides_own_folder(cohort):
    shutil.copytree(cohort / "unseen", "slides")
    report = wsi_npc.classify("slides/s6.mrxs", "slides", model=cohort / "model", overwrite=True)
    assert report.exit_status == 2 and Path("slides/s6/Slidedat.ini").exists()
