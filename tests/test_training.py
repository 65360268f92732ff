import copy
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import read_csv, read_json
from sklearn.linear_model import Ridge

import wsi_npc
from wsi_npc import InputError, LeakError
from wsi_npc.models.backbones import build_backbone
from wsi_npc.models.classifier import Classifier
from wsi_npc.studies.study_file import read_study
from wsi_npc.training import features, loop
from wsi_npc.training.augmentation import augment
from wsi_npc.training.loop import Trainer
from wsi_npc.training.optimisers import Muon
from wsi_npc.training.recipe import Augmentation, load_recipe, shipped_folder
from wsi_npc.training.refitting import refit_head
from wsi_npc.training.renormalising import renormalise
from wsi_npc.training.sampling import Pool

PAPER_COUNTS = [3805, 439, 5664, 34_093]
TINY = {"model": "test_resnet", "pretrained": False, "input_size": 32, "epochs": 2}


@pytest.fixture
def here(cohort):
    Path("patches.zarr").symlink_to(cohort / "patches.zarr")
    shutil.copy(cohort / "splits.csv", ".")


def test_recipes_reject_what_they_do_not_know():
    assert all(load_recipe(path.stem).epochs for path in shipped_folder("configs").iterdir())
    Path("mine.yaml").write_text("extends: default\nlearning_rate: 1e-3\naugment: {stain: 0.1}")
    mine = load_recipe("mine.yaml", {"augment.blur": 0})
    assert (mine.learning_rate, mine.augment.stain, mine.augment.blur, mine.augment.flips) == (1e-3, 0.1, 0, "all")
    assert load_recipe("default", {"optimiser": "Muon", "augment.flips": "ALL"}) == load_recipe("default")
    for changes, cause in [
        ({"epoch": 3}, "epoch: unknown key"),
        ({"augment.hue": 1}, "augment.hue"),
        ({"epochs": 0}, "epochs"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_recipe("default", changes)
    Path("loop.yaml").write_text("extends: loop.yaml")
    with pytest.raises(InputError, match="extends itself"):
        load_recipe("loop.yaml")


def test_rebalancing_gives_the_published_counts():
    labels, rng = np.repeat(range(4), PAPER_COUNTS), np.random.default_rng(0)
    pool = Pool.build(labels, labels * 0, load_recipe("frozen-both"), rng)
    assert np.bincount(pool.labels).tolist() == [3805, 3000, 5664, 5000] and pool.grown.sum() == 3000 - 439
    assert pool.class_weights()[1] == pytest.approx(17_469 / 4 / 3000)
    paper = load_recipe("dsr-vgg-paper")
    drawn = np.concatenate(Pool.build(labels, labels * 0, paper, rng).epoch(paper, rng))
    assert np.bincount(labels[drawn]) == pytest.approx([11_000] * 4, rel=0.03)


def test_flips_move_pixels_exactly():
    torch.manual_seed(0)
    image = torch.rand(1, 3, 16, 16)
    symmetries = torch.cat([flipped.rot90(k, (2, 3)) for flipped in (image, image.flip(3)) for k in range(4)])
    distances = torch.cdist(
        augment(image.repeat(100, 1, 1, 1), Augmentation(flips="all"), 16).flatten(1), symmetries.flatten(1)
    )
    assert distances.min(1).values.max() < 0.05 and len(distances.argmin(1).unique()) == 8


def test_muon_steps_equally_in_every_direction():
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.zeros(64, 16, 1, 1))
    weight.grad = gradient = torch.randn(weight.shape) * torch.logspace(0, 1, 16).view(16, 1, 1)
    Muon([weight], 1, 0).step()
    strengths = torch.linalg.svdvals(weight.detach().flatten(1))
    assert strengths.max() < 2 * strengths.min() and (weight * gradient).sum() < 0
    assert weight.detach().std() == pytest.approx(0.2, rel=0.25)


def test_settled_blocks_stop_changing_once_the_crops_end(cohort):
    patches = wsi_npc.PatchSet(wsi_npc.Store(cohort / "patches.zarr"), {"s1": np.arange(32)})
    model = Classifier([build_backbone("dsr-vgg", 128)], 4)
    recipe = load_recipe("default", {"epochs": 2, "small_crop_share": 0.5, "settled_blocks": 2, "input_size": 128})
    trainer, states = Trainer(model, recipe, patches, patches, 0, "cpu", Path()), []
    for epoch in range(2):
        trainer._epoch(epoch, lambda steps: None)
        states.append(copy.deepcopy(model.backbones[0].network.blocks.state_dict()))
    renormalise(model, patches, 128, "cpu")
    states.append(model.backbones[0].network.blocks.state_dict())
    for before, after in pairwise(states):
        assert {name[0] for name, value in before.items() if not torch.equal(value, after[name])} == set("2345")


@pytest.mark.parametrize("hidden", [0, 32])
def test_the_refitted_head_is_a_class_balanced_ridge_regression(hidden):
    rng = np.random.default_rng(0)
    labels = np.repeat(range(3), (200, 40, 10))
    features = (rng.normal(size=(3, 512))[labels] + rng.normal(size=(250, 512))).astype(np.float32)
    model = Classifier([build_backbone("dsr-vgg", 64)], 3, hidden)
    refit_head(model, features, labels)
    inputs = model.head[:-1](torch.from_numpy(features)).numpy(force=True).astype(float)
    shares = 1 / (3 * np.bincount(labels)[labels])
    penalty = 0.2 * np.cov(inputs.T, aweights=shares, bias=True).diagonal().mean()
    ridge = Ridge(penalty).fit(inputs, np.eye(3)[labels] - 1 / 3, shares)
    logits = model.head(torch.from_numpy(features)).numpy(force=True)
    assert logits == pytest.approx(4 * ridge.predict(inputs), abs=1e-3)


def test_an_interrupted_run_resumes_to_the_same_weights(here, monkeypatch):
    wsi_npc.train(out="whole", epochs=2, seed=3)
    epoch, started = Trainer._epoch, []

    def interrupted(self, number, advance):
        started.append(number)
        if len(started) == 2:
            raise KeyboardInterrupt
        return epoch(self, number, advance)

    monkeypatch.setattr(Trainer, "_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        wsi_npc.train(epochs=2, seed=3)
    assert not Path("model").exists()
    wsi_npc.train(epochs=2, seed=3)
    wsi_npc.train(epochs=2, seed=3)
    assert started == [0, 1, 1] and len(read_csv("model/curves.csv")) == 2
    with pytest.raises(InputError, match="--overwrite"):
        wsi_npc.train(epochs=2, seed=4)
    assert Path("model/weights.safetensors").read_bytes() == Path("whole/weights.safetensors").read_bytes()


@pytest.mark.parametrize(
    "changes", [{"epochs": 1}, TINY | {"frozen": True, "grow_smallest_to": 0.5, "augment_only_grown": True}]
)
def test_training_in_bf16(here, monkeypatch, changes):
    Path("one.csv").write_text("slide_id,split\ns1,train\n")
    monkeypatch.setattr(loop, "has_bf16", lambda device: True)
    # Two tiny batches, since bf16 may be emulated.
    monkeypatch.setattr(Pool, "epoch", lambda pool, *rest: [np.array([0, 1, -2, -1])] * 2)
    wsi_npc.train(splits="one.csv", changes=changes)
    assert 0 < float(read_csv("model/curves.csv")[-1]["loss"]) < 5


def test_fused_frozen_backbones_are_cached_calibrated_and_classify(here, cohort, monkeypatch):
    changes = TINY | {"model": "test_resnet+test_efficientnet", "fit_temperature": True, "grow_smallest_to": 0.3}
    card = wsi_npc.train(recipe="fusion", changes=changes)
    assert card.calibration.temperature != 1 and len(card.calibration.thresholds) == 4
    monkeypatch.setattr(features, "stream_outputs", lambda *arguments: pytest.fail("features were computed again"))
    wsi_npc.train(out="again", recipe="frozen-weighted", changes=changes)
    wsi_npc.classify(cohort / "unseen/s7.svs")
    rows = read_csv("results/s7/patches.csv")
    votes = np.array([[float(row[f"p_{name}"]) for name in card.classes] for row in rows]) / card.calibration.thresholds
    assert [row["label"] for row in rows] == [card.classes[label] for label in votes.argmax(1)]


def test_leaks_are_refused(here, cohort):
    model = cohort / "model"
    Path("edited.csv").write_text("slide_id,patient_id,split\ns0,P,train\ns1,Q,train\ns2,p,test\n")
    with pytest.raises(LeakError):
        wsi_npc.train(splits="edited.csv")
    for tested in ("s0", "s2"):
        Path("other.csv").write_text(f"slide_id,split\ns4,train\n{tested},test\n")
        with pytest.raises(LeakError, match=tested):
            wsi_npc.evaluate(model=model, splits="other.csv")
    with pytest.raises(LeakError):
        wsi_npc.evaluate(model=model, subset="all")
    wsi_npc.split(out="patches.csv", by="patch")
    with pytest.raises(LeakError):
        wsi_npc.evaluate(model=model, splits="patches.csv")
    assert "validation" in wsi_npc.evaluate(model=model, subset="val")["notices"][0]


def test_the_same_patient_id_is_another_person_only_at_another_site(cohort):
    model, seen = cohort / "model", []
    shutil.copy(cohort / "slides/s1.svs", "renamed.svs")
    for number, row in enumerate(["s7,000,east", "s7,000,north", "s7,000,"]):
        Path("m.csv").write_text(f"slide,patient,site\n{row}")
        wsi_npc.classify(cohort / "unseen/s7.svs", f"r{number}", model=model, manifest="m.csv")
        seen.append(read_json(f"r{number}/s7/summary.json")["seen_by_model"])
    wsi_npc.classify("renamed.svs", model=model)
    assert [*seen, read_json("results/renamed/summary.json")["seen_by_model"]] == [
        "training",
        None,
        "training",
        "training",
    ]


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
        assert "plit by patch" in Path("out/patch/dsr-vgg-paper/seed-42/evaluation", name).read_text()


def test_the_cohort_study_classifies_each_slide_with_a_model_that_never_saw_it(cohort):
    inputs = {"slides": cohort / "slides", "manifest": cohort / "cohort.csv", "annotations": cohort / "annotations"}
    report = wsi_npc.run_study("cohort", "out", changes=TINY, compute=wsi_npc.Compute(workers=2), **inputs)
    rows = read_csv("out/results/slides.csv")
    assert not report.failed and len(rows) == 6 and not any(row["seen_by_model"] for row in rows)
