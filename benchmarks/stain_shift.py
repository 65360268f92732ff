"""How many out-of-fold labels change under colour shifts that training does not use: stain_shift.py STORE STUDY_OUT."""

import sys
from pathlib import Path

import cv2
import numpy as np
from common import header, row

from wsi_npc import PatchSet, Store
from wsi_npc.cohort.splits import read_split
from wsi_npc.runtimes.predictor import Predictor


def turn_hue(patch, degrees):
    hsv = cv2.cvtColor(patch, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(round(degrees * 256 / 360) % 256)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


SHIFTS = {
    "None": lambda patch: patch,
    "Hue −15°": lambda patch: turn_hue(patch, -15),
    "Gamma 0.8 / 1 / 0.7": lambda patch: (255 * (patch / 255) ** (0.8, 1, 0.7)).astype(np.uint8),
    "Brown for purple": lambda patch: np.ascontiguousarray(patch[..., [2, 0, 1]]),
}

if __name__ == "__main__":
    store, root = Store(sys.argv[1]), Path(sys.argv[2], "slide")
    split = read_split(root / "splits.csv")
    header("Model", "Shift", "Labels changed, %", "Marked unfamiliar, %")
    for name in sys.argv[3:] or ("dsr-vgg-paper", "default"):
        outcomes = {shift: [] for shift in SHIFTS}
        for fold in split.folds:
            score = Predictor(root / name / f"seed-42/fold-{fold}/model", "fp32").scorer()
            tested = PatchSet(store, split.select(fold).members("test"))
            patches = tested.read(range(0, len(tested), 3))
            for shift, apply in SHIFTS.items():
                scored = score(np.stack([apply(patch) for patch in patches]))
                outcomes[shift] += zip(scored.probabilities.argmax(1), scored.strangeness > 1, strict=True)
        for shift, found in outcomes.items():
            labels, unfamiliar = np.array(found).T
            row(name, shift, 100 * np.mean(labels != np.array(outcomes["None"])[:, 0]), 100 * unfamiliar.mean())
