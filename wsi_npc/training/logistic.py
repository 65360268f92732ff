"""Logistic regression with a Gaussian prior, on top of logits that a model already gives."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from wsi_npc.geometry import Floats, Integers
from wsi_npc.models.heads.stored_head import Layer

_MOST_STEPS = 100


def fit_logistic(inputs: Floats, labels: Integers, weights: Floats, offsets: Floats, variance: float) -> Layer:
    """The layer to add to `offsets`, which has a column for each class. `variance` is its entries' prior."""
    design = np.column_stack([inputs, np.ones(len(inputs))]).astype(np.float32)
    wanted = np.eye(offsets.shape[1], dtype=np.float32)[labels] * weights[:, None]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(offsets + design @ flat.reshape(design.shape[1], -1).astype(np.float32), 1)
        errors = np.asarray(np.exp(log_probabilities) * weights[:, None] - wanted, np.float32)
        loss = -np.sum(wanted * log_probabilities, dtype=np.float64) + flat @ flat / (2 * variance)
        return loss, (design.T @ errors).ravel() + flat / variance

    start, options = np.zeros(design.shape[1] * offsets.shape[1]), {"maxiter": _MOST_STEPS, "ftol": 1e-5}
    solved = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
    solved = solved.reshape(design.shape[1], -1)
    return Layer.of(solved[:-1].T, solved[-1])
