"""The call's three rates on ORCA's cores, by patient folds, through the default commands.

    python benchmarks/calls.py [--seed N] [--epochs N] [--outlines-only]

Each fold's test patients give tumour slides (a core, alone or beside tumour-free ones) and tumour-free slides of 1 to
10 mm², which are cores with the tumour cut out. A large slide joins several of the fold's test patients.
"""

import csv
import json
from pathlib import Path

import numpy as np
import orca
from common import arguments, enter, header, row

import wsi_npc

AREAS_MM2 = (1, 2, 5, 10)
SLIDES_PER_AREA = 6
FOLDS = 4


def gathered(free, area, rng):
    """Tumour-free cores up to that area, a patient's own first."""
    patients = list(rng.permutation(sorted({core.patient for core in free})))
    chosen = []
    for core in sorted(free, key=lambda core: patients.index(core.patient)):
        if sum(part.tissue_mm2 for part in chosen) < area:
            chosen.append(core)
    return chosen


def write_test_slides(folder, cores, rng):
    free = orca.tumour_free(cores)
    for area in AREAS_MM2:
        for number in range(SLIDES_PER_AREA):
            orca.write_slide(folder / f"free-{area}-{number}.tif", gathered(free, area, rng))
    for number, core in enumerate(cores):
        area = AREAS_MM2[number % len(AREAS_MM2)]
        orca.write_slide(folder / f"tumour-{area}-{core.name}.tif", [core, *gathered(free, area - 1, rng)])


def calls_of(fold, cores, args):
    """Each test slide's kind, area, call, and whether it has any focus."""
    model, slides = Path(f"model-{fold}"), Path(f"test-{fold}")
    wsi_npc.train(out=model, fold=fold, epochs=args.epochs)
    with Path("splits.csv").open() as file:
        tested = {r["slide_id"] for r in csv.DictReader(file) if r["split"] == "test" and r["fold"] == str(fold)}
    if not slides.exists():
        write_test_slides(slides, [core for core in cores if core.name in tested], np.random.default_rng(fold))
    wsi_npc.classify(slides, f"results-{fold}", model=model, overwrite=True)
    for path in Path(f"results-{fold}").glob("*/summary.json"):
        summary = json.loads(path.read_bytes())
        kind, area, _ = summary["slide_id"].split("-", 2)
        yield kind, int(area), summary["call"], bool(summary["foci"])


def rates(label, calls):
    free, tumours = ([call for kind, call in calls if kind == wanted] for wanted in ("free", "tumour"))
    right = np.mean([free.count("benign") / len(free), tumours.count("tumour") / len(tumours)])
    shares = free.count("tumour") / len(free), tumours.count("benign") / len(tumours), right
    row(label, len(free), len(tumours), *(f"{share:.0%}" for share in shares))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the split")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--outlines-only", action="store_true", help="put no tumour-free slide in the store")
    args = parser.parse_args()
    every_core = list(orca.read_cores(args.shared))
    enter(args.work / f"calls-{args.seed}{'-outlines' if args.outlines_only else ''}")
    if not Path("cohort.csv").exists():
        orca.write_cohort(every_core)
    folders = ["cores"] if args.outlines_only else ["cores", "free"]
    wsi_npc.tile(folders, scale=wsi_npc.Scale(64, orca.MPP), manifest="cohort.csv", annotations="outlines")
    wsi_npc.split(folds=FOLDS, fractions=(2, 1, 0), seed=args.seed)
    found = [slide for fold in range(FOLDS) for slide in calls_of(fold, every_core, args)]
    header("Rule", "Tumour-free", "Tumours", "Tumour-free called tumour", "Tumour called benign", "Right and definite")
    rates("Any focus", [(kind, "tumour" if focus else "benign") for kind, _, _, focus in found])
    rates("Fitted limits", [(kind, call) for kind, _, call, _ in found])
    for size in AREAS_MM2:
        rates(f"The same, {size} mm²", [(kind, call) for kind, area, call, _ in found if area == size])
