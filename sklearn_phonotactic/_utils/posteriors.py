"""Conversions between log-likelihoods, posteriors, labels and decision scores."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from .priors import Priors, check_priors, find_candidates

# With fewer rows, log scores can resemble probabilities by chance.
MIN_CONCLUSIVE_ROWS = 20


def compute_log_posteriors(
    log_likelihoods: NDArray,
    classes: NDArray,
    priors: Priors,
    candidates: Collection[Any] | None = None,
) -> NDArray:
    """Apply Bayes' rule. Classes outside ``candidates`` get minus infinity."""
    class_priors = check_priors(priors, classes)
    if candidates is not None:
        candidate_indices = find_candidates(candidates, classes)
        is_candidate = np.isin(np.arange(len(classes)), candidate_indices)
        class_priors = check_priors(class_priors * is_candidate, classes)
    with np.errstate(divide="ignore"):
        return log_softmax(log_likelihoods + np.log(class_priors), axis=1)


def select_labels(log_posteriors: NDArray, classes: NDArray) -> NDArray:
    """Return the most probable class of each row."""
    return classes[log_posteriors.argmax(axis=1)]


def to_decision_scores(log_posteriors: NDArray) -> NDArray:
    """Follow ``decision_function``'s convention: two classes give 1-D log odds."""
    if log_posteriors.shape[1] == 2:
        return log_posteriors[:, 1] - log_posteriors[:, 0]
    return log_posteriors


def expand_log_odds(log_odds: NDArray) -> NDArray:
    """Convert the second class's log odds to log scores of shape (n_samples, 2)."""
    return log_odds.reshape(-1, 1) * [-0.5, 0.5]


def has_probability_rows(scores: NDArray) -> bool:
    """Return whether each row concatenates one or more probability distributions."""
    if scores.shape[1] < 2 or not 0 <= scores.min() <= scores.max() <= 1:
        return False
    row_sums = scores.sum(axis=1)
    n_systems = np.round(row_sums[0])
    has_fractions = ((scores > 0) & (scores < 1)).any()
    # Probabilities from a text file are rounded.
    atol = 0.05 if len(scores) >= MIN_CONCLUSIVE_ROWS else 1e-6
    sums_match = np.allclose(row_sums, n_systems, rtol=0, atol=atol)
    return bool(has_fractions and n_systems and sums_match)
