"""How far stored patches lie from OpenSlide's level-0 pixels at their coordinates, by image registration."""

import shutil

import cv2
import numpy as np
import openslide
from common import HEADLINE, arguments, enter, header, made_slide, row

import wsi_npc

if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    enter(args.work)
    header(
        "Slide", "Reader", "Patches", "Median shift, px", "Largest shift along an axis, px", "Mean difference, of 255"
    )
    paths = [made_slide(args.shared, *item) for item in HEADLINE.items()]
    for path in [*paths, args.shared / "data/slides/CMU-1-Small-Region.svs"]:
        wsi_npc.tile(path, "fidelity.zarr")
        stored, reference = wsi_npc.Store("fidelity.zarr").slides[path.stem], openslide.OpenSlide(path)
        full, shifts, differences = np.flatnonzero(stored.array("tissue") > 0.95), [], []
        for number in np.random.default_rng(0).permutation(full)[:100]:
            region = reference.read_region(
                stored.array("coords")[number].tolist(), 0, [stored.attributes["extent"]] * 2
            )
            pair = (
                stored.patch(number),
                cv2.resize(np.asarray(region)[..., :3], (224, 224), interpolation=cv2.INTER_AREA),
            )
            greens = (cv2.GaussianBlur(patch[..., 1].astype(np.float32), (0, 0), 1.5) for patch in pair)
            shift = cv2.findTransformECC(*greens, np.eye(2, 3, dtype=np.float32), cv2.MOTION_TRANSLATION)[1][:, 2]
            shifts.append(float(abs(shift).max()))
            differences.append(cv2.absdiff(*pair).mean())
        row(path.stem, stored.attributes["reader"], len(stored), np.median(shifts), max(shifts), np.mean(differences))
        shutil.rmtree("fidelity.zarr")
