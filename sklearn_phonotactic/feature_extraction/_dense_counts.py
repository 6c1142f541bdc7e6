"""Detection of a dense count matrix that is passed in place of token sequences."""

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from .._utils.tokens import COUNTS_ADVICE

MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES = 8, 256, 100_000
MIN_VALUES, MIN_TRIMMED_WIDTH, MIN_RANKED_IDS = 20, 10, 15
MIN_LOW_FRACTION, MIN_ZERO_FRACTION = 2 / 3, 0.05
MAX_P_VALUE = 1e-4
# The fraction of the variance that columns explain must exceed this, plus a margin
# divided by the number of rows, because runs of equal tokens inflate it by chance.
MIN_COLUMN_VARIANCE, COLUMN_VARIANCE_MARGIN = 0.1, 1.0


def reject_dense_counts(samples: list[Any]) -> None:
    """Raise ``ValueError`` if equally long rows of numbers look like counts."""
    if (values := _sample_numeric_rows(samples)) is None:
        return
    if values.dtype.kind in "fb":
        raise ValueError(
            f"X is a dense matrix of {values.dtype} values, such as counts.toarray(), "
            f"and not a list of utterances. {COUNTS_ADVICE}"
        )
    if values.min() < 0:
        return
    if _has_count_histogram(values):
        evidence = "most values are near 0"
    elif _has_column_effects(values, MIN_COLUMN_VARIANCE):
        evidence = "each column has its own typical value"
    else:
        return
    raise ValueError(
        f"X looks like a dense count matrix, such as counts.toarray(): {evidence}. "
        f"{COUNTS_ADVICE} Only if X holds no counts, and each row lists one "
        "utterance's token ids in order, pass each row as a space-separated string."
    )


def _sample_numeric_rows(samples: list[Any]) -> NDArray | None:
    """Return evenly spaced rows, if ``samples`` is a matrix of numbers."""
    first = samples[0]
    if isinstance(first, str | bytes) or not isinstance(first, Sized):
        return None
    # GMMTokenizer's output is never a matrix, and its user cannot convert it.
    is_int16 = getattr(first, "dtype", None) == np.int16
    if is_int16 and getattr(getattr(first, "base", None), "ndim", 1) == 1:
        return None
    try:
        width = len(first)
        if width < 2 or any(len(sample) != width for sample in samples):
            return None
        n_rows = np.clip(MAX_SAMPLE_VALUES // width, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS)
        rows = samples[:: -(-len(samples) // n_rows)]
        values = np.asarray(rows)
        if values.dtype == object:
            values = np.asarray(values.tolist())
    except TypeError, ValueError:  # encode_utterances names the invalid sample.
        return None
    return values if values.ndim == 2 and values.dtype.kind in "iufb" else None


def _has_count_histogram(values: NDArray) -> bool:
    """Return whether most values are low, and the two modes are among 0, 1 and 2."""
    masks = np.logical_or.accumulate(values, axis=1), _find_unpadded(values, 0)
    unpadded = values[min(masks, key=np.count_nonzero)]
    distinct, frequencies = np.unique(unpadded, return_counts=True)
    if len(unpadded) < MIN_VALUES or np.mean(unpadded == 0) < MIN_ZERO_FRACTION:
        return False
    # Token ids in order of frequency have this histogram too. Only the columns differ.
    is_broad = len(distinct) > MIN_RANKED_IDS and np.mean(unpadded == 0) < 0.5
    if is_broad and len(values) >= MIN_SAMPLE_ROWS:
        return _has_column_effects(values, min_variance=0)
    modes = distinct[np.argsort(-frequencies, kind="stable")[:2]]
    low_fraction = np.mean(unpadded <= distinct[-1] / 4)
    return bool(modes.max() <= 2 and low_fraction >= MIN_LOW_FRACTION)


def _find_unpadded(values: NDArray, padding: NDArray | int) -> NDArray:
    """Return the mask of each row without its trailing run of ``padding``."""
    return np.logical_or.accumulate((values != padding)[:, ::-1], axis=1)[:, ::-1]


def _has_column_effects(values: NDArray, min_variance: float) -> bool:
    """Return whether the columns' means differ, by an analysis of variance.

    Each column of counts has its own n-gram's frequency, whereas a token is about
    equally likely at every position.
    """
    values = np.array(list({row.tobytes(): row for row in values}.values()), float)
    if values.shape[1] < MIN_TRIMMED_WIDTH:
        mask = _find_unpadded(values, 0)
    else:  # Drop the first and the last run, and the boundary token next to each.
        mask = np.zeros(values.shape, bool)
        mask[:, 1:] = np.logical_or.accumulate(values != values[:, :1], axis=1)[:, :-1]
        mask[:, :-1] &= _find_unpadded(values, values[:, -1:])[:, 1:]
        mask[:, -1] = False
    rows, columns = np.nonzero(mask)
    sizes = np.bincount(columns)
    n_columns = np.count_nonzero(sizes)
    if n_columns < 2 or len(rows) - n_columns < MIN_VALUES:
        return False
    # Counts are proportional to the length of their utterance.
    row_means = values.sum(axis=1, where=mask) / np.maximum(mask.sum(axis=1), 1)
    scaled = (values[mask] + 1) / (row_means[rows] + 1)
    column_means = np.bincount(columns, scaled) / np.maximum(sizes, 1)
    residual_dof, total = len(rows) - n_columns, scaled.var(ddof=1)
    within = np.square(scaled - column_means[columns]).sum() / residual_dof
    between = np.square(column_means[columns] - 1).sum() / (n_columns - 1)
    min_fraction = min_variance + COLUMN_VARIANCE_MARGIN * n_columns / len(rows)
    if within >= (1 - min_fraction) * total:
        return False
    p_value = fdtrc(n_columns - 1, residual_dof, between / max(within, 1e-12))
    return bool(p_value < MAX_P_VALUE)
