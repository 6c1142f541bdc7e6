"""Use of an existing count matrix in place of its utterances."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._utils.errors import InputError, PythonAdvice
from ._corpus import BOUNDARY_TOKENS, has_boundary_tokens
from ._expected_counts import ExpectedCounts
from ._layout import NgramCounts, compute_orders, require_layout
from ._validation import check_count_values


def compute_utterance_lengths(counts: NgramCounts) -> NDArray:
    """Return each row's total at the lowest order, without boundary unigrams."""
    layout = require_layout(counts)
    orders = compute_orders(layout.ngrams)
    is_counted = orders == orders.min()
    if orders.min() == 1:
        ids = [i for i, token in enumerate(layout.tokens) if token in BOUNDARY_TOKENS]
        is_counted &= ~np.isin(layout.ngrams[:, 0], ids)
    return (counts @ is_counted.astype(counts.dtype)).astype(np.float64)


def select_orders(X: NgramCounts, low: int, high: int) -> ExpectedCounts:
    """Validate and return the columns of the orders ``low`` to ``high``."""
    layout = require_layout(X, alternative="Or pass the utterances.")
    orders = compute_orders(layout.ngrams)
    columns = np.flatnonzero((low <= orders) & (orders <= high))
    if not len(columns):
        required = low if low == high else f"{low} to {high}"
        raise InputError(
            t"The counts have no n-grams of order {required}. Count the utterances "
            t"again{PythonAdvice(' with a wider ngram_range')}."
        )
    counts = X if len(columns) == X.shape[1] else csr_array(X)[:, columns]
    counts = check_count_values(counts, "this estimator")
    return ExpectedCounts(counts, layout.ngrams[columns, :high], layout.tokens)


def check_compatible(X: NgramCounts, orders: Sequence[int], tokens: list[str]) -> None:
    """Raise if ``X`` lacks a fitted order, or differs in having boundary tokens."""
    layout, has_boundaries = require_layout(X), has_boundary_tokens(tokens)
    low, high = compute_orders(layout.ngrams).min(), layout.ngrams.shape[1]
    has_orders = low <= orders[0] and high >= orders[1]
    if not has_orders or has_boundary_tokens(layout.tokens) != has_boundaries:
        raise ValueError(
            f"The model needs counts of orders {orders[0]} to {orders[1]} "
            f"{'with' if has_boundaries else 'without'} <s> and </s>, as in training. "
            "Count the utterances with those settings, or pass the utterances."
        )
