"""Validation of count matrices, for the estimators that consume them."""

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .._utils.partitions import ShardedInput
from ._layout import get_layout

FLOAT_DTYPES = [np.float32, np.float64]  # Any other dtype is converted to the first.
MAX_COUNT = 1e12  # Squares and sums of larger counts would overflow float32.


def check_counts(estimator: BaseEstimator, X: Any, *, reset: bool) -> csr_array:
    """Return valid counts as a canonical CSR array, which may share memory with X."""
    name = type(estimator).__name__
    if isinstance(X, ShardedInput):
        raise ValueError(f"{name} needs a matrix in memory. Use io.stack_counts.")
    if _is_string_sequence(X):
        raise ValueError(
            f"{name} takes a matrix of counts, and got text. Put NgramCountVectorizer "
            "before it in the Pipeline."
        )
    X = validate_data(
        estimator,
        X,
        accept_sparse="csr",
        dtype=FLOAT_DTYPES,
        ensure_all_finite=False,
        reset=reset,
    )
    return check_count_values(X, name)


def check_count_values(X: Any, name: str) -> csr_array:
    """Return a canonical CSR array, or raise if a count is not in [0, MAX_COUNT].

    ``name`` is the estimator, function or file that the error message names.
    """
    counts = csr_array(X)
    if not counts.has_canonical_format:
        counts = counts.copy()
        counts.sum_duplicates()
    if counts.nnz and not 0 <= counts.data.min() <= counts.data.max() <= MAX_COUNT:
        raise ValueError(_describe_invalid_count(counts, name))
    return counts


def get_fingerprint(X: Any) -> str | None:
    """Return the fingerprint of the layout of ``X``, if it has one."""
    layout = get_layout(X)
    return None if layout is None else layout.fingerprint


def has_different_layout(fingerprint: str | None, X: Any) -> bool:
    """Return whether ``X`` has a layout that does not match a known fingerprint."""
    return fingerprint is not None and get_fingerprint(X) not in (None, fingerprint)


def check_same_layout(estimator: object, fingerprint: str | None, X: Any) -> None:
    """Raise ``ValueError`` if the layout of ``X`` does not match ``fingerprint``."""
    if has_different_layout(fingerprint, X):
        raise ValueError(
            "The columns of X count other n-grams than those that "
            f"{type(estimator).__name__} was fitted on. Call transform on the "
            "vectorizer that made the training counts, and do not fit it again."
        )


def _is_string_sequence(X: Any) -> bool:
    if issparse(X) or not (isinstance(X, Sized) and isinstance(X, Iterable)):
        return False
    return getattr(X, "ndim", 1) == 1 and isinstance(next(iter(X), None), str)


def _describe_invalid_count(counts: csr_array, name: str) -> str:
    entry = np.argmin((counts.data >= 0) & (counts.data <= MAX_COUNT))
    value, row = counts.data[entry], np.searchsorted(counts.indptr, entry, "right") - 1
    cause = f"row {row}, column {counts.indices[entry]} holds {value:g}"
    if not np.isfinite(value):
        return f"{name} cannot use NaN or infinity: {cause}. Give missing counts as 0."
    if value < 0:
        return (
            f"Negative values in data passed to {name}: {cause}. Pass the counts "
            "themselves, not centered or log-scaled values."
        )
    return f"{name} takes counts up to {MAX_COUNT:g}: {cause}. Scale them down."
