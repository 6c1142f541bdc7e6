"""Recognizing log-likelihoods that were passed as detection ratios.

In a closed set, each row of ratios has both signs, around a nearly constant center: the
midpoint of its two highest values in a strong system, and its mean in a weak one. Bad
calibration can shift that center, but only log-likelihoods shift each row separately.
"""

from contextvars import ContextVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from .._utils.posteriors import MIN_CONCLUSIVE_ROWS

# The whole set has passed the checks, and a resample could fail them by chance.
IS_RESAMPLE = ContextVar("IS_RESAMPLE", default=False)
# Distances from 0, in nats, that all scores must exceed to be conclusive without the
# usual number of rows, and to be conclusive without any other evidence.
SUSPICIOUS_DISTANCE, CONCLUSIVE_DISTANCE = 20, 100
# The spread of the rows' centers over that of the margins between their two highest
# scores. It is about 0.5 in log posteriors.
MAX_CENTER_SPREAD = 0.25
MAX_OUTLIER_FRACTION = 0.01  # Of rows with the other sign, as log densities can have.
MAX_SCORE = 1e100  # Replaces infinity in the statistics.
REMEDY = (
    "but this metric needs detection ratios. Apply detection_llr, or call predict_llr. "
    "If they are uncalibrated detection scores, fit a ScoreCalibrator on them."
)


def reject_row_offsets(scores: NDArray) -> None:
    """Raise if the rows' levels vary so much that no shared threshold is meaningful."""
    if _has_one_signed_rows(scores) and _is_conclusive(scores):
        scores = scores.clip(-MAX_SCORE, MAX_SCORE)
        low, high = np.quantile(np.median(scores, axis=1), [0.25, 0.75])
        if high - low > 2 * np.median(np.ptp(scores, axis=1)):
            raise ValueError(
                "The scores look like unnormalized log-likelihoods, since they vary "
                f"far more between rows than within a row, {REMEDY}"
            )


def reject_log_likelihoods(scores: NDArray) -> None:
    """Raise if a threshold at the Bayes decision point is meaningless."""
    if not _has_one_signed_rows(scores):
        return
    # Values from a text file are rounded.
    atol = 0.02 if len(scores) >= MIN_CONCLUSIVE_ROWS else 1e-3
    if np.allclose(logsumexp(scores, axis=1), 0, atol=atol):
        raise ValueError(
            f"The scores are normalized log-likelihoods or log posteriors, {REMEDY}"
        )
    sign_fractions = np.mean([scores.min(axis=1) < 0, scores.max(axis=1) > 0], axis=1)
    if sign_fractions.min() > MAX_OUTLIER_FRACTION or not _is_conclusive(scores):
        return
    ordered = np.sort(scores.clip(-MAX_SCORE, MAX_SCORE), axis=1)
    spread = min(ordered[:, -2:].mean(axis=1).std(), ordered.mean(axis=1).std())
    # Rounding errors give a constant center a small spread.
    is_centered = spread <= MAX_CENTER_SPREAD * np.diff(ordered[:, -2:]).std() + 1e-6
    if not is_centered or np.abs(scores).min() > CONCLUSIVE_DISTANCE:
        raise ValueError(
            "The scores look like unnormalized log-likelihoods, since they have one "
            f"sign (the median is {np.median(scores):.4g}), {REMEDY}"
        )


def _has_one_signed_rows(scores: NDArray) -> bool:
    """Return whether most rows lack a sign change, which closed-set ratios all have."""
    if IS_RESAMPLE.get():
        return False
    minima, maxima = scores.min(axis=1), scores.max(axis=1)
    return bool(np.mean(((maxima <= 0) | (minima >= 0)) & (minima < maxima)) > 0.5)


def _is_conclusive(scores: NDArray) -> bool:
    is_distant = np.abs(scores).min() > SUSPICIOUS_DISTANCE
    return bool(len(scores) >= MIN_CONCLUSIVE_ROWS or is_distant)
