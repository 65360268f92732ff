"""Class balance against scikit-learn's StratifiedGroupKFold, and the CPU time of splitting 10,000 slides.

Run with `python benchmarks/splits.py`.
"""

import logging
import time
import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from wsi_npc.cohort.manifest import SlideRecord
from wsi_npc.cohort.splits import CohortSlide, make_split

CLASSES = ("a", "b", "c", "d")
CLASS_SIZES = (780, 300, 60, 10)  # 78:1
COHORTS = 100


def skewed_counts(patients, rng):
    """Patches per patient and class. A patient lacks a class 3 times in 10, and the rarest is in three patients."""
    counts = np.ceil(rng.lognormal(0, 1, (patients, len(CLASSES))) * CLASS_SIZES / 4).astype(np.int64)
    counts[:, 1:3] *= rng.random((patients, 2)) > 0.3
    counts[rng.permutation(patients)[3:], 3] = 0
    return counts


def as_slides(counts):
    return [
        CohortSlide(SlideRecord(f"s{index}", f"p{index}"), np.repeat(np.arange(len(row)), row))
        for index, row in enumerate(counts)
    ]


def our_folds(counts, folds, seed):
    split = make_split(as_slides(counts), CLASSES, folds=folds, seed=seed)
    return [[int(slide_id[1:]) for slide_id in split.select(fold).members("test")] for fold in split.folds]


def sklearn_folds(counts, folds, seed):
    labels = np.concatenate([np.repeat(np.arange(len(row)), row) for row in counts])
    groups = np.repeat(np.arange(len(counts)), counts.sum(axis=1))
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    return [np.unique(groups[test]) for _, test in splitter.split(labels, labels, groups)]


def faults(counts, test_sets):
    """StratifiedGroupKFold's own measure (how a class's share varies over folds), and the classes that folds lack."""
    held = np.array([counts[members].sum(axis=0) for members in test_sets])[:, counts.any(axis=0)]
    return (held / held.sum(axis=0)).std(axis=0).mean(), (held == 0).sum()


def compare_balance():
    print("| Patients | Folds | Spread: ours / scikit-learn | Absent: ours / scikit-learn | Ours worse |")
    for patients, folds in ((7, 3), (12, 3), (12, 5), (20, 3), (20, 5)):
        results = []
        for seed in range(COHORTS):
            counts = skewed_counts(patients, np.random.default_rng(seed))
            rivals = our_folds(counts, folds, seed), sklearn_folds(counts, folds, seed)
            results.append([faults(counts, test_sets) for test_sets in rivals])
        spread, absent = np.array(results).T
        worse = (absent[0] > absent[1]) | ((absent[0] == absent[1]) & (spread[0] > spread[1] + 1e-9))
        print(
            f"| {patients} | {folds} | {' / '.join(f'{value:.4f}' for value in spread.mean(axis=1))} "
            f"| {' / '.join(f'{value:.2f}' for value in absent.mean(axis=1))} "
            f"| {worse.sum()} of {COHORTS} |"
        )


def time_large_cohort():
    slides = as_slides(skewed_counts(10_000, np.random.default_rng(0)))
    for folds in (None, 5, 10):
        start = time.process_time()
        make_split(slides, CLASSES, folds=folds)
        print(f"10,000 slides, folds={folds}: {time.process_time() - start:.2f} s of CPU")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    compare_balance()
    time_large_cohort()
