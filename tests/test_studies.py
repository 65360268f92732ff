from pathlib import Path

import pytest
from helpers import TINY, read_csv, read_json

import wsi_npc
from wsi_npc.studies.study_file import read_study
from wsi_npc.training.recipe import shipped_folder


@pytest.mark.parametrize(
    ("study", "models", "only"),
    [
        ("dsr-vgg-paper", 10, ["no-sampling", "swin-t-fine-tuned"]),
        ("cnn-comparison", 27, ["vgg16-neither", "densenet201+mobilenet-fusion"]),
    ],
)
def test_the_papers_studies_run_at_a_tiny_size(here, study, models, only):
    path = shipped_folder("pipelines") / f"{study}.yaml"
    assert len(read_study(path, {}).recipes(path.parent, {})) == models
    options = {"only": only, "seeds": [1, 2], "changes": TINY, "compute": wsi_npc.Compute(workers=2)}
    report = wsi_npc.run_study(study, **options)
    assert not report.failed and [(row["name"], row["seeds"]) for row in report.rows] == [(name, 2) for name in only]
    written = {file: file.stat().st_mtime_ns for file in Path("studies").rglob("m*.json")}
    assert len(written) == 8 and wsi_npc.run_study(study, **options).rows == report.rows
    assert written == {file: file.stat().st_mtime_ns for file in written}
    assert (
        read_csv(f"studies/{study}/summary.csv")[0]["accuracy_sd"]
        and Path(f"studies/{study}/accuracy-cost.png").exists()
    )


def test_the_leakage_study_pools_folds_and_marks_the_patch_split(here):
    report = wsi_npc.run_study("leakage", "out", changes=TINY, compute=wsi_npc.Compute(workers=2))
    assert not report.failed and [row["split"] for row in report.rows] == ["patient", "patch", "site"]
    runs = Path("out/patient/dsr-vgg-paper/seed-42")
    pooled = read_json(runs / "pooled/metrics.json")
    assert pooled["patches"] == len(wsi_npc.PatchSet(wsi_npc.Store("patches.zarr"))) and pooled["intervals"]["accuracy"]
    again = wsi_npc.evaluate(model=sorted(runs.glob("fold-*/model")), splits="out/patient/splits.csv", precision="fp32")
    assert again["accuracy"] == pytest.approx(pooled["accuracy"])
    for name in ("metrics.json", "predictions.csv", "report.html"):
        assert "plit by patch" in Path("out/patch/dsr-vgg-paper/seed-42/evaluation", name).read_text("utf-8")


def test_the_cohort_study_classifies_each_slide_with_a_model_that_never_saw_it(cohort):
    inputs = {"slides": cohort / "slides", "manifest": cohort / "cohort.csv", "annotations": cohort / "annotations"}
    report = wsi_npc.run_study("cohort", "out", changes=TINY, compute=wsi_npc.Compute(workers=2), **inputs)
    rows = read_csv("out/results/slides.csv")
    assert not report.failed and len(rows) == 6 and not any(row["seen_by_model"] for row in rows)
