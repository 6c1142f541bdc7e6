"""Counting the n-grams of a layout with a vectorized trie."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array

from .._utils.errors import InputError, Parameter, PythonAdvice
from .._utils.parallel import ParallelMap
from ._corpus import Corpus, split_into_blocks
from ._layout import (
    POOLED,
    POOLED_NAME,
    NgramCounts,
    NgramLayout,
    build_counts,
    compute_orders,
)

BLOCK_TOKENS = 1 << 16  # A block's working arrays fit in the CPU cache.
MAX_TABLE_SIZE = 1 << 22  # Larger lookup tables are replaced by a binary search.
NO_NODE, ROOT, NO_COLUMN = 0, 1, -1

type ChildLookup = Callable[[int, NDArray, NDArray], NDArray]  # depth, nodes, token ids


class _TrieLevel(NamedTuple):
    find_children: Callable[[NDArray], NDArray]  # parent * radix + token id -> node
    columns: NDArray | None  # node -> column, if this order is counted
    pools: NDArray | None  # parent -> pooled column, if this order has any

    def find_columns(self, parents: NDArray, nodes: NDArray, can_pool: NDArray) -> Any:
        """Return each node's column or else, where ``can_pool``, its parent's pool."""
        columns = NO_COLUMN if self.columns is None else self.columns.take(nodes)
        if self.pools is None:
            return columns
        is_pooled = (columns == NO_COLUMN) & can_pool
        return np.where(is_pooled, self.pools.take(parents), columns)


class NgramCounter:
    """A trie of a layout's n-grams, which all positions of a corpus descend at once."""

    def __init__(self, layout: NgramLayout) -> None:
        self.layout = layout
        self.token_ids = {token: i for i, token in enumerate(layout.tokens)}
        self._unknown_id = len(layout.tokens)
        self._separator_id = self._unknown_id + 1
        self._radix = self._separator_id + 1

        self._levels = []
        orders = compute_orders(layout.ngrams)
        nodes, n_nodes = np.full(len(orders), ROOT, np.int64), ROOT + 1
        self._orders, self._parents = orders, nodes.copy()
        for order, ids in enumerate(layout.ngrams.T, 1):
            np.copyto(self._parents, nodes, where=orders == order)
            pools = _map_nodes_to_columns(nodes, ids == POOLED, n_nodes)
            is_token = ids >= 0
            keys = nodes[is_token] * self._radix + ids[is_token]
            keys, inverse = np.unique(keys, return_inverse=True)
            find_children = _make_rank_lookup(keys, n_nodes * self._radix)
            nodes[is_token], n_nodes = inverse + 1, len(keys) + 1
            is_last = is_token & (orders == order)
            columns = _map_nodes_to_columns(nodes, is_last, n_nodes)
            self._levels.append(_TrieLevel(find_children, columns, pools))

    def count_corpus(
        self, corpus: Corpus, dtype: DTypeLike, parallel_map: ParallelMap
    ) -> NgramCounts:
        """Return counts of shape (n_utterances, n_columns)."""
        new_ids = self._encode_tokens(corpus.tokens)
        offsets = np.append(0, corpus.lengths.cumsum())

        def count_rows(rows: range) -> tuple[NDArray, ...]:
            ids = new_ids.take(corpus.ids[offsets[rows.start] : offsets[rows.stop]])
            return self._count_block(ids, corpus.lengths[rows.start : rows.stop], dtype)

        row_ranges = split_into_blocks(corpus.lengths, BLOCK_TOKENS)
        blocks = parallel_map(count_rows, row_ranges)
        data, indices, row_sizes = map(np.concatenate, zip(*blocks, strict=True))
        return self._build_result(data, indices, np.append(0, row_sizes.cumsum()))

    def remap_counts(
        self, counts: csr_array, ngrams: NDArray, tokens: list[str], dtype: DTypeLike
    ) -> NgramCounts:
        """Map ``counts``, whose columns are the padded ``ngrams``, to the layout."""
        # The last two entries are for the ids POOLED and PADDING.
        new_ids = self._encode_tokens([*tokens, POOLED_NAME, POOLED_NAME])
        orders, n_columns = compute_orders(ngrams), len(self.layout.ngrams)
        nodes = np.full(len(ngrams), ROOT, np.int64)
        columns = np.full(len(ngrams), NO_COLUMN, np.int32)
        pools = []
        for depth, level in enumerate(self._levels[: ngrams.shape[1]]):
            parents, ids, is_last = nodes, ngrams[:, depth], orders == depth + 1
            nodes = level.find_children(parents * self._radix + new_ids[ids])
            level_columns = level.find_columns(parents, nodes, is_last)
            np.copyto(columns, level_columns, where=is_last)
            pooled = np.flatnonzero(ids == POOLED)
            pools.append((pooled, parents[pooled]))
        if any(len(pooled) for pooled, _ in pools):
            self._check_pools(counts, columns, pools)
        if not np.array_equal(columns, np.arange(n_columns)):
            kept = np.flatnonzero(columns != NO_COLUMN)
            entries = np.ones(len(kept)), (kept.astype(np.int32), columns[kept])
            counts = counts @ csr_array(entries, (len(ngrams), n_columns))
        if not counts.has_canonical_format:
            counts = counts.tocsc().tocsr()  # Faster than sort_indices, and a copy.
            counts.sum_duplicates()
        data = counts.data.astype(dtype)
        return self._build_result(data, counts.indices, counts.indptr)

    def make_child_lookup(self, tokens: list[str]) -> ChildLookup:
        """Return a function that finds child nodes by indices into ``tokens``."""
        new_ids = self._encode_tokens(tokens)
        return lambda depth, nodes, ids: self._levels[depth].find_children(
            nodes * self._radix + new_ids.take(ids)
        )

    def _check_pools(
        self, counts: csr_array, columns: NDArray, pools: list[tuple[NDArray, NDArray]]
    ) -> None:
        """Raise if a pool of ``counts`` may include an n-gram of the layout.

        ``pools`` has, for each order, the pooled columns and their histories' nodes.
        """
        is_missing = (self.layout.ngrams != POOLED).all(axis=1)
        is_missing[columns[columns != NO_COLUMN]] = False
        if not is_missing.any():
            return
        totals = counts.sum(axis=0)
        for order, (pooled, histories) in enumerate(pools, 1):
            is_pooled = np.isin(self._parents, histories[totals[pooled] > 0])
            is_pooled &= is_missing & (self._orders == order)
            if is_pooled.any():
                raise InputError(
                    t"The counts were pruned: they pool n-grams such as "
                    t"{self.layout.names()[is_pooled.argmax()]!r}, for which the model "
                    t"has a column. Pass the utterances, or count them without "
                    t"{Parameter('min_count')} and {Parameter('max_features')}"
                    t"{PythonAdvice(' or with the training vectorizer')}."
                )

    def _encode_tokens(self, tokens: list[str]) -> NDArray:
        ids = [self.token_ids.get(token, self._unknown_id) for token in tokens]
        return np.array(ids, np.int32)

    def _count_block(
        self, ids: NDArray, lengths: NDArray, dtype: DTypeLike
    ) -> tuple[NDArray, ...]:
        """Return CSR data, indices and row sizes, by sorting (row, column) keys."""
        ids = np.insert(ids, lengths.cumsum(), self._separator_id)
        column_bits = len(self.layout.ngrams).bit_length()
        key_type = np.int32 if len(lengths) << column_bits < 2**31 else np.int64
        row_keys = (np.arange(len(lengths) + 1) << column_bits).astype(key_type)
        position_keys = np.repeat(row_keys[:-1], lengths + 1)

        keys_by_order = []
        nodes = np.full(len(ids), ROOT, np.int64)
        for depth, level in enumerate(self._levels):
            last_ids = ids[depth:]
            parents = nodes[: len(last_ids)]
            nodes = level.find_children(parents * self._radix + last_ids)
            columns = level.find_columns(parents, nodes, last_ids != self._separator_id)
            if np.ndim(columns):  # NO_COLUMN gives the key -1, which is dropped below.
                keys_by_order.append(position_keys[: len(last_ids)] | columns)

        keys = np.concatenate(keys_by_order)
        keys.sort()
        keys = keys[np.searchsorted(keys, key_type(0)) :]
        is_run_start = np.ones(len(keys) + 1, bool)
        np.not_equal(keys[1:], keys[:-1], out=is_run_start[1:-1])
        run_starts = np.flatnonzero(is_run_start)
        keys = keys.take(run_starts[:-1])
        indices = (keys & (1 << column_bits) - 1).astype(np.int32, copy=False)
        row_sizes = np.diff(np.searchsorted(keys, row_keys))
        return np.diff(run_starts).astype(dtype), indices, row_sizes

    def _build_result(self, data: NDArray, indices: NDArray, indptr: NDArray) -> Any:
        counts = build_counts(data, indices, indptr, self.layout)
        counts.has_canonical_format = True  # Saves SciPy a pass over the indices.
        return counts


def _map_nodes_to_columns(nodes: NDArray, mask: NDArray, size: int) -> NDArray | None:
    """Return the inverse of ``nodes`` for the columns in ``mask``, if there are any."""
    if not mask.any():
        return None
    table = np.full(size, NO_COLUMN, np.int32)
    table[nodes[mask]] = np.flatnonzero(mask)
    return table


def _make_rank_lookup(keys: NDArray, size: int) -> Callable[[NDArray], NDArray]:
    """Return a function from integers below ``size`` to 1-based ranks or `NO_NODE`."""
    if size <= MAX_TABLE_SIZE:
        table = np.full(size, NO_NODE, np.int64)
        table[keys] = np.arange(1, len(keys) + 1)
        return table.take
    padded_keys = np.concatenate([[-1], keys])

    def search_keys(queries: NDArray) -> NDArray:
        ranks = np.searchsorted(keys, queries, "right")
        return np.where(padded_keys[ranks] == queries, ranks, NO_NODE)

    return search_keys
