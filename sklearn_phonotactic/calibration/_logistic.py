"""Logistic calibration: one scale per system and one offset per class.

Both are learned at a few utterance lengths, the knots, and interpolated between them.
``system_scores`` has shape (n_systems, n_samples, n_classes), ``knot_weights`` has
shape (n_samples, n_knots), and ``targets`` has shape (n_samples, n_classes).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import Bounds, minimize
from scipy.special import log_softmax

KNOT_QUANTILES = (0.02, 0.5, 0.98)
MIN_ROWS_PER_OFFSET = 10  # There is one offset per knot and class.
LOG_ZERO = -1e4  # Replaces minus infinity, relative to the row maximum.


class Regularization(NamedTuple):
    """What keeps a fusion from overfitting its trials."""

    label_smoothing: float = 1.0  # Errors that are added to each class.
    offset_precision: float = 0.0  # Of a Gaussian prior of mean 0 on each offset.
    knot_penalty: float = 3e-3  # On each offset's deviation from its mean over knots.


DEFAULT_REGULARIZATION = Regularization()


class AffineFusion(NamedTuple):
    """The scales and offsets at each knot."""

    scales: NDArray  # (n_knots, n_systems)
    offsets: NDArray  # (n_knots, n_classes)

    def fuse_scores(self, system_scores: NDArray, knot_weights: NDArray) -> NDArray:
        """Return calibrated log scores of shape (n_samples, n_classes)."""
        fused = np.einsum("snc,ns->nc", system_scores, knot_weights @ self.scales)
        return fused + knot_weights @ self.offsets


def select_knots(lengths: NDArray, n_classes: int) -> NDArray:
    """Return up to three quantiles of ``lengths``, as many as the data can support."""
    max_knots = len(lengths) // (MIN_ROWS_PER_OFFSET * n_classes)
    if max_knots < 2:
        return np.array([lengths.min()])
    quantiles = KNOT_QUANTILES if max_knots >= 3 else KNOT_QUANTILES[::2]
    return np.unique(np.quantile(lengths, quantiles, method="nearest"))


def compute_knot_weights(lengths: NDArray, knots: NDArray) -> NDArray:
    """Return interpolation weights that are piecewise linear in log length.

    Above the last knot they are constant. Below the first they decay linearly to 0.
    """
    log_lengths = np.log(np.maximum(lengths, knots[0]))
    weights = [np.interp(log_lengths, np.log(knots), row) for row in np.eye(len(knots))]
    return np.column_stack(weights) * np.minimum(lengths / knots[0], 1)[:, None]


def compute_balanced_weights(
    class_indices: NDArray, weights: NDArray | None = None
) -> NDArray:
    """Return sample weights that sum to 1, with an equal total for each class."""
    totals = np.bincount(class_indices, weights)
    return (1 if weights is None else weights) / totals[class_indices] / len(totals)


def make_smoothed_targets(class_indices: NDArray, error_count: float = 1.0) -> NDArray:
    """Return class-balanced targets, smoothed by Laplace's rule of succession.

    Without smoothing, the scales diverge on separable scores.
    """
    class_sizes = np.bincount(class_indices)
    n_classes, smoothing = len(class_sizes), error_count / (class_sizes[:, None] + 2)
    targets = np.where(np.eye(n_classes), 1 - smoothing, smoothing / (n_classes - 1))
    return targets[class_indices] * compute_balanced_weights(class_indices)[:, None]


def compute_cross_entropy(
    fusion: AffineFusion,
    system_scores: NDArray,
    knot_weights: NDArray,
    targets: NDArray,
) -> tuple[float, AffineFusion]:
    """Return the cross-entropy against weighted ``targets``, and its gradient."""
    log_proba = log_softmax(fusion.fuse_scores(system_scores, knot_weights), axis=1)
    residuals = np.exp(log_proba) * targets.sum(axis=1, keepdims=True) - targets
    scale_gradient = knot_weights.T @ np.einsum("snc,nc->ns", system_scores, residuals)
    gradient = AffineFusion(scale_gradient, knot_weights.T @ residuals)
    return -float(np.vdot(targets, log_proba)), gradient


def fit_fusion(
    system_scores: NDArray,
    knot_weights: NDArray,
    targets: NDArray,
    *,
    fit_scales: bool = True,
    regularization: Regularization = DEFAULT_REGULARIZATION,
) -> AffineFusion:
    """Minimize the cross-entropy, with scales that are non-negative, or fixed at 1."""
    system_scores = system_scores - system_scores.mean(axis=2, keepdims=True)
    # Standardize each system, so that the tolerances do not depend on its units.
    deviations = np.abs(system_scores).mean(axis=(1, 2))
    deviations[deviations == 0] = 1
    system_scores /= deviations[:, None, None]

    # What the length alone predicts is a prior, so it is excluded from the result.
    log_prior = np.zeros((knot_weights.shape[1], targets.shape[1]))
    if len(log_prior) > 1:
        log_prior = _minimize_cross_entropy(
            system_scores[:0],
            knot_weights,
            targets,
            log_prior,
            (0, 0),
            Regularization(knot_penalty=0),
        ).offsets
    scale_bounds = (0, np.inf) if fit_scales else (deviations, deviations)
    scales, offsets = _minimize_cross_entropy(
        system_scores, knot_weights, targets, log_prior, scale_bounds, regularization
    )
    return AffineFusion(scales / deviations, offsets)


def _minimize_cross_entropy(
    system_scores: NDArray,
    knot_weights: NDArray,
    targets: NDArray,
    log_prior: NDArray,
    scale_bounds: tuple[ArrayLike, ArrayLike],
    regularization: Regularization,
) -> AffineFusion:
    """Return the optimal scales, and the optimal offsets relative to ``log_prior``."""
    n_knots, n_systems = len(log_prior), len(system_scores)

    def unpack_parameters(parameters: NDArray) -> AffineFusion:
        return AffineFusion(*np.hsplit(parameters.reshape(n_knots, -1), [n_systems]))

    def pack_parameters(scales: ArrayLike, offsets: ArrayLike) -> NDArray:
        parts = np.full((n_knots, n_systems), scales), np.full(log_prior.shape, offsets)
        return np.hstack(parts, dtype=float).ravel()

    def compute_objective(parameters: NDArray) -> tuple[float, NDArray]:
        scales, offsets = unpack_parameters(parameters)
        fusion = AffineFusion(scales, log_prior + offsets)
        loss, grad = compute_cross_entropy(fusion, system_scores, knot_weights, targets)
        penalty_gradient = regularization.knot_penalty * (
            offsets - offsets.mean(axis=0)
        )
        penalty_gradient += regularization.offset_precision / len(targets) * offsets
        loss += float(np.vdot(offsets, penalty_gradient)) / 2
        return loss, pack_parameters(grad.scales, grad.offsets + penalty_gradient)

    low, high = scale_bounds
    result = minimize(
        compute_objective,
        pack_parameters(low, 0),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(pack_parameters(low, -np.inf), pack_parameters(high, np.inf)),
        options={"gtol": 1e-7, "ftol": 1e-12, "maxcor": 30},
    )
    return unpack_parameters(result.x)


def calibrate_in_sample(
    scores: NDArray, class_indices: NDArray, weights: NDArray, *, fit_scale: bool = True
) -> NDArray:
    """Return one system's log scores after a calibration fitted on those scores."""
    scores = scores - scores.max(axis=1, keepdims=True)
    system_scores = np.nan_to_num(scores, neginf=LOG_ZERO)[None]
    knot_weights = np.ones((len(scores), 1))
    weights = compute_balanced_weights(class_indices, weights)
    targets = np.eye(scores.shape[1])[class_indices] * weights[:, None]
    fusion = fit_fusion(system_scores, knot_weights, targets, fit_scales=fit_scale)
    return fusion.fuse_scores(system_scores, knot_weights)
