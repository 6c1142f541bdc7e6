"""Array operations that NumPy lacks, or has only in a slower form."""

import numpy as np
from numpy.typing import NDArray

from .upstream import csc_matvecs


def concatenate_ranges(starts: NDArray, sizes: NDArray) -> NDArray:
    """Concatenate ``range(start, start + size)`` for each start and size."""
    indices = (starts - sizes.cumsum() + sizes).repeat(sizes)
    indices += np.arange(len(indices))
    return indices


def find_unique(values: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return the sorted unique integers, the inverse indices and the counts."""
    if len(values) and values.min() >= 0 and values.max() < 4 * len(values):
        counts = np.bincount(values)  # Several times as fast as a sort.
        ranks = np.cumsum(counts > 0, dtype=np.int32) - 1
        unique_values = np.flatnonzero(counts)
        return unique_values, ranks.take(values), counts[unique_values]
    return np.unique(values, return_inverse=True, return_counts=True)


def sort_stably(keys: NDArray) -> tuple[NDArray, NDArray]:
    """Return the sorted keys and their stable order, faster than ``argsort``."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)) >> 63 - bits:
        return np.sort(keys), np.argsort(keys, kind="stable")
    packed = np.sort(keys.astype(np.int64, copy=False) << bits | np.arange(len(keys)))
    return packed >> bits, packed & (1 << bits) - 1


def add_rows(target: NDArray, rows: NDArray, vectors: NDArray) -> None:
    """Compute ``np.add.at(target, rows, vectors)`` for a C-contiguous 2-D target.

    SciPy's public sparse product cannot accumulate in place. Its private routine can,
    but validates no size or index, so they are validated here.
    """
    n_rows, width = target.shape
    if not target.flags.c_contiguous or vectors.shape != (*rows.shape, width):
        raise ValueError(f"Cannot add {vectors.shape} vectors to {target.shape} rows.")
    rows = rows.astype(np.intp, copy=False)
    if rows.view(np.uintp).max(initial=0) >= n_rows:  # A negative index wraps around.
        raise IndexError(f"A row index is outside the {n_rows} rows of the target.")
    indptr, ones = np.arange(rows.size + 1), np.ones(rows.size, target.dtype)
    csc_matvecs(n_rows, rows.size, width, indptr, rows, ones, vectors, target)
