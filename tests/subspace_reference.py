"""A dense implementation of the subspace model that shares no code with the package."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax


class SyntheticCounts(NamedTuple):
    counts: np.ndarray
    histories: np.ndarray
    logits: np.ndarray


def make_synthetic_counts(seed, n_rows=30, widths=(4, 2, 7, 3), rank=2, length=25):
    """Sample counts from a subspace model whose history i has ``widths[i]`` columns."""
    rng = np.random.default_rng(seed)
    histories = rng.permutation(np.arange(len(widths)).repeat(widths))
    T = rng.normal(size=(len(histories), rank))
    logits = 0.8 * rng.normal(size=(n_rows, rank)) @ T.T
    prob = np.exp(compute_log_prob(logits, histories))
    history_weights = rng.integers(0, 3, (n_rows, len(widths)))[:, histories]
    counts = rng.poisson(length * history_weights * prob).astype(float)
    return SyntheticCounts(counts, histories, logits)


def compute_log_prob(logits, histories):
    log_prob = np.empty_like(logits)
    for history in np.unique(histories):
        columns = histories == history
        log_prob[..., columns] = log_softmax(logits[..., columns], axis=-1)
    return log_prob


def compute_background(counts, histories):
    return compute_log_prob(np.log(counts.sum(axis=0)), histories)


def compute_losses(counts, histories, m, T, W, alpha):
    """Return each utterance's negative log-likelihood plus the penalty on its w."""
    log_likelihoods = (counts * compute_log_prob(m + W @ T.T, histories)).sum(axis=-1)
    return alpha / 2 * (W**2).sum(axis=-1) - log_likelihoods


def compute_objective(counts, histories, m, T, W, alpha, weights=1):
    losses = compute_losses(counts, histories, m, T, W, alpha)
    return (weights * losses).sum() + alpha / 2 * (T**2).sum()


def compute_expected_counts(counts, histories, m, T, W):
    history_totals = counts @ (histories[:, None] == histories)
    return history_totals * np.exp(compute_log_prob(m + W @ T.T, histories))


def optimize_ivectors(counts, histories, m, T, alpha):
    """Return the iVector of each row of ``counts``, as SciPy's BFGS finds it."""

    def compute_loss(w, row):
        return compute_losses(row, histories, m, T, w, alpha)

    w0, options = np.zeros(T.shape[1]), {"jac": "3-point", "tol": 1e-9}
    return np.array([minimize(compute_loss, w0, (row,), **options).x for row in counts])
