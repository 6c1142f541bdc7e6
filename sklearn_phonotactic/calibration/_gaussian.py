"""The Gaussian back end: one mean per class, and a shared covariance."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp
from sklearn.covariance import oas

VARIANCE_FLOOR = 1e-6  # Relative to the total variance, for constant classes.


class LinearBackend(NamedTuple):
    """A linear map from a system's scores to class scores."""

    coef: NDArray  # (n_scores, n_classes)
    intercept: NDArray  # (n_classes,)
    held_out_scores: NDArray  # (n_samples, n_classes): leave-one-out training scores


def fit_gaussian(scores: NDArray, class_indices: NDArray) -> LinearBackend:
    """Fit the class means and a shrunk covariance, which is never singular."""
    class_sizes, n_scores = np.bincount(class_indices), scores.shape[1]
    # The row mean of log posteriors is a nonlinear function of their differences, so
    # it is projected out.
    is_normalized = n_scores > 1 and np.median(np.abs(logsumexp(scores, axis=1))) < 1e-3
    center = scores.mean(axis=0)
    scores = scores - center
    means = np.eye(len(class_sizes))[class_indices].T @ scores / class_sizes[:, None]
    residuals = scores - means[class_indices]
    row_mean_scale = 0 if is_normalized else _compute_row_mean_scale(residuals)
    damping = np.eye(n_scores) - (1 - row_mean_scale) / n_scores
    scores, means = scores @ damping, means @ damping

    covariance, shrinkage = oas(scores - means[class_indices], assume_centered=True)
    covariance += np.eye(n_scores) * (VARIANCE_FLOOR * np.mean(scores**2) or 1)
    whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
    scores, means = scores @ whitener, means @ whitener

    coef = damping @ whitener @ means.T
    intercept = -np.vecdot(means, means) / 2 - center @ coef
    row_weight = (1 - shrinkage) / len(scores)
    held_out_scores = _score_leave_one_out(scores, means, class_indices, row_weight)
    return LinearBackend(coef, intercept, held_out_scores)


def _compute_row_mean_scale(residuals: NDArray) -> float:
    """Return the factor that limits the row mean's variance to that of a contrast.

    In raw log-likelihoods the row mean varies far more than the differences between
    columns. Covariance shrinkage would add that variance to the differences.
    """
    n_scores = residuals.shape[1]
    row_means = residuals.mean(axis=1, keepdims=True)
    common_var = n_scores * np.mean(row_means**2)
    contrasts = residuals - row_means
    contrast_var = np.mean(contrasts**2) * n_scores / max(n_scores - 1, 1)
    return np.sqrt(contrast_var / common_var) if 0 < contrast_var < common_var else 1


def _score_leave_one_out(
    scores: NDArray, means: NDArray, class_indices: NDArray, row_weight: float
) -> NDArray:
    """Score each whitened row with a class mean and a covariance that exclude it.

    In-sample scores would make the calibration overconfident. Each row contributes a
    rank-one term, times ``row_weight``, which the Sherman-Morrison formula removes.
    """
    class_sizes = np.bincount(class_indices)[class_indices]
    inflation = class_sizes / np.maximum(class_sizes - 1, 1)
    residuals = scores - means[class_indices]
    squared_norms = np.vecdot(residuals, residuals)

    distances = np.vecdot(scores, scores)[:, None] - 2 * scores @ means.T
    distances += np.vecdot(means, means)
    projections = np.vecdot(residuals, scores)[:, None] - residuals @ means.T
    true_class = np.arange(len(scores)), class_indices
    distances[true_class] = inflation**2 * squared_norms
    projections[true_class] = inflation * squared_norms
    downdate = row_weight * inflation
    distances += (downdate / (1 - downdate * squared_norms))[:, None] * projections**2
    return -distances / 2
