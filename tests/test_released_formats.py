"""Files that wsi-npc 0.1.0 wrote must open, extend and give the same answers in every later version."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import zarr
from helpers import contents, read_csv, read_json

import wsi_npc
from wsi_npc import LeakError, Scale, Store

TILING = {"scale": Scale(64, 2.0), "manifest": "cohort.csv", "annotations": "annotations", "compression": "jpeg"}
CALLS = {"s6": "NPC", "broken": "failed", "s7": "benign"}


@pytest.fixture(autouse=True)
def _unpacked(_own_folder):
    with tarfile.open(Path(__file__).parent / "released/format-1.tar.xz") as archive:
        archive.extractall(filter="data")


def probabilities(path, *keys):
    return {(*(row[key] for key in keys), name): float(row[name]) for row in read_csv(path) for name in ("p_NPC",)}


def calls(folder="results"):
    return {row["slide_id"]: row["call"] for row in read_csv(f"{folder}/slides.csv")}


def test_a_store_opens_whole():
    store, plain = Store("patches.zarr"), zarr.open("patches.zarr", mode="r")
    assert store.classes == ["NORMAL", "NPC"] and list(store.slides) == [f"s{n}" for n in range(6)]
    slide = store.slides["s0"]
    assert (len(slide), slide.record.patient_id, slide.record.label) == (51, "000", "NPC")
    assert np.array_equal(slide.patches(range(len(slide))), plain["s0/patches"][:])
    assert np.array_equal(slide.labels, plain["s0/labels"][:])


def test_a_store_grows_and_keeps_its_slides():
    before = contents("patches.zarr")
    assert wsi_npc.tile("slides", **TILING).skipped == [f"s{n}" for n in range(6)]
    assert wsi_npc.tile("unseen/s7.svs", **TILING).done == ["s7"]
    assert before.items() <= contents("patches.zarr").items()
    assert len(Store("patches.zarr").slides["s7"]) == read_json("results/s7/summary.json")["patches"]


def test_a_model_and_a_split_give_the_same_predictions():
    before = probabilities("evaluation/predictions.csv", "slide_id", "patch")
    accuracy = read_json("evaluation/metrics.json")["accuracy"]
    assert wsi_npc.evaluate()["accuracy"] == accuracy
    assert probabilities("evaluation/predictions.csv", "slide_id", "patch") == pytest.approx(before, abs=1e-4)


def test_a_model_keeps_its_identity_its_run_and_its_patients():
    assert wsi_npc.info("model")[0]["identity"] == read_json("results/s6/summary.json")["model"]["identity"]
    before = contents("model")
    wsi_npc.train(epochs=12)
    assert contents("model") == before
    with pytest.raises(LeakError):
        wsi_npc.evaluate(subset="all")


def test_a_model_gives_the_same_heatmap():
    wsi_npc.classify("unseen/s6.svs", "again")
    before, after = (probabilities(f"{folder}/s6/patches.csv", "x", "y") for folder in ("results", "again"))
    assert {key: after[key] for key in before} == pytest.approx(before, abs=1e-4)
    assert calls("again") == {"s6": "NPC"}


def test_a_fitted_threshold_is_still_used():
    shutil.copy("calibrated.json", "model/model.json")
    wsi_npc.classify("unseen/s6.svs", "again")
    fitted = read_json("calibrated.json")["operating_point"]["threshold"]
    assert read_json("again/s6/summary.json")["threshold"] == fitted


def test_results_are_kept_listed_and_extended():
    before = probabilities("results/s6/patches.csv", "x", "y")
    assert wsi_npc.classify(["unseen/s6.svs", "unseen/s7.svs"]).skipped == ["s6", "s7"]
    assert calls() == CALLS
    assert wsi_npc.classify("slides/s1.svs").done == ["s1"]
    assert calls() == CALLS | {"s1": "benign"}
    assert probabilities("results/s6/patches.csv", "x", "y") == before
