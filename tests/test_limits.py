"""Fitting the limits, in `train` and `calibrate`, and what diagnoses mean."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import TINY, read_csv, read_json

import wsi_npc
from wsi_npc import InputError, Scoring
from wsi_npc.cohort.diagnoses import Diagnoses
from wsi_npc.files import write_json
from wsi_npc.inference.slide_result import SlideResult
from wsi_npc.models.card import read_card
from wsi_npc.ownership import Claim, replace_files


@pytest.mark.parametrize(
    ("diagnosis", "meaning"),
    [
        *[(word, "positive") for word in (" npc ", "Nasopharyngeal carcinoma")],
        *[(word, "negative") for word in ("Benign", "NORMAL.", "lhp", "non-NPC", "tumour-free")],
        *[(word, "left out") for word in ("pending", "Inadequate")],
        *[(word, None) for word in ("NPC, non-keratinising", "NPC?", "lymphoma", "benign?")],
    ],
)
def test_only_obvious_diagnoses_are_taken(diagnosis, meaning):
    assert Diagnoses().meaning(diagnosis, "NPC", ["NPC", "LHP"]) == meaning


def test_train_fits_limits_and_writes_a_card(cohort, results):
    point = read_card(cohort / "model").operating_point
    assert (point.fit.source, point.fit.diseased.right, point.fit.healthy.right) == ("diagnoses", 1, 1)
    limits = read_json(results / "s6/summary.json")["limits"]
    assert limits["fitted"] and 0 < limits["lower"] < limits["upper"] < 1
    page = (cohort / "model/card.html").read_text("utf-8")
    assert all(text in page for text in ("site east", "Patches of NPC", "sensitivity is 1 of 1", "Balanced accuracy"))


def test_outlines_stand_in_for_diagnoses_and_a_settled_one_refits_without_training(cohort):
    Path("m.csv").write_text("slide,patient,diagnosis\ns1,1,benign\ns2,2,undifferentiated\ns4,4,NPC\ns5,5,adenoids\n")
    slides = [cohort / f"slides/s{number}.svs" for number in (1, 2, 4, 5)]
    wsi_npc.tile(slides, scale=wsi_npc.Scale(64, 1.0), manifest="m.csv", annotations=cohort / "annotations")
    Path("splits.csv").write_text("slide_id,split\ns4,train\ns2,val\ns5,val\n")
    first = wsi_npc.train(changes=TINY)
    said = {"positive_diagnoses": ["Undifferentiated"], "scoring": Scoring(negative_diagnoses=["adenoids"])}
    second = wsi_npc.train(changes=TINY, **said)
    assert [card.operating_point.fit.source for card in (first, second)] == ["outlines", "diagnoses"]
    assert second.identity == first.identity and wsi_npc.train(changes=TINY) == second


def test_unfitted_limits_still_call_obvious_slides_and_every_output_says_so(cohort):
    card = shutil.copytree(cohort / "model", Path("model")) / "model.json"
    write_json(card, read_json(card) | {"operating_point": None})
    wsi_npc.classify(cohort / "unseen", manifest=cohort / "cohort.csv")
    assert [row["call"] for row in read_csv("results/slides.csv")] == ["NPC", "benign"]
    for name in ("slides.csv", "patients.csv", "cohort.json", "index.html", "s6/summary.json", "s6/report.html"):
        assert "unfitted" in Path("results", name).read_text("utf-8"), name


def test_calibrate_takes_any_slides_not_trained_on_and_needs_no_new_pass(cohort, results, caplog):
    shutil.copytree(cohort / "model", "model")
    shutil.copytree(results, "results")
    identity = read_card(Path("model")).identity
    with caplog.at_level(logging.INFO):
        point = wsi_npc.calibrate(cohort / "slides", cohort / "cohort.csv", sensitivity=1)
    assert (point.slides, point.fit.healthy.patients) == (4, 2) and "specificity 2 of 2" in caplog.text
    assert read_card(Path("model")).identity == identity
    with pytest.raises(InputError, match="--overwrite"):
        wsi_npc.calibrate(cohort / "slides", cohort / "cohort.csv")

    summary = read_json("results/s6/summary.json")
    # A new pass would not find the tumour where the saved layers now have it.
    layers = Path("results/s6/layers.safetensors")
    saved = SlideResult.from_bytes(layers.read_bytes())
    moved = replace(saved, coords=saved.coords + 1280)
    replace_files(Claim(layers.parent, frozenset([layers.name])), {layers.name: moved.to_bytes()})
    report = wsi_npc.classify([cohort / "unseen/s6.mrxs", cohort / "slides/s4.svs"], manifest=cohort / "cohort.csv")
    again = read_json("results/s6/summary.json")
    assert sorted(report.done) == ["s4", "s6"] and again["limits"] != summary["limits"]
    assert again["score"] == summary["score"] and again["foci"][0]["x"] == summary["foci"][0]["x"] + 1280
    assert read_json("results/s4/summary.json")["seen_by_model"] == "validation"


def test_calibrate_spares_the_test_set_and_asks_about_an_unknown_diagnosis(cohort):
    shutil.copytree(cohort / "model", "model")
    shutil.copy(cohort / "splits.csv", ".")
    Path("m.csv").write_text(
        (cohort / "cohort.csv").read_text("utf-8").replace("002,east,NPC", '002,east,"NPC, WHO II"')
    )
    with pytest.raises(InputError, match=r"'NPC, WHO II'.*--positive-diagnosis"):
        wsi_npc.calibrate(cohort / "slides", "m.csv")
    assert wsi_npc.calibrate(cohort / "slides", "m.csv", positive_diagnoses=["NPC, WHO II"]).slides == 2
