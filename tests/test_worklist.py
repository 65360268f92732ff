"""The worklist follows the manifest, and its figures are those of one method."""

import shutil
from pathlib import Path

import pytest
from helpers import read_csv, read_json

import wsi_npc
from wsi_npc import Scoring


@pytest.fixture
def classify(cohort):
    """Has the slides `ill` and `well`, and takes the manifest's rows."""
    shutil.copy(cohort / "slides/s4.svs", "ill.svs")
    shutil.copy(cohort / "unseen/s7.svs", "well.svs")

    def run(names, rows=None, **options):
        if rows:
            Path("m.csv").write_text("\n".join(["slide,patient,diagnosis", *rows]))
        slides, alone = [f"{name}.svs" for name in names.split()], wsi_npc.Compute(workers=1)
        return wsi_npc.classify(slides, model=cohort / "model", manifest=rows and "m.csv", compute=alone, **options)

    return run


def calls(table):
    return {row[f"{table}_id"]: row["call"] for row in read_csv(f"results/{table}s.csv")}


def test_a_run_without_a_positive_diagnosis_is_scored(classify):
    rows = ["ill,A,benign", "well,B,benign"]
    classify("ill", rows)
    classify("well", rows)
    figures = read_json("results/cohort.json")["slides"]
    assert (figures["specificity"]["value"], figures["wrong"]) == (0.5, 1)


def test_an_unknown_diagnosis_scores_nothing_until_it_is_settled_once(classify):
    shutil.copy("well.svs", "later.svs")
    shutil.copy("ill.svs", "plain.svs")
    rows = ['ill,A,"NPC, non-keratinising"', "plain,D,NPC", "well,B,benign", "later,C,pending"]
    classify("ill well later plain", rows)
    cohort = read_json("results/cohort.json")
    assert cohort["slides"] is None and "non-keratinising" in cohort["groups"][0]["not_scored"]
    assert len(classify("well", rows, positive_diagnoses=["npc, non-keratinising"]).skipped) == 1
    classify("well")
    cohort = read_json("results/cohort.json")
    assert (cohort["slides"]["count"], cohort["slides"]["right"]) == (3, 3)
    meanings = {row["diagnosis"]: row["meaning"] for row in cohort["groups"][0]["diagnoses"]}
    assert (meanings["NPC"], meanings["pending"]) == ("positive", "left out")
    classify("well", scoring=Scoring(ignored_diagnoses=["NPC, non-keratinising"]))
    assert read_json("results/cohort.json")["slides"]["count"] == 2


def test_a_patient_waits_for_every_slide_and_keeps_one_redone_without_the_manifest(classify):
    classify("well", ["well,A,benign", "ill,A,NPC", "other,B,NPC"])
    assert calls("slide") == {"ill": "waiting", "well": "benign"} and calls("patient") == {"A": "waiting"}
    cohort = read_json("results/cohort.json")
    assert cohort["patients"] is None and cohort["not_in_results"] == 1
    classify("ill")
    assert calls("patient") == {"A": "NPC"} and read_json("results/ill/summary.json")["patient_id"] == "A"


def test_calls_for_other_classes_are_never_pooled(classify):
    rows = ["ill,A,NPC", "well,A,benign"]
    classify("well", rows)
    classify("ill", rows, positive="LHP")
    cohort, slides = read_json("results/cohort.json"), read_csv("results/slides.csv")
    assert cohort["slides"] is None and [group["count"] for group in cohort["groups"]] == [1, 1]
    assert {row["slide_id"]: row["positive"] for row in slides} == {"ill": "LHP", "well": "NPC"}
    assert len({row["made_by"] for row in slides}) == 2 and not any(group["patients"] for group in cohort["groups"])


def test_a_failed_redo_withdraws_the_old_report_and_keeps_it(classify):
    classify("ill")
    old = Path("results/ill/report.html").read_text("utf-8")
    Path("ill.svs").write_text("no")
    for _ in range(2):
        assert classify("ill", overwrite=True).exit_status == 1
    assert calls("slide") == {"ill": "failed"} and not Path("results/ill/summary.json").exists()
    assert "call failed" in Path("results/ill/report.html").read_text("utf-8")
    assert Path("results/ill/.earlier/report.html").read_text("utf-8") == old
    shutil.copy("well.svs", "ill.svs")
    assert classify("ill").done == ["ill"] and calls("slide") == {"ill": "benign"}


def test_an_unlisted_scan_does_not_stop_the_run(classify):
    assert classify("ill well", ["well,A,benign"]).exit_status == 0
    assert calls("slide") == {"ill": "NPC", "well": "benign"}
    report = wsi_npc.tile(["ill.svs", "well.svs"], manifest="m.csv")
    assert report.done == ["well"] and "no patient for ill" in report.failed["ill"]


def test_an_emptied_file_shows_its_slide_as_failed(classify):
    Path("broken.svs").write_text("no")
    rows = ["ill,A,NPC", "well,A,benign", "broken,B,NPC"]
    classify("ill well broken", rows)
    for path in (
        Path("results/ill/summary.json"),
        *Path("results/.work").glob("*.failure"),
        Path("results/slides.csv"),
    ):
        path.write_bytes(b"")
    classify("well")
    assert calls("slide") == {"ill": "failed", "broken": "failed", "well": "benign"}
    assert calls("patient") == {"A": "failed", "B": "failed"}
    assert classify("ill").done == ["ill"] and calls("patient")["A"] == "NPC"
