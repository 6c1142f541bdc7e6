"""Conversion of the calibrator's input to one block of log scores per system."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._utils.posteriors import MIN_CONCLUSIVE_ROWS, has_probability_rows

SCORE_TYPES = ("log", "probability")
# Outliers exceed OUTLIER_FACTOR times the OUTLIER_QUANTILE of the training values.
OUTLIER_QUANTILE, OUTLIER_FACTOR = 0.95, 1.5


def check_score_types(score_type: str | Sequence[str], n_systems: int) -> list[str]:
    """Return one score type per system."""
    types = [score_type] * n_systems if isinstance(score_type, str) else score_type
    if len(types) != n_systems or not all(name in SCORE_TYPES for name in types):
        raise ValueError(
            f"score_type must be one of {SCORE_TYPES}, or a list with one of those for "
            f"each of n_systems={n_systems} systems. Got {score_type!r}."
        )
    return list(types)


def split_systems(
    X: NDArray, score_types: list[str], *, is_binary_fit: bool = False
) -> list[NDArray]:
    """Split ``X`` into one block per system, and check each against its score type."""
    if X.shape[1] % len(score_types):
        raise ValueError(
            f"X has {X.shape[1]} feature(s), which is not a multiple of "
            f"n_systems={len(score_types)}. Concatenate the systems' score columns."
        )
    blocks = np.hsplit(X, len(score_types))
    for index, (block, score_type) in enumerate(zip(blocks, score_types, strict=True)):
        in_unit_range = 0 <= block.min() <= block.max() <= 1
        if score_type == "probability":
            if not in_unit_range:
                raise ValueError(
                    f"System {index} has scores from {block.min():.3g} to "
                    f"{block.max():.3g}, which are not probabilities. Set "
                    "score_type='log'."
                )
            if block.shape[1] == 1:
                blocks[index] = np.hstack([1 - block, block])
            continue
        # With two classes, StackingClassifier passes one probability per system, so
        # the rows do not sum to 1.
        is_conclusive = block.shape[1] == 1 or len(block) >= MIN_CONCLUSIVE_ROWS
        is_conclusive &= bool(block.any())  # A system without evidence scores 0.
        if has_probability_rows(block) or (
            is_binary_fit and in_unit_range and is_conclusive
        ):
            raise ValueError(
                f"The scores of system {index} look like probabilities, but "
                "score_type is 'log'. Set score_type='probability' before fitting, or "
                "pass log scores."
            )
    return blocks


def compute_probability_floors(blocks: list[NDArray]) -> NDArray:
    """Return each system's lower bound: half of its smallest positive value."""
    minima = [block.min(where=block > 0, initial=1) for block in blocks]
    return np.maximum(np.array(minima) / 2, np.finfo(np.float64).tiny)


def to_log_scores(
    blocks: list[NDArray], score_types: list[str], floors: NDArray
) -> list[NDArray]:
    """Take the logarithm of the blocks that contain probabilities."""
    return [
        np.log(np.maximum(block, floor)) if score_type == "probability" else block
        for block, score_type, floor in zip(blocks, score_types, floors, strict=True)
    ]


def fit_outlier_limits(scores: NDArray) -> NDArray:
    """Return the median row maximum and the two thresholds of `compress_outliers`."""
    maxima = scores.max(axis=1)
    center = np.median(maxima)
    distances = np.abs(maxima - center), maxima - scores.min(axis=1)
    quantiles = np.quantile(distances, OUTLIER_QUANTILE, axis=1, method="lower")
    return np.array([center, *OUTLIER_FACTOR * quantiles])


def compress_outliers(scores: NDArray, limits: NDArray) -> NDArray:
    """Compress extreme row maxima and extreme gaps below them, preserving order."""
    center, maximum_threshold, gap_threshold = limits
    maxima = scores.max(axis=1, keepdims=True)
    compressed_maxima = center + _clip_softly(maxima - center, maximum_threshold)
    return compressed_maxima + _clip_softly(scores - maxima, gap_threshold)


def _clip_softly(values: NDArray, threshold: float) -> NDArray:
    """Map magnitudes above ``threshold`` monotonically to below ``2 * threshold``."""
    if not threshold:
        return values
    clipped = values.clip(-threshold, threshold)
    return clipped * (2 - threshold / np.maximum(np.abs(values), threshold))
