"""Learning from diagnoses, through `train` and `evaluate`, beside plain gated attention on the same features.

    python benchmarks/diagnoses.py pcam|sparse|ebhi|scale [--encoder NAME] [--seeds N ...]

pcam:   slides of 100 PatchCamelyon patches, half of them with 3 to 40 tumour patches; 40 to train on, 100 to test on.
sparse: the same with 4,000 patches, of which 8 to 39 are tumour. The slides of a subset repeat its patches many times.
ebhi:   cases by four folds; a case is positive if any of its images shows adenocarcinoma.
scale:  the time and memory of `wsi-npc train` on 1,000 slides of 4,000 stored features (15 GB on disk).

Training, validation and test slides share no patch. Features are computed once, and imported as HDF5 files.
"""

import csv
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import h5py
import numpy as np
import torch
from common import WSI_NPC, arguments, enter, header, row, timed
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import wsi_npc
from wsi_npc.api.importing import import_features
from wsi_npc.evaluation.metrics import auroc
from wsi_npc.inference.pooling import surest_mean
from wsi_npc.models.heads.stored_head import StoredHead
from wsi_npc.runtimes.embedder import Embedder, EncoderRequest
from wsi_npc.training.attention import train_attention
from wsi_npc.training.bags import Bags
from wsi_npc.training.recipe import load_recipe


class Bag(NamedTuple):
    subset: str
    rows: np.ndarray


def embedded(folder, encoder):
    """Every image's features, class and case."""
    files = sorted(folder.glob("*/*.jpg"))
    kept = Path(f"{folder.name}-{encoder.replace('/', '-')}.npy")
    if not kept.exists():
        pixels = np.stack([cv2.imread(file, cv2.IMREAD_COLOR_RGB) for file in files])
        np.save(kept, Embedder(EncoderRequest.named(encoder, pixels.shape[1], inner_stages=True)).features(pixels))
    cases = np.array([file.stem.partition("_")[0] for file in files])
    return np.load(kept), np.array([file.parent.name for file in files]), cases


def drawn_bags(tumour, rng, counts, size, fewest, most):
    pools = np.split(rng.permutation(len(tumour)), [len(tumour) * 55 // 100, len(tumour) * 7 // 10])
    for (subset, count), pool in zip(counts.items(), pools, strict=True):
        for number in range(count):
            wanted = rng.integers(fewest, most + 1) if number % 2 else 0
            parts = (pool[tumour[pool]], wanted), (pool[~tumour[pool]], size - wanted)
            rows = np.concatenate([rng.choice(some, many, replace=many > len(some)) for some, many in parts])
            yield Bag(subset, rng.permutation(rows))


def case_bags(cases, rng, fold):
    names = rng.permutation(np.unique(cases))
    for number, name in enumerate(names):
        subset = "test" if number % 4 == fold else "val" if number // 4 % 5 == 0 else "train"
        yield Bag(subset, np.flatnonzero(cases == name))


def write_store(bags, features, tumour, size, mpp):
    for old in ("patches.zarr", "model"):
        shutil.rmtree(old, ignore_errors=True)
    names = [f"slide{number:04}" for number in range(len(bags))]
    with Path("cohort.csv").open("w", newline="") as manifest, Path("splits.csv").open("w", newline="") as splits:
        diagnoses = ((n, n, "tumour" if tumour[b.rows].any() else "benign") for n, b in zip(names, bags, strict=True))
        csv.writer(manifest).writerows([("slide", "patient", "diagnosis"), *diagnoses])
        csv.writer(splits).writerows([("slide_id", "split"), *zip(names, (bag.subset for bag in bags), strict=True)])
    for start in range(0, len(bags), 200):
        Path("h5").mkdir(exist_ok=True)
        for name, bag in list(zip(names, bags, strict=True))[start : start + 200]:
            with h5py.File(f"h5/{name}.h5", "w") as file:
                file["features"] = features[bag.rows]
                file["coords"] = np.column_stack(np.divmod(np.arange(len(bag.rows)), int(len(bag.rows) ** 0.5))) * size
        import_features("h5", manifest="cohort.csv", encoder="benchmark", mpp=mpp, patch_size=size)
        shutil.rmtree("h5")


def shipped(recipe, seed, features):
    """The test slides' scores and calls, and every patch's score."""
    card = wsi_npc.train(recipe=recipe, seed=seed, overwrite=True)
    cases = sorted(wsi_npc.evaluate()["cases"], key=lambda case: case["slide_id"])
    logits = StoredHead.read(Path("model"), card).logits(features)
    return [case["score"] for case in cases], logits[:, 1] - logits[:, 0], [case["status"] for case in cases]


def plain_attention(bags, seed, features, tumour):
    """As published: the slide's score is the attention-weighted one, and the map is the attention."""
    training = [bag.rows for bag in bags if bag.subset == "train"]
    rows, owners = np.concatenate(training), np.repeat(np.arange(len(training)), list(map(len, training)))
    diagnoses = np.array([int(tumour[members].any()) for members in training])[owners]
    held = Bags(features[rows], owners, rows, np.ones(len(rows)), np.full(len(rows), -1), owners, diagnoses, owners)
    network, *_ = train_attention(lambda: held, 2, load_recipe("attention"), np.random.default_rng(seed))
    with torch.no_grad():
        scores = [float(network(features[bag.rows])[0].diff()) for bag in bags if bag.subset == "test"]
        return scores, network(features)[1].numpy(), None


def true_labels(bags, features, tumour):
    rows = np.unique(np.concatenate([bag.rows for bag in bags if bag.subset == "train"]))
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=300)).fit(features[rows], tumour[rows])
    patches = probe.decision_function(features)
    return [surest_mean(patches[bag.rows]) for bag in bags if bag.subset == "test"], patches, None


def compare(splits_by_seed, features, tumour, size, mpp):
    figures = {}
    for seed, splits in splits_by_seed.items():
        pooled = {}
        for bags in splits:
            write_store(bags, features, tumour, size, mpp)
            tested = [bag.rows for bag in bags if bag.subset == "test"]
            seen, truth = np.unique(np.concatenate(tested)), [tumour[rows].any() for rows in tested]
            heads = {
                "`diagnoses`": partial(shipped, "diagnoses", seed, features),
                "`attention`": partial(shipped, "attention", seed, features),
                "Plain gated attention": partial(plain_attention, bags, seed, features, tumour),
                "Every patch's true label": partial(true_labels, bags, features, tumour),
            }
            for name, head in heads.items():
                scores, patches, calls = head()
                pooled.setdefault(name, []).append((truth, scores, tumour[seen], patches[seen], calls or []))
        for name, folds in pooled.items():
            truth, scores, is_tumour, patches, calls = map(np.concatenate, zip(*folds, strict=True))
            rates = [np.nan] * 3
            if len(calls):
                right = np.where(truth, "positive", "benign") == calls
                rates = [np.mean(calls[~truth] == "positive"), np.mean(calls[truth] == "benign"), right.mean()]
            figures.setdefault(name, []).append([auroc(truth, scores), auroc(is_tumour, patches), *rates])
    header("Head", "Slide AUROC", "Map AUROC", "False alarms", "Missed", "Right and definite")
    for name, values in figures.items():
        columns = np.array(values).T
        areas = (f"{area.mean():.3f} ({area.min():.3f}–{area.max():.3f})" for area in columns[:2])
        row(name, *areas, *("–" if np.isnan(rate) else f"{rate:.0%}" for rate in columns[2:].mean(1)))


def scale(features, tumour):
    if not Path("patches.zarr/slide1099").exists():
        bags = drawn_bags(tumour, np.random.default_rng(0), {"train": 1000, "val": 50, "test": 50}, 4000, 40, 1600)
        write_store(list(bags), features, tumour, 96, 0.97)
    seconds, peak_mb, _ = timed(*WSI_NPC, "train", "--overwrite")
    header("Features", "Seconds", "Peak MB", "Test AUROC")
    row(features.shape[1], seconds, round(peak_mb), wsi_npc.evaluate()["slides"]["auroc"]["value"])


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("task", choices=["pcam", "sparse", "ebhi", "scale"])
    parser.add_argument("--encoder", default=load_recipe("diagnoses").model[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    enter(args.work / "diagnoses")
    vectors, classes, patients = embedded(
        args.shared / "data" / ("ebhi" if args.task == "ebhi" else "pcam"), args.encoder
    )
    enter(Path(args.task))
    malignant, generator = np.isin(classes, ["tumour", "adenocarcinoma"]), np.random.default_rng
    if args.task == "scale":
        sys.exit(scale(vectors, malignant))
    if args.task == "ebhi":
        folds = {seed: [list(case_bags(patients, generator(seed), fold)) for fold in range(4)] for seed in args.seeds}
        sys.exit(compare(folds, vectors, malignant, 224, 2))
    sizes = {"train": 40, "val": 20, "test": 100}, *((100, 3, 40) if args.task == "pcam" else (4000, 8, 39))
    draws = {seed: [list(drawn_bags(malignant, generator(seed), *sizes))] for seed in args.seeds}
    compare(draws, vectors, malignant, 96, 0.97)
