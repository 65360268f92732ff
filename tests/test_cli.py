import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import read_csv, run

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_demo_runs_every_step_and_says_that_it_is_synthetic():
    done = run("demo", "here")
    assert done.returncode == 0 and "$ wsi-npc split" in done.stdout and "synthetic" in done.stdout
    assert [row["call"] for row in read_csv("here/results/slides.csv")] == ["NPC", "benign"]
    assert [row["call"] for row in read_csv("here/results-from-diagnoses/slides.csv")] == ["NPC", "benign"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("tile nowhere", 2, "does not exist"),
        ("tile text.svs", 1, "not a slide"),
        ("info text.svs --json", 1, "not a slide"),
        ("tile text.svs --mpp 0.5 --objective 20", 2, "not both"),
        ("tile text.svs --overlap 112", 2, "share"),
        ("tile text.svs --slide-mpp nan", 2, "--slide-mpp"),
        ("tile text.svs --out text.svs", 2, "not a patch store"),
        ("tile text.svs --manifest none.csv", 2, "none.csv"),
        ("classify --slide text.svs", 2, "wsi-npc train"),
        ("classify", 2, "--slide"),
        ("split", 2, "wsi-npc tile"),
        ("train --set epochs", 2, "KEY=VALUE"),
        ("train --recipe none", 2, "dsr-vgg-paper"),
        ("run none", 2, "leakage"),
        ("view", 2, "wsi-npc classify"),
        ("demo .", 2, "empty or new folder"),
    ],
)
def test_bad_input_gets_a_message_and_a_status(arguments, status, cause):
    Path("text.svs").write_text("hello")
    done = run(*arguments.split())
    assert done.returncode == status and cause in done.stderr


def test_info_and_profile_print_json(cohort):
    entries = json.loads(run("info", cohort / "patches.zarr", cohort / "model", cohort / "unseen", "--json").stdout)
    assert [entry["kind"] for entry in entries] == ["store", "model", "slide", "slide"] and entries[0]["patients"] == 6
    (row,) = json.loads(run("profile", "dsr-vgg", "--classes", "4", "--accuracy", "0.9", "--json").stdout)
    assert (row["name"], row["parameters"], round(row["gmac"], 3)) == ("dsr-vgg", 528_424, 0.274) and row[
        "latency_ms"
    ] > 0
    assert row["efficiency_index"] == pytest.approx(90 / 0.528424 / 0.274, rel=0.01)


def test_split_needs_patients_or_takes_a_manifest_alone(cohort):
    assert "train" in run("split", "--manifest", cohort / "cohort.csv", "--fractions", "0.75", "0", "0.25").stdout
    assert sorted(row["split"] for row in read_csv("splits.csv")) == ["test"] * 2 + ["train"] * 6
    run("tile", cohort / "unseen")
    done = run("split", "--out", "other.csv")
    assert done.returncode == 2 and "--manifest" in done.stderr and "--by slide" in done.stderr


def test_cpu_commands_load_neither_torch_nor_telemetry(cohort):
    slide, environment = cohort / "unseen/s7.svs", os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    commands = ["--help"], ["tile", slide], ["split", cohort / "patches.zarr"]
    for command in (*commands, ["classify", slide, "--model", cohort / "model", "--device", "cpu"]):
        done = run(*command, env=environment)
        modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and "typer" in modules and not modules & {"torch", "openvino_telemetry"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("python_api", "classified: ['s"),
        ("torch_dataset", "(8, 64, 64, 3)"),
        ("dask_array", "64, 64, 3) with"),
        ("own_model", "6084 parameters"),
        ("notebook", "call: NPC"),
    ],
)
def test_examples(cohort, name, expected):
    for entry in ("slides", "unseen", "annotations", "cohort.csv", "patches.zarr", "splits.csv", "model"):
        (shutil.copytree if (cohort / entry).is_dir() else shutil.copy)(cohort / entry, entry)
    done = subprocess.run([sys.executable, EXAMPLES / f"{name}.py"], capture_output=True, text=True, timeout=300)
    assert expected in done.stdout, done.stdout + done.stderr
