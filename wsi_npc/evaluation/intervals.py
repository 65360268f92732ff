"""95% intervals."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsi_npc.evaluation.metrics import OVERALL, PER_CLASS, confusion_metrics, number
from wsi_npc.geometry import Integers

RESAMPLES = 5000
FEWEST_GROUPS = 5


def percentile_interval(samples: NDArray[Any]) -> list[float] | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # an absent class is NaN in every resample
        low, high = np.nanquantile(samples, [0.025, 0.975])
    return None if number(low) is None else [float(low), float(high)]


def _intervals(matrices: NDArray[Any], classes: Sequence[str]) -> dict[str, Any]:
    samples = confusion_metrics(matrices)
    per_class = {
        name: {metric: percentile_interval(samples[metric][:, label]) for metric in PER_CLASS}
        for label, name in enumerate(classes)
    }
    return {metric: percentile_interval(samples[metric]) for metric in OVERALL} | {"per_class": per_class}


def patch_bootstrap(matrix: Integers, classes: Sequence[str]) -> dict[str, Any]:
    """The DSR-VGG paper's class-stratified resampling of patches. It takes one patient's patches as independent."""
    rng = np.random.default_rng(0)
    rows = [rng.multinomial(row.sum(), row / max(row.sum(), 1), RESAMPLES) for row in matrix]
    return _intervals(np.stack(rows, 1), classes)


def group_bootstrap(matrices: Integers, classes: Sequence[str]) -> dict[str, Any]:
    """Resamples whole patients or slides, given one confusion matrix for each."""
    rng, count = np.random.default_rng(0), len(matrices)
    flat = matrices.reshape(count, -1).astype(float)
    sums = [np.bincount(rng.integers(count, size=count), minlength=count) @ flat for _ in range(RESAMPLES)]
    return _intervals(np.reshape(sums, (RESAMPLES, *matrices.shape[1:])), classes)


def wilson_interval(share: float, count: int) -> list[float]:
    """Unlike a bootstrap, this stays honest at 0% and 100%."""
    z_squared = 1.959964**2
    centre = share + z_squared / (2 * count)
    half = (z_squared * (share * (1 - share) + z_squared / (4 * count)) / count) ** 0.5
    return [min(1.0, max(0.0, (centre + sign * half) / (1 + z_squared / count))) for sign in (-1, 1)]
