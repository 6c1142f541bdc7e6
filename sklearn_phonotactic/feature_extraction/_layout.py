"""The mapping from the columns of a count matrix to n-grams."""

import hashlib
import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._base import register_public_class

PADDING = -1
POOLED = -2
POOLED_NAME = "<other>"


def compute_orders(ngrams: NDArray) -> NDArray:
    """Return the order of each padded n-gram."""
    return (ngrams != PADDING).sum(axis=1)


def compute_history_ids(ngrams: NDArray) -> NDArray:
    """Return consecutive ids of the histories (all but the last token) of n-grams."""
    history_ids = np.zeros(len(ngrams), np.int64)
    for ids, next_ids in pairwise(ngrams.T):
        digits = np.where(next_ids != PADDING, ids + 1, 0)
        keys = history_ids * (digits.max(initial=0) + 1) + digits
        history_ids = np.unique(keys, return_inverse=True)[1]
    return history_ids.astype(np.int32)


@register_public_class()
class NgramLayout:
    """The n-gram that each column of a count matrix counts.

    Parameters
    ----------
    tokens : sequence of str
        The token inventory.
    ngrams : ndarray of shape (n_columns, max_order)
        Indices into `tokens`, padded on the right with -1. A last index of -2 marks
        the column that pools a history's other successors.

    Attributes
    ----------
    histories : ndarray of shape (n_columns,)
        History ids. A history is an n-gram without its last token.
    fingerprint : str
        A hash that is equal for layouts with the same n-grams in the same order.

    Examples
    --------
    >>> from sklearn_phonotactic import NgramCountVectorizer
    >>> layout = NgramCountVectorizer((2, 2)).fit_transform(["a b a c"]).layout
    >>> layout.names(), layout.histories.tolist()
    (['a b', 'a c', 'b a'], [0, 0, 1])
    """

    def __init__(self, tokens: Sequence[str], ngrams: NDArray) -> None:
        self.tokens = list(tokens)
        self.ngrams = ngrams
        self.histories = compute_history_ids(ngrams)
        self.fingerprint = self._compute_fingerprint()

    def names(self) -> list[str]:
        """Return each column's tokens, joined by one space."""
        names = [*self.tokens, POOLED_NAME, ""]  # Indices -2 and -1 come last.
        return [
            " ".join(names[token] for token in ngram if token != PADDING)
            for ngram in self.ngrams.tolist()
        ]

    def _compute_fingerprint(self) -> str:
        # Saved models hold this value. Tokens that no column uses must not affect it.
        is_token = self.ngrams >= 0
        used, new_ids = np.unique(self.ngrams[is_token], return_inverse=True)
        ngrams = self.ngrams.astype("<i4")
        ngrams[is_token] = new_ids
        header = json.dumps([ngrams.shape, [self.tokens[token] for token in used]])
        return hashlib.sha256(header.encode() + ngrams.tobytes()).hexdigest()


@register_public_class()
class NgramCounts(csr_array):
    """A CSR array of n-gram counts that carries the layout of its columns.

    Selecting rows, copying, changing the dtype and pickling keep the layout. Every
    other operation gives an array whose layout is None.

    Attributes
    ----------
    layout : NgramLayout or None
        The n-gram of each column.

    Examples
    --------
    >>> from sklearn_phonotactic import NgramCountVectorizer
    >>> counts = NgramCountVectorizer((1, 1)).fit_transform(["a b", "b b"])
    >>> counts[[1]].layout.names()
    ['a', 'b']
    >>> counts[:, [1, 0]].layout is None
    True
    """

    layout: NgramLayout | None = None

    def __getitem__(self, key: Any) -> Any:
        selection = super().__getitem__(key)
        has_all_columns = all(
            index is ... or (type(index) is slice and index == slice(None))
            for index in (key[1:] if isinstance(key, tuple) else ())
        )
        return self._attach_layout(selection) if has_all_columns else selection

    def copy(self) -> Self:
        """Return a copy with the same layout."""
        return self._attach_layout(super().copy())

    def astype(self, *args: Any, **kwargs: Any) -> Self:
        """Return the counts in another dtype, with the same layout."""
        return self._attach_layout(super().astype(*args, **kwargs))

    def resize(self, *shape: Any) -> None:
        """Resize in place, which drops the layout."""
        super().resize(*shape)
        self.layout = None

    def _attach_layout(self, other: Any) -> Any:
        if isinstance(other, NgramCounts) and other.shape[1:] == self.shape[1:]:
            other.layout = self.layout
        return other


def build_counts(
    data: NDArray, indices: NDArray, indptr: NDArray, layout: NgramLayout
) -> NgramCounts:
    """Wrap CSR arrays as `NgramCounts`, without copying ``data``."""
    index_type: Any = np.int32 if len(data) < 2**31 else np.int64
    structure = (array.astype(index_type, copy=False) for array in (indices, indptr))
    counts = NgramCounts((data, *structure), (len(indptr) - 1, len(layout.ngrams)))
    counts.layout = layout
    return counts


def require_layout(X: object, name: str = "X", alternative: str = "") -> NgramLayout:
    """Return the layout of the argument ``name``, or raise ``ValueError``.

    ``alternative`` is a sentence that names another remedy specific to the caller.
    """
    layout = get_layout(X)
    if layout is None:
        raise ValueError(
            f"{name} has no layout that maps its columns to n-grams. Pass the output "
            "of NgramCountVectorizer, io.read_ngram_counts or io.load_counts itself: "
            "row selection and io.stack_counts keep the layout, and other operations "
            f"drop it. {alternative}".rstrip()
        )
    return layout


def get_layout(X: object) -> NgramLayout | None:
    """Return the layout that the vectorizer attached to a matrix, if any."""
    layout = getattr(X, "layout", None)
    return layout if isinstance(layout, NgramLayout) else None
