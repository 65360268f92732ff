"""The call's three rates on ORCA's cores, by what a model is taught with.

    python benchmarks/supervision.py [MODEL ...] [--folds N ...] [--epochs N] [--seed N]

A third of the patients have outlines. Every core has a diagnosis, and so has its copy with the tumour cut out, which
is the benign slide. The folds, the validation slides and the test slides are the same for every model.
"""

from pathlib import Path

import numpy as np
import orca
from calls import FOLDS, rates, write_test_slides
from common import arguments, enter, header

import wsi_npc
from wsi_npc.cohort.splits import read_split
from wsi_npc.evaluation.metrics import auroc

MODELS = {
    "dsr-vgg-outlines": ("default", {"labels": "outlines"}),
    "dsr-vgg-both": ("default", {}),
    "dsr-vgg-diagnoses": ("diagnoses-offline", {}),
    "frozen-outlines": ("diagnoses", {"labels": "outlines"}),
    "frozen-both": ("diagnoses", {"labels": "both"}),
    "frozen-diagnoses": ("diagnoses", {}),
    "attention": ("attention", {}),
}
SCALE = wsi_npc.Scale(64, orca.MPP)


def prepare(cores, seed):
    orca.write_cohort(cores)
    outlined = sorted({core.patient for core in cores})[::3]
    for core in cores:
        if core.patient not in outlined:
            Path(f"outlines/{core.name}.geojson").unlink()
    wsi_npc.tile(["cores", "free"], scale=SCALE, manifest="cohort.csv", annotations="outlines")
    wsi_npc.split(folds=FOLDS, fractions=(2, 1, 0), seed=seed)


def test_store(fold, cores):
    slides, store = Path(f"test-{fold}"), Path(f"test-{fold}.zarr")
    if not store.exists():
        tested = read_split(Path("splits.csv")).select(fold).members("test")
        write_test_slides(slides, [core for core in cores if core.name in tested], np.random.default_rng(fold))
        names = [path.stem for path in slides.glob("*.tif")]
        orca.write_manifest("test.csv", [(n, n, "benign" if n.startswith("free") else "tumour") for n in names])
        wsi_npc.tile(slides, store, scale=SCALE, manifest="test.csv")
    return store


def cases_of(name, fold, cores, epochs):
    (recipe, changes), model = MODELS[name], f"{name}-{fold}"
    wsi_npc.train(out=model, fold=fold, recipe=recipe, changes=changes, epochs=epochs if "dsr" in name else None)
    return wsi_npc.evaluate(test_store(fold, cores), f"{model}-test", model=model, subset="all")["cases"]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("models", nargs="*", help=", ".join(MODELS))
    parser.add_argument("--folds", type=int, nargs="+", default=range(FOLDS))
    parser.add_argument("--epochs", type=int, help="for DSR-VGG")
    parser.add_argument("--seed", type=int, default=1, help="of the split")
    args = parser.parse_args()
    every_core = list(orca.read_cores(args.shared))
    enter(args.work / f"supervision-{args.seed}")
    if not Path("splits.csv").exists():
        prepare(every_core, args.seed)
    header("Model", "Tumour-free", "Tumours", "Tumour-free called tumour", "Tumour called benign", "Right and definite")
    for model_name in args.models or MODELS:
        folds = [cases_of(model_name, fold, every_core, args.epochs) for fold in args.folds]
        areas = [auroc(*(np.array([case[key] for case in cases]) for key in ("diseased", "score"))) for cases in folds]
        calls = [
            ("tumour" if case["diseased"] else "free", case["status"].replace("positive", "tumour"))
            for cases in folds
            for case in cases
        ]
        rates(f"{model_name} (AUROC {np.mean(areas):.3f})", calls)
