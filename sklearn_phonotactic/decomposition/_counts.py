"""Counts as CSR arrays for NumPy, and as dense blocks on a PyTorch device.

On a GPU, dense products are faster than sparse ones at the densities of n-gram counts.
A block is column-major, since a tile gathers whole columns.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._utils.devices import (
    Array,
    get_free_memory,
    get_namespace,
    is_tensor,
    move_like,
    to_device,
    to_numpy,
)
from .._utils.partitions import Partition, PartitionedMatrix

MAX_BLOCK_ROWS, MAX_BLOCK_CELLS = 1 << 15, 1 << 28
SCRATCH_COPIES = 10  # Of one block, including float64 temporaries.
RESIDENT_COPIES = 3  # The raw, the weighted and the compressed counts of a block.
SCRATCH_FRACTION, RESIDENT_FRACTION = 0.3, 0.4  # Of the device's free memory.


class DevicePartition(Partition):
    """Consecutive rows of another partition, as a dense block on a device."""

    def __init__(
        self, source: Partition, rows: slice, device: str, is_resident: bool
    ) -> None:
        self.source, self.rows, self.device = source, rows, device
        self.is_resident, self._block = is_resident, None

    def load_counts(self) -> Array:
        if self._block is not None:
            return self._block
        counts = self.source.load_counts()
        indptr = counts.indptr[self.rows.start : self.rows.stop + 1]
        values, columns = (
            to_device(array[indptr[0] : indptr[-1]], self.device)
            for array in (counts.data, counts.indices)
        )
        xp, sizes = get_namespace(values), move_like(np.diff(indptr), values)
        block = values.new_zeros((counts.shape[1], len(sizes))).T
        block[xp.repeat_interleave(sizes), columns] = values
        self._block = block if self.is_resident else None
        return block


def move_to_device(matrix: PartitionedMatrix, device: str) -> PartitionedMatrix:
    """Split into dense blocks. Those that do not fit are transferred in every pass."""
    if matrix.executor:
        raise ValueError(
            f"device={device!r} cannot be used with counts on a Dask cluster. Set "
            "device=None, or create the ShardedCounts without a client."
        )
    n_rows, n_columns = matrix.shape
    free_cells = get_free_memory(device) / matrix.dtype.itemsize
    block_cells = min(SCRATCH_FRACTION * free_cells / SCRATCH_COPIES, MAX_BLOCK_CELLS)
    max_rows = int(np.clip(block_cells // n_columns, 1, MAX_BLOCK_ROWS))
    resident_rows = RESIDENT_FRACTION * free_cells / RESIDENT_COPIES / n_columns
    partitions, row_slices = [], []
    for source, source_slice in zip(matrix.partitions, matrix.row_slices, strict=True):
        source_rows = range(n_rows)[source_slice]
        n_blocks = -(-len(source_rows) // max_rows)
        for bounds in pairwise(
            np.linspace(0, len(source_rows), n_blocks + 1, dtype=int)
        ):
            block, rows = slice(*bounds), source_rows[slice(*bounds)]
            resident_rows -= len(rows)
            partitions.append(
                DevicePartition(source, block, device, resident_rows >= 0)
            )
            row_slices.append(slice(rows.start, rows.stop, rows.step))
    return replace(matrix, partitions=partitions, row_slices=row_slices, device=device)


def scale_rows(counts: Array, weights: NDArray) -> Array:
    """Multiply each row by its weight."""
    if (weights == 1).all():
        return counts
    if is_tensor(counts):
        return counts * move_like(weights, counts)[:, None]
    values = counts.data * weights.repeat(np.diff(counts.indptr))
    return csr_array((values, counts.indices, counts.indptr), shape=counts.shape)


def sum_columns(counts: Array) -> NDArray:
    """Return the total of each column, in float64."""
    if is_tensor(counts):
        return to_numpy(counts.sum(axis=0, dtype=get_namespace(counts).float64))
    totals = np.bincount(counts.indices, counts.data, counts.shape[1])
    return totals.astype(float, copy=False)


def count_row_entries(counts: Array) -> NDArray:
    """Return the number of stored values in each row, which its cost follows."""
    if is_tensor(counts):
        return np.full(len(counts), counts.shape[1])
    return np.diff(counts.indptr)


def select_rows(counts: Array, rows: NDArray | slice) -> Array:
    """Return ``counts[rows]``, and keep a block column-major."""
    return counts.T[:, rows].T if is_tensor(counts) else counts[rows]


def drop_empty_rows(counts: Array) -> tuple[Array, NDArray]:
    """Return the nonempty rows, and their indices. CSR values are not copied."""
    is_dense = is_tensor(counts)
    rows = np.flatnonzero(
        to_numpy(counts.any(1)) if is_dense else np.diff(counts.indptr)
    )
    if len(rows) == counts.shape[0]:
        return counts, rows
    if is_dense:
        return select_rows(counts, rows), rows
    arrays = counts.data, counts.indices, counts.indptr[np.append(rows, -1)]
    return csr_array(arrays, shape=(len(rows), counts.shape[1])), rows
