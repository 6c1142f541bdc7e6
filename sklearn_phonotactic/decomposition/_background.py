"""The background n-gram model, from which each utterance's model deviates."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._utils.devices import (
    Array,
    get_namespace,
    is_tensor,
    move_like,
    multiply_matrices,
    take_rows,
)


class Background:
    """The log-probabilities m, and the columns grouped into their multinomials.

    A column is *free* if the subspace can change its probability. That excludes a
    column with no training count (m is -inf) and a history's only successor (m is 0).

    Attributes
    ----------
    log_prob, histories, is_free : ndarray of shape (n_columns,)
    free_columns : ndarray
        The free columns, sorted by history.
    starts, widths : ndarray of shape (n_histories,)
        Each history's range in ``free_columns``.
    successor_indices : ndarray of shape (n_columns,)
        Each free column's index within its history.
    probabilities : csr_array of shape (n_histories, n_columns)
        Each history's distribution over its free columns.
    """

    def __init__(self, log_prob: NDArray, histories: NDArray) -> None:
        self.log_prob, self.histories = log_prob, histories
        is_seen = np.isfinite(log_prob)
        self.widths = np.bincount(histories[is_seen], minlength=histories.max() + 1)
        self.widths[self.widths == 1] = 0
        self.is_free = is_seen & (self.widths[histories] > 0)
        columns = np.flatnonzero(self.is_free)
        self.free_columns = columns[np.argsort(histories[columns], kind="stable")]
        indptr = np.concatenate([[0], self.widths.cumsum()])
        self.starts = indptr[:-1]
        self.successor_indices = np.zeros(len(log_prob), np.intp)
        indices = np.arange(len(columns)) - self.starts.repeat(self.widths)
        self.successor_indices[self.free_columns] = indices
        self.probabilities = csr_array(
            (np.exp(log_prob[self.free_columns]), self.free_columns, indptr),
            shape=(len(self.widths), len(log_prob)),
        )

    @classmethod
    def from_totals(cls, totals: NDArray, histories: NDArray, dtype: np.dtype) -> Self:
        """Estimate m from each column's total count (equation 8)."""
        is_seen, history_totals = totals > 0, np.bincount(histories, totals)
        log_prob = np.full(len(totals), -np.inf, dtype)
        denominators = history_totals.take(histories)
        log_prob[is_seen] = np.log(totals[is_seen] / denominators[is_seen])
        return cls(log_prob, histories)

    def select_free_counts(self, counts: Array) -> Array:
        """Drop the stored zeros and the counts outside the free columns."""
        if is_tensor(counts):
            is_free = self.is_free
            return counts if is_free.all() else counts * move_like(is_free, counts)
        if self.is_free.all() and counts.data.all():
            return counts
        mask = self.is_free.take(counts.indices) & (counts.data > 0)
        if mask.all():
            return counts
        n_dropped = np.searchsorted(np.flatnonzero(~mask), counts.indptr)
        indptr = counts.indptr - n_dropped.astype(counts.indptr.dtype)
        arrays = counts.data[mask], counts.indices[mask], indptr
        return csr_array(arrays, shape=counts.shape)

    def sum_by_history(self, counts: Array) -> Array:
        """Return each utterance's total count of each history."""
        if is_tensor(counts):
            membership = self.probabilities.copy()
            membership.data[:] = 1
            return multiply_matrices(counts, membership.T)
        totals = csr_array(
            (counts.data.copy(), self.histories[counts.indices], counts.indptr.copy()),
            shape=(counts.shape[0], len(self.widths)),
        )
        totals.sum_duplicates()
        return totals

    def compute_probabilities(self, shifts: NDArray) -> NDArray:
        """Return the n-gram probabilities for each row of shifts of m (equation 6)."""
        widths, starts = self.widths[self.widths > 0], self.starts[self.widths > 0]
        logits = shifts[:, self.free_columns] + self.log_prob[self.free_columns]
        logits -= np.maximum.reduceat(logits, starts, axis=1).repeat(widths, axis=1)
        odds = np.exp(logits, out=logits)
        odds /= np.add.reduceat(odds, starts, axis=1).repeat(widths, axis=1)
        probabilities = np.tile(np.exp(self.log_prob), (len(shifts), 1))
        probabilities[:, self.free_columns] = odds
        return probabilities

    def center_components(self, T: Array) -> Array:
        """Subtract from each row of T its history's mean under the background."""
        means = take_rows(multiply_matrices(self.probabilities, T), self.histories)
        return get_namespace(T).subtract(T, means, out=means)
