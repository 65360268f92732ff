import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, read_csv
from networks import build
from sklearn.linear_model import Ridge

import wsi_npc
from wsi_npc import InputError
from wsi_npc.models.architecture import HeadSpec
from wsi_npc.models.heads.patch_head import PatchHead
from wsi_npc.training import features, loop
from wsi_npc.training.augmentation import augment
from wsi_npc.training.loop import Trainer
from wsi_npc.training.optimisers import Muon
from wsi_npc.training.recipe import Augmentation, load_recipe, shipped_folder
from wsi_npc.training.refitting import refit_head
from wsi_npc.training.run import train_model
from wsi_npc.training.sampling import Pool

PAPER_COUNTS = [3805, 439, 5664, 34_093]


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
    model = build("dsr-vgg", size=128)
    recipe = load_recipe("default", {"epochs": 2, "small_crop_share": 0.5, "settled_blocks": 2, "input_size": 128})
    trainer, states = Trainer(model, recipe, patches, patches, 0, "cpu"), []
    for epoch in range(2):
        trainer._epoch(epoch, lambda steps: None)
        states.append(copy.deepcopy(model.encoder[0].network.blocks.state_dict()))
    before, after = states
    assert {name[0] for name, value in before.items() if not torch.equal(value, after[name])} == set("2345")


@pytest.mark.parametrize("hidden", [0, 32])
def test_the_refitted_head_is_a_class_balanced_ridge_regression(hidden):
    rng = np.random.default_rng(0)
    labels = np.repeat(range(3), (200, 40, 10))
    features = (rng.normal(size=(3, 512))[labels] + rng.normal(size=(250, 512))).astype(np.float32)
    head = PatchHead(HeadSpec(hidden=hidden, dropout=0.2), 512, 3)
    refit_head(head, features, labels)
    inputs = head.last_inputs(torch.from_numpy(features)).numpy(force=True).astype(float)
    shares = 1 / (3 * np.bincount(labels)[labels])
    penalty = 0.2 * np.cov(inputs.T, aweights=shares, bias=True).diagonal().mean()
    ridge = Ridge(penalty).fit(inputs, np.eye(3)[labels] - 1 / 3, shares)
    logits = head(torch.from_numpy(features)).numpy(force=True)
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
    "changes",
    [
        {"epochs": 1, "initialisation": "random", "learning_rate": 1e-4},
        TINY | {"frozen": True, "grow_smallest_to": 0.5, "augment_only_grown": True},
    ],
)
def test_training_in_bf16_has_the_loss_of_fp32(here, monkeypatch, changes):
    patches = wsi_npc.PatchSet(wsi_npc.Store("patches.zarr"), {"s0": None})
    # Two tiny batches, since bf16 may be emulated.
    monkeypatch.setattr(Pool, "epoch", lambda pool, *rest: [np.array([0, 1, 40, 80, -2, -1])] * 2)
    losses = []
    for reduced in (False, True):
        monkeypatch.setattr(loop, "has_bf16", lambda device, reduced=reduced: reduced)
        trained = train_model(load_recipe("default", changes), patches, patches, 0, "cpu", Path(str(reduced)))
        losses.append(trained.curve[-1]["loss"])
    assert losses[0] != losses[1] and losses[1] == pytest.approx(losses[0], rel=0.05)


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
