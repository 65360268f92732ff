"""Whether a heatmap puts tumour where it is, on slides made from source slides that the model never saw."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import shapely
from common import absolute, arguments, enter, header, made_slide, row
from sklearn.metrics import roc_auc_score

import wsi_npc
from wsi_npc.synthetic.cohort import write_slide
from wsi_npc.synthetic.tissue import Scan, Specimen

TUMOUR = "01_TUMOR"


def heatmap_auroc(args, source):
    slide = made_slide(
        args.shared,
        f"source-{source}.mrxs",
        f"--mpp 0.2325 --objective 20 --tissue-mm2 15 --canvas 109240x220696 --glob *HE-{source}_*",
    )
    wsi_npc.classify(slide, "heatmaps", model=args.model, positive=TUMOUR, overwrite=True)
    truth = json.loads(slide.with_suffix(".truth.geojson").read_text())["features"]
    tumour = next(
        shapely.geometry.shape(f["geometry"]) for f in truth if f["properties"]["classification"]["name"] == TUMOUR
    )
    with Path("heatmaps", slide.stem, "patches.csv").open() as file:
        x, y, side, score = np.array(
            [[float(r[key]) for key in ("x", "y", "width", f"p_{TUMOUR}")] for r in csv.DictReader(file)]
        ).T
    return roc_auc_score(shapely.contains_xy(tumour, x + side / 2, y + side / 2), score)


def focus_slides(args, source):
    """50 mm² of stroma, lymphoid tissue and mucosa, without and with a round focus of 0.1 mm²."""
    rng, cells = np.random.default_rng(0), 95

    def mosaic(classes, count):
        pools = [
            [
                cv2.imread(p, cv2.IMREAD_COLOR_RGB)
                for p in sorted((args.shared / "data/kather2016" / c).glob(f"*HE-{source}_*"))
            ]
            for c in classes
        ]
        bands = (pools[len(pools) * line // count] for line in range(count))
        return np.vstack([np.hstack([pool[n] for n in rng.integers(len(pool), size=count)]) for pool in bands])

    pixels = mosaic(("02_STROMA", "04_LYMPHO", "06_MUCOSA"), cells)
    for name in ("without", "with"):
        if name == "with":
            inside = np.hypot(*np.mgrid[-375:375, -375:375]) < 357
            pixels[7000:7750, 5040:5790][inside] = mosaic([TUMOUR], 5)[inside]
        write_slide(Path(f"focus-{source}/{name}.svs"), Scan(Specimen(pixels)))
    wsi_npc.classify(f"focus-{source}", f"calls-{source}", model=args.model, positive=TUMOUR, overwrite=True)
    with Path(f"calls-{source}/slides.csv").open() as file:
        return "; ".join(
            f"{r['slide_id']}: {r['call']}, {r['score']}, {r['focus_count']} foci" for r in csv.DictReader(file)
        )


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("model", type=absolute, help="trained on Kather 2016 without the source slides")
    parser.add_argument("sources", nargs="+", help="such as 09")
    parsed = parser.parse_args()
    enter(parsed.work)
    header("Source slide", "Tumour AUROC", "Worklist without and with a small focus")
    for number in parsed.sources:
        row(number, f"{heatmap_auroc(parsed, number):.3f}", focus_slides(parsed, number))
