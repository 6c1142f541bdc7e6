"""Stacking count matrices, and remapping their columns to a common layout."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import block_diag, csr_array, issparse, vstack

from ..feature_extraction._corpus import has_boundary_tokens
from ..feature_extraction._counter import NgramCounter
from ..feature_extraction._layout import (
    PADDING,
    POOLED,
    POOLED_NAME,
    NgramCounts,
    NgramLayout,
    build_counts,
    compute_orders,
    require_layout,
)

type Ngram = tuple[str, ...]


def stack_counts(matrices: Iterable[NgramCounts]) -> NgramCounts:
    """Stack count matrices vertically, and keep their layout.

    If the layouts differ, the result has their union, and a matrix gets zeros for the
    n-grams that it lacks. That is exact if it has a column for every n-gram of its
    utterances, as after ``fit_transform`` or `read_ngram_counts`. A matrix that lacks
    n-grams is therefore rejected if it has different orders or boundary tokens, pooled
    columns, or empty columns. A fixed vocabulary without these cannot be detected.

    Parameters
    ----------
    matrices : iterable of NgramCounts of shape (n_rows_i, n_columns_i)
        The matrices to stack.

    Returns
    -------
    counts : NgramCounts of shape (n_rows, n_columns)
        The rows of all matrices. A union has `NgramCountVectorizer`'s column order.

    Examples
    --------
    >>> from sklearn_phonotactic import NgramCountVectorizer
    >>> count_ngrams = NgramCountVectorizer((1, 1)).fit_transform
    >>> counts = stack_counts([count_ngrams(["b c"]), count_ngrams(["a b"])])
    >>> counts.layout.names(), counts.toarray().tolist()
    (['a', 'b', 'c'], [[0.0, 1.0, 1.0], [1.0, 1.0, 0.0]])
    """
    blocks = [] if issparse(matrices) else list(matrices)
    if not blocks:
        raise ValueError("Pass a list of one or more count matrices.")
    layouts = [require_layout(block, f"Matrix {i}") for i, block in enumerate(blocks)]
    if len({layout.fingerprint for layout in layouts}) == 1:
        stacked = vstack(blocks, format="csr")
        return build_counts(stacked.data, stacked.indices, stacked.indptr, layouts[0])

    settings = [_describe_settings(layout) for layout in layouts]
    for i, setting in enumerate(settings):
        if setting != settings[0]:
            raise ValueError(
                f"Matrix 0 counts {settings[0]}, and matrix {i} counts {setting}. "
                "Count all matrices with the same ngram_range and boundaries."
            )
    ngrams = list(chain.from_iterable(map(_list_ngrams, layouts)))
    tokens = set().union(*(layout.tokens for layout in layouts))
    union = build_sorted_layout(set(ngrams), tokens, layouts[0].ngrams.shape[1])
    for i, (block, layout) in enumerate(zip(blocks, layouts, strict=True)):
        if len(layout.ngrams) < len(union.ngrams):
            _check_no_dropped_ngrams(block, layout, i)
    # A block-diagonal matrix needs only one remapping, whatever the number of blocks.
    stacked = block_diag(blocks, format="csr")
    return remap_columns(stacked, ngrams, union, stacked.dtype)


def build_sorted_layout(
    ngrams: Iterable[Ngram], tokens: Iterable[str], max_order: int
) -> NgramLayout:
    """Sort distinct n-grams as the vectorizer does: by order, then by token."""
    tokens = sorted(tokens)
    # POOLED_NAME gets the highest index, so it sorts last within its history.
    encoded = _encode_ngrams(ngrams, [*tokens, POOLED_NAME], max_order)
    encoded = encoded[np.lexsort([*encoded.T[::-1], compute_orders(encoded)])]
    encoded[encoded == len(tokens)] = POOLED
    return NgramLayout(tokens, encoded)


def remap_columns(
    counts: csr_array, ngrams: Sequence[Ngram], layout: NgramLayout, dtype: DTypeLike
) -> NgramCounts:
    """Add each n-gram's counts to its column of ``layout``, or to a pooled column."""
    tokens = list(set().union(*ngrams))
    encoded = _encode_ngrams(ngrams, tokens, max(map(len, ngrams), default=1))
    return NgramCounter(layout).remap_counts(counts, encoded, tokens, dtype)


def _encode_ngrams(ngrams: Iterable[Ngram], tokens: list[str], width: int) -> NDArray:
    get_index = {token: i for i, token in enumerate(tokens)}.get
    rows = [[*map(get_index, row)] + [PADDING] * (width - len(row)) for row in ngrams]
    return np.array(rows, np.int32).reshape(-1, width)


def _list_ngrams(layout: NgramLayout) -> list[Ngram]:
    tokens = dict(enumerate(layout.tokens)) | {POOLED: POOLED_NAME}
    rows = layout.ngrams.tolist()
    return [tuple([tokens[i] for i in row if i != PADDING]) for row in rows]


def _describe_settings(layout: NgramLayout) -> str:
    orders = np.unique(compute_orders(layout.ngrams)).tolist()
    # Short utterances have no n-grams of the highest orders that were counted.
    orders += range(orders[-1] + 1, layout.ngrams.shape[1] + 1)
    has_boundaries = has_boundary_tokens(layout.tokens)
    return f"orders {orders} {'with' if has_boundaries else 'without'} boundary tokens"


def _check_no_dropped_ngrams(counts: NgramCounts, layout: NgramLayout, i: int) -> None:
    """Raise if the utterances of matrix ``i`` may have n-grams without a column."""
    if (layout.ngrams == POOLED).any():
        cause = "was pruned"
    elif not counts.sum(axis=0).all():
        cause = "has empty columns"
    else:
        return
    raise ValueError(
        f"Matrix {i} {cause}, so its counts of other matrices' n-grams may be lost. "
        "Count all matrices with one fitted vectorizer, or read them with the same "
        "layout=. Select rows only after stacking."
    )
