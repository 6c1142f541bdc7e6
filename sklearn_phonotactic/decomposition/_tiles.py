"""Sparse counts rearranged into tiles, for batched matrix products.

A tile stacks B histories, padded to L successors, with n slots for utterances. The
likelihood of an utterance involves only the histories that it contains, so a
`SparseTile` gives each history its own utterances. When most utterances contain most
histories, a `DenseTile` shares one block of utterances among all its histories.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._utils.arrays import add_rows, concatenate_ranges
from .._utils.devices import (
    Array,
    convert_dtype,
    get_namespace,
    is_tensor,
    move_like,
    scatter_add,
    take_rows,
)
from ._background import Background

MAX_FLOAT32_TERMS = 256  # A longer float32 sum loses its small terms.
SAMPLED_ROWS = 32  # The rows from which the faster tile type is chosen.
TILE_OVERHEAD = 1 << 20  # The interpreter's cost per tile, in multiplications.

SPARSE_TILE_VALUES = 1 << 19  # Gathered vectors and logits should stay in cache.
MAX_SPARSE_LOGITS = 1 << 23
MIN_SLOTS = 256  # With fewer, the products of a very wide history are memory-bound.
WIDTH_RATIO = 1.4  # Histories within this ratio of widths are sorted by slot count.

PRODUCT_COLUMNS = 1024  # Enough for a fast product whose operands stay in cache.
MAX_PADDING = 64  # This many padding columns cost as much as another dense tile.
DEVICE_SCALE = 16  # A device multiplies both, to amortize its kernel launches.
# These three bound the scratch memory of a block of dense tiles.
MAX_BLOCK_ROWS, MAX_BLOCK_NNZ, MAX_BLOCK_LOGITS = 1024, 5 << 20, 6 << 20


class SparseTile(NamedTuple):
    """B histories, each with up to n utterances that contain it."""

    histories: NDArray  # (B,)
    columns: NDArray  # (B, L)
    offsets: NDArray  # (B, L, 1): m, and -inf in the padding
    rows: NDArray  # (B, n): the utterance in each slot
    totals: NDArray  # (B, n): its count of the history, and 0 in the padding
    counts: NDArray  # the non-zero counts
    cells: NDArray  # their flat indices into (B, L, n)
    slots: NDArray  # their flat indices into (B, n)

    def gather_factors(self, T: NDArray, W: NDArray) -> tuple[NDArray, NDArray]:
        """Return the tile's rows of T, as (B, L, K), and of W, as (B, n, K)."""
        return T.take(self.columns, axis=0), W.take(self.rows, axis=0)

    def compute_shifts(self, t: NDArray, w: NDArray) -> NDArray:
        """Return the dot products of the rows of T and W, as (B, L, n)."""
        return t @ w.mT

    def sum_weighted_logits(self, shifts: NDArray) -> NDArray:
        """Sum the shifts times the counts over each history, as (B, n)."""
        terms = shifts.take(self.cells) * self.counts
        return np.bincount(self.slots, terms, self.rows.size).reshape(self.rows.shape)

    def subtract_counts(self, expected_counts: NDArray) -> None:
        """Turn expected counts into residuals, in place."""
        expected_counts.ravel()[self.cells] -= self.counts

    def add_losses(self, total: NDArray, losses: NDArray) -> None:
        """Add each slot's loss to its utterance's entry in ``total``."""
        total += np.bincount(self.rows.ravel(), losses.ravel(), len(total))

    def add_grad_T(self, total: NDArray, residuals: NDArray, w: NDArray) -> None:
        """Add the residuals times W to the tile's rows of ``total``."""
        add_rows(total, self.columns, residuals @ w)

    def add_grad_W(
        self, total: NDArray, residuals: NDArray, t: NDArray, w: NDArray
    ) -> None:
        """Add the residuals times T to the tile's rows of ``total``. Overwrites w."""
        add_rows(total, self.rows, np.matmul(residuals.mT, t, out=w))


class DenseTile(NamedTuple):
    """B histories in n consecutive utterances, with the methods of `SparseTile`."""

    histories: NDArray  # (B,)
    columns: NDArray  # (B, L)
    offsets: NDArray  # (B, L, 1): m, and -inf in the padding
    block: slice  # the utterances
    totals: NDArray  # (B, n)
    counts: NDArray  # (B, L, n)
    product_columns: int

    @property
    def rows(self) -> NDArray:
        rows = np.arange(self.block.start, self.block.stop)
        return np.broadcast_to(rows, self.totals.shape)

    def gather_factors(self, T: NDArray, W: NDArray) -> tuple[NDArray, NDArray]:
        return T, W[self.block]  # A copy of a wide history's rows would be too large.

    def compute_shifts(self, t: NDArray, w: NDArray) -> NDArray:
        xp = get_namespace(t)
        dtype = xp.result_type(t, w)
        shifts = xp.empty(self.counts.shape, dtype=dtype, device=t.device)
        for columns, chunk in self._iter_column_chunks(shifts):
            xp.matmul(take_rows(t, columns), w.T, out=chunk)
        return shifts

    def sum_weighted_logits(self, shifts: NDArray) -> NDArray:
        if is_tensor(shifts):  # PyTorch's einsum would transpose both operands.
            return sum_successors(shifts * self.counts)
        dtype = _get_accumulator_dtype(shifts)
        return np.einsum("bln,bln->bn", shifts, self.counts, dtype=dtype)

    def subtract_counts(self, expected_counts: NDArray) -> None:
        expected_counts -= self.counts

    def add_losses(self, total: NDArray, losses: NDArray) -> None:
        total[self.block] += losses.sum(axis=0, dtype=total.dtype)

    def add_grad_T(self, total: NDArray, residuals: NDArray, w: NDArray) -> None:
        for columns, chunk in self._iter_column_chunks(residuals):
            scatter_add(total, columns, chunk @ w)

    def add_grad_W(
        self, total: NDArray, residuals: NDArray, t: NDArray, w: NDArray
    ) -> None:
        for columns, chunk in self._iter_column_chunks(residuals):
            total[self.block] += chunk.T @ take_rows(t, columns)

    def _iter_column_chunks(self, stack: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield chunks of the columns, each with a view of its values in ``stack``."""
        columns, values = self.columns.ravel(), stack.reshape(-1, stack.shape[2])
        for start in range(0, len(columns), self.product_columns):
            chunk = slice(start, start + self.product_columns)
            yield columns[chunk], values[chunk]


class DenseTiles:
    """Dense tiles that are rebuilt in each pass, so nothing is stored per count."""

    def __init__(self, counts: Array, background: Background) -> None:
        self.counts, self.stacks = counts, []
        self.scale = DEVICE_SCALE if is_tensor(counts) else 1
        for histories in _group_by_width(background.widths, self.scale):
            arrays = _stack_columns(background, histories)
            self.stacks.append((histories, *(move_like(a, counts) for a in arrays)))
        self.blocks = [slice(0, counts.shape[0])]
        if not is_tensor(counts):
            self.blocks = _split_rows(counts, int(background.widths.max()))

    def __iter__(self) -> Iterator[DenseTile]:
        for block in self.blocks:
            yield from self._iter_block_tiles(block)

    def _iter_block_tiles(self, block: slice) -> Iterator[DenseTile]:
        xp, width = get_namespace(self.counts), self.scale * PRODUCT_COLUMNS
        is_dense = is_tensor(self.counts)
        by_column = self.counts.T if is_dense else _transpose_block(self.counts, block)
        for histories, columns, offsets in self.stacks:
            counts = by_column[columns.ravel()]
            counts = counts if is_dense else counts.toarray()
            counts = counts.reshape(*columns.shape, -1)
            counts[xp.isinf(offsets[:, :, 0])] = 0
            totals = sum_successors(counts)
            yield DenseTile(histories, columns, offsets, block, totals, counts, width)
            del counts


type Tile = SparseTile | DenseTile
type Tiles = list[SparseTile] | DenseTiles


def build_tiles(counts: Array, background: Background, rank: int) -> Tiles:
    """Tile counts of free columns, for a subspace of ``rank`` dimensions."""
    if is_tensor(counts):
        return DenseTiles(counts, background) if len(counts) else []
    if not counts.nnz:
        return []
    if _is_dense_faster(counts, background, rank):
        return DenseTiles(counts, background)
    return build_sparse_tiles(counts, background, rank)


def sum_successors(stack: NDArray) -> NDArray:
    """Sum a (B, L, n) array over L."""
    sums = stack.sum(axis=1, dtype=_get_accumulator_dtype(stack))
    return convert_dtype(sums, stack.dtype)


def build_sparse_tiles(
    counts: csr_array, background: Background, rank: int
) -> list[SparseTile]:
    """Tile each history with only the utterances that contain it."""
    # Sort the entries by history, then by utterance. A run of equal keys is a "pair".
    keys = background.histories[counts.indices].astype(np.int64) << 32
    keys |= np.arange(counts.nnz)
    keys.sort()
    order, histories = keys & 0xFFFFFFFF, keys >> 32
    rows = np.arange(counts.shape[0]).repeat(np.diff(counts.indptr))[order]
    values = counts.data[order]
    successors = background.successor_indices[counts.indices[order]]

    pair_bounds = _find_run_bounds(histories << 32 | rows)
    pair_rows, pair_sizes = rows[pair_bounds[:-1]], np.diff(pair_bounds)
    pair_totals = np.add.reduceat(values, pair_bounds[:-1])
    history_bounds = _find_run_bounds(histories[pair_bounds[:-1]])
    present = histories[pair_bounds[history_bounds[:-1]]]

    tiles = []
    for plan in _plan_tiles(history_bounds, background.widths[present], rank):
        columns, offsets = _stack_columns(background, present[plan.history_indices])
        pairs, is_pair = _pad_ranges(plan.first_pairs, plan.pair_counts)
        (n_histories, width), n_slots = columns.shape, pairs.shape[1]
        first_entries = pair_bounds[plan.first_pairs]
        n_entries = pair_bounds[plan.first_pairs + plan.pair_counts] - first_entries
        entries = concatenate_ranges(first_entries, n_entries)
        slots = np.arange(pairs.size).repeat((pair_sizes[pairs] * is_pair).ravel())
        cell_offsets = (np.arange(n_histories) * (width - 1)).repeat(n_entries)
        tile = SparseTile(
            histories=present[plan.history_indices],
            columns=columns,
            offsets=offsets,
            rows=pair_rows[pairs],
            totals=pair_totals[pairs] * is_pair,
            counts=values[entries],
            cells=(cell_offsets + successors[entries]) * n_slots + slots,
            slots=slots.astype(np.int32),
        )
        tiles.append(tile)
    return tiles


def _is_dense_faster(counts: csr_array, background: Background, rank: int) -> bool:
    """Compare the costs of a pass, estimated from a sample of the rows.

    The coefficients were measured, in units of one multiplication in a large product.
    """
    n_rows, widths = counts.shape[0], background.widths
    if n_rows < SAMPLED_ROWS:  # Too few to amortize reading all of T.
        return False
    sample = np.arange(0, n_rows, -(-n_rows // SAMPLED_ROWS))
    sizes = np.diff(counts.indptr)[sample]
    columns = counts.indices[concatenate_ranges(counts.indptr[sample], sizes)]
    pairs = np.sort(sample.repeat(sizes) << 32 | background.histories[columns])
    present = pairs[np.diff(pairs, prepend=-1) > 0] & 0xFFFFFFFF
    sparse = widths[present].sum(dtype=float) * (rank + 36) + len(present) * 18 * rank
    sparse *= n_rows / len(sample)
    sparse += 128 * counts.nnz  # Building the tiles, amortized over a few passes.
    dense = len(background.free_columns) * (n_rows * (rank + 55) + 8 * rank)
    return bool(dense + 4 * TILE_OVERHEAD < sparse)


class _TilePlan(NamedTuple):
    history_indices: NDArray
    first_pairs: NDArray
    pair_counts: NDArray


def _plan_tiles(bounds: NDArray, widths: NDArray, rank: int) -> Iterator[_TilePlan]:
    """Split large histories and stack small ones. ``bounds`` delimits their pairs."""
    sizes = np.diff(bounds)
    order = np.lexsort((-sizes, -(np.log(widths) // np.log(WIDTH_RATIO))))
    while len(order):
        size, width = int(sizes[order[0]]), int(widths[order[0]])
        max_slots = max(SPARSE_TILE_VALUES // (rank + width), MIN_SLOTS)
        max_slots = max(min(max_slots, MAX_SPARSE_LOGITS // width), 1)
        if size > max_slots:
            splits = np.linspace(0, size, -(-size // max_slots) + 1, dtype=int)
            for start, stop in pairwise(bounds[order[0]] + splits):
                yield _TilePlan(order[:1], np.array([start]), np.array([stop - start]))
            order = order[1:]
            continue
        max_depth = SPARSE_TILE_VALUES // (size * (rank + width) + width * rank) + 1
        window = order[:max_depth]
        stack = window[: _choose_stack_depth(sizes[window], widths[window], rank)]
        yield _TilePlan(stack, bounds[stack], sizes[stack])
        order = order[len(stack) :]


def _choose_stack_depth(sizes: NDArray, widths: NDArray, rank: int) -> int:
    """Return the number of leading histories that minimizes padding and overhead."""
    depth = np.arange(1, len(sizes) + 1)
    size, width = np.maximum.accumulate(sizes), np.maximum.accumulate(widths)
    # Copying a vector costs about as much as eight dot products with it.
    cost = depth * (size + 8) * (width + 8) + TILE_OVERHEAD / (rank + 8)
    cost /= ((sizes + 8) * (widths + 8)).cumsum()
    n_values = depth * (size * (rank + width) + width * rank)
    cost[1:][n_values[1:] > SPARSE_TILE_VALUES] = np.inf
    return int(cost.argmin()) + 1


def _group_by_width(widths: NDArray, scale: int) -> Iterator[NDArray]:
    """Yield groups of histories that fill one product with little padding."""
    order = np.argsort(-widths, kind="stable")[: np.count_nonzero(widths)]
    while len(order):
        width = widths[order[0]]
        window = order[: max(scale * PRODUCT_COLUMNS // width, 1)]
        group = window[(width - widths[window]).cumsum() <= scale * MAX_PADDING]
        yield group
        order = order[len(group) :]


def _split_rows(counts: csr_array, max_width: int) -> list[slice]:
    """Split the rows into the fewest even blocks that satisfy the block limits."""
    min_load = max(1 / MAX_BLOCK_ROWS, max_width / MAX_BLOCK_LOGITS)
    loads = np.maximum(np.diff(counts.indptr) / MAX_BLOCK_NNZ, min_load).cumsum()
    thresholds = np.linspace(0, loads[-1], int(np.ceil(loads[-1])) + 1)
    splits = np.unique(np.searchsorted(loads, thresholds, "right"))
    return [slice(*bounds) for bounds in pairwise(splits.tolist())]


def _transpose_block(counts: csr_array, block: slice) -> csr_array:
    """Return ``counts[block].T`` as CSR, without first copying the block."""
    indptr = counts.indptr[block.start : block.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    # The constructor would copy views of much larger arrays.
    view = csr_array((len(indptr) - 1, counts.shape[1]), dtype=counts.dtype)
    view.data, view.indices = counts.data[entries], counts.indices[entries]
    view.indptr = indptr - indptr[0]
    return view.tocsc().T


def _stack_columns(
    background: Background, histories: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the free columns as (B, L), and m as (B, L, 1), -inf in the padding."""
    starts, widths = background.starts[histories], background.widths[histories]
    indices, mask = _pad_ranges(starts, widths)
    columns = background.free_columns[indices]
    return columns, np.where(mask, background.log_prob[columns], -np.inf)[:, :, None]


def _pad_ranges(starts: NDArray, sizes: NDArray) -> tuple[NDArray, NDArray]:
    """Return one range per row, padded with its start, and the mask of non-padding."""
    steps = np.arange(sizes.max())
    mask = steps < sizes[:, None]
    return starts[:, None] + steps * mask, mask


def _get_accumulator_dtype(stack: NDArray) -> type | None:
    # PyTorch sums pairwise, which is accurate at any length.
    is_long = stack.shape[1] > MAX_FLOAT32_TERMS and not is_tensor(stack)
    return np.float64 if is_long else None


def _find_run_bounds(values: NDArray) -> NDArray:
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
