"""Witten-Bell back-off models of all classes, over the n-grams seen in any class."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

NOT_FOUND = -1


def _build_suffix_keys(ngrams: NDArray, base: int) -> list[NDArray]:
    """Return the sorted keys of the distinct suffixes of each length from 1.

    A key is ``index of the next shorter suffix * base + first token``.
    """
    keys_by_length, indices = [], np.zeros(len(ngrams), np.int64)
    for tokens in ngrams.T[::-1]:
        keys, indices = np.unique(indices * base + tokens, return_inverse=True)
        keys_by_length.append(keys)
    return keys_by_length


def _find_suffixes(
    keys_by_length: list[NDArray], ngrams: NDArray, base: int
) -> list[NDArray]:
    """Return the index of each row's suffix of each length from 0, or `NOT_FOUND`."""
    suffix_indices = [np.zeros(len(ngrams), np.int64)]
    for keys, tokens in zip(keys_by_length, ngrams.T[::-1], strict=True):
        queries = suffix_indices[-1] * base + tokens
        indices = np.searchsorted(keys, queries).clip(max=len(keys) - 1)
        suffix_indices.append(np.where(keys[indices] == queries, indices, NOT_FOUND))
    return suffix_indices


class RowGrouping(NamedTuple):
    """Each row's group index, and the matrix that sums the rows of each group."""

    indices: NDArray  # (n_rows,)
    sum_matrix: csr_array  # (n_groups, n_rows)

    @classmethod
    def from_indices(cls, indices: NDArray) -> Self:
        """Build the grouping from zero-based group indices."""
        rows = np.arange(len(indices))
        return cls(indices, csr_array((np.ones(len(rows)), (indices, rows))))


class BackoffTables(NamedTuple):
    """The parameters of each order from 1, with a column for each class."""

    log_probs: list[NDArray]  # A row for each seen n-gram.
    log_backoffs: list[NDArray]  # A row for each seen history.


class NgramIndex:
    """The rows of the training n-grams, and of their suffixes, in `BackoffTables`.

    ``ngrams`` has distinct rows of token indices, in the order of
    ``np.lexsort(ngrams.T)``. The index ``n_tokens`` stands for any unknown token.
    """

    def __init__(self, ngrams: NDArray, n_tokens: int) -> None:
        self._base = n_tokens + 1
        self._ngram_keys = _build_suffix_keys(ngrams, self._base)
        self._history_keys = _build_suffix_keys(ngrams[:, :-1], self._base)
        self._ngram_rows, self._history_rows = self._find_rows(ngrams)
        self.top_histories = RowGrouping.from_indices(self._history_rows[-1])

    @cached_property
    def _groupings(self) -> list[tuple[RowGrouping, ...]]:
        """For each order, the top n-grams by suffix, and its own n-grams by history."""
        groupings = []
        for rows, histories in zip(self._ngram_rows, self._history_rows, strict=True):
            row_histories = np.empty(rows.max() + 1, np.int64)
            row_histories[rows] = histories
            groupings.append(
                tuple(map(RowGrouping.from_indices, (rows, row_histories)))
            )
        return groupings

    def estimate_tables(self, counts: NDArray) -> BackoffTables:
        """Interpolate (n_ngrams, n_classes) counts with their lower orders.

        A history with N counts of T distinct successors gives the weight T / (N + T)
        to the next lower order. A count below 1 adds only its fraction to T.
        """
        tables = BackoffTables([], [])
        probs = np.full((1, counts.shape[1]), 1 / self._base)
        for keys, groupings in zip(self._ngram_keys, self._groupings, strict=True):
            by_suffix, (histories, sum_by_history) = groupings
            order_counts = by_suffix.sum_matrix @ counts
            type_counts = sum_by_history @ np.minimum(order_counts, 1)
            type_counts[type_counts == 0] = (
                1  # An unseen history has back-off weight 1.
            )
            totals = sum_by_history @ order_counts + type_counts
            pseudocounts = type_counts[histories] * probs[keys // self._base]
            probs = (order_counts + pseudocounts) / totals[histories]
            tables.log_probs.append(np.log(probs))
            tables.log_backoffs.append(np.log(type_counts / totals))
        return tables

    def lookup_log_probs(self, tables: BackoffTables, ngrams: NDArray) -> NDArray:
        """Return the (n_ngrams, n_classes) log-probabilities of the last tokens."""
        n_classes = tables.log_probs[0].shape[1]
        result = np.full((len(ngrams), n_classes), -np.log(self._base))
        for log_probs, log_backoffs, rows, histories in zip(
            *tables, *self._find_rows(ngrams), strict=True
        ):
            result += log_backoffs[histories] * (histories != NOT_FOUND)[:, None]
            np.copyto(result, log_probs[rows], where=(rows != NOT_FOUND)[:, None])
        return result

    def _find_rows(self, ngrams: NDArray) -> tuple[list[NDArray], list[NDArray]]:
        """Return the rows in ``log_probs`` and in ``log_backoffs``, for each order."""
        return (
            _find_suffixes(self._ngram_keys, ngrams, self._base)[1:],
            _find_suffixes(self._history_keys, ngrams[:, :-1], self._base),
        )
