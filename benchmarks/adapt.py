"""What `wsi-npc adapt` gains on Kather slides that a model has not seen, and how long the whole process takes.

    python benchmarks/adapt.py [--slides NN ...] [--epochs N] [--model FOLDER] [--labels N]

For each slide a model is trained on the five others, unless --model names one. It is adapted with labels drawn at
random from that slide, and tested on the slide's other patches, for three draws.
"""

import shutil
from pathlib import Path

import numpy as np
from common import WSI_NPC, absolute, arguments, enter, header, row, timed

import wsi_npc
from wsi_npc.runtimes.predictor import Predictor
from wsi_npc.store.patch_folder import load_rgb

MPP, LEFT_OUT = 0.495, "08_EMPTY"


def model_without(slide, data, epochs):
    store = wsi_npc.import_patches(data, mpp=MPP, slide_id=r"HE-(\d\d)", ignore_classes=[LEFT_OUT])
    rows = (f"{name},{'test' if name == slide else 'train'}\n" for name in store.slide_ids())
    Path(f"splits-{slide}.csv").write_text("slide_id,split\n" + "".join(rows))
    wsi_npc.train(out=f"model-{slide}", splits=f"splits-{slide}.csv", epochs=epochs)
    return Path(f"model-{slide}")


def accuracies(model, files):
    """Plain and balanced."""
    predictor, pixels = Predictor(model), np.stack([load_rgb(file) for file in files])
    labels = predictor.scorer(len(pixels), pixels.__getitem__)(pixels).probabilities.argmax(1)
    truth = np.array([file.parent.name for file in files])
    right = np.array(predictor.card.classes)[labels] == truth
    return right.mean(), np.mean([right[truth == name].mean() for name in np.unique(truth)])


def one_draw(model, files, count, seed):
    shuffled = list(np.random.default_rng(seed).permutation(files))
    for folder in ("new", "new.zarr"):
        shutil.rmtree(folder, ignore_errors=True)
    for file in shuffled[:count]:
        Path("new", file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, Path("new", file.parent.name))
    wsi_npc.import_patches("new", "new.zarr", mpp=MPP)
    seconds = timed(*WSI_NPC, "adapt", "new.zarr", "--model", model, "--out", "adapted", "--overwrite").seconds
    return *accuracies(model, shuffled[count:]), *accuracies("adapted", shuffled[count:]), seconds


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--slides", nargs="+", default=["03", "06", "07"])
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--model", type=absolute, help="one that has not seen the slides")
    parser.add_argument("--labels", type=int, default=100)
    args = parser.parse_args()
    kather = args.shared / "data/kather2016"
    enter(args.work / "adapt")
    header("Slide", "Accuracy before", "after", "Balanced before", "after", "Seconds")
    for held_out in args.slides:
        parent = args.model or model_without(held_out, kather, args.epochs)
        own = sorted(file for file in kather.glob(f"*/*HE-{held_out}*") if file.parent.name != LEFT_OUT)
        plain, balanced, new_plain, new_balanced, took = np.mean(
            [one_draw(parent, own, args.labels, s) for s in range(3)], 0
        )
        row(held_out, *(f"{share:.1%}" for share in (plain, new_plain, balanced, new_balanced)), took)
