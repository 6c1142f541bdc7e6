"""Expected n-gram counts of lattices, computed with sparse matrix products.

Each row of the matrix ``forward`` is one history of one lattice. Its entry in column n
is the probability that a path reaches node n with that history as its last tokens.
Multiplying by the arc probabilities extends every history by one token.
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from .._utils.arrays import find_unique, sort_stably
from ..lattice._forward_backward import ForwardBackward
from ..lattice._graphs import EPSILON_LABEL, Arcs
from ._corpus import split_into_blocks
from ._counter import NO_NODE, ROOT, ChildLookup

# For each output dtype, the probability below which a term is dropped.
THRESHOLDS = {"float32": 1e-5, "float64": 1e-15}
SMALL_LATTICE_ARCS = 500  # Up to this size, the float64 threshold applies to any dtype.
SEGMENT_ARCS = 50_000
MAX_ENTRIES = 50_000_000
BLOCK_MULTIPLICATIONS = 4_000_000
MAX_MULTIPLICATIONS = 2_000_000_000


class ExpansionError(ValueError):
    """A product exceeds `MAX_ENTRIES` or `MAX_MULTIPLICATIONS`."""


class NgramLevel(NamedTuple):
    """The n-grams of one order, grouped by their prefix."""

    group_sizes: NDArray  # One per n-gram of the previous order, or else per lattice.
    last_ids: NDArray
    counts: NDArray


def expand_ngrams(
    arcs: Arcs,
    scores: NDArray,
    n_tokens: int,
    max_order: int,
    threshold: float,
    find_children: ChildLookup | None,
) -> list[NgramLevel]:
    """Return the n-grams of each order in concatenated canonical graphs.

    With ``find_children``, only the histories in its trie are extended.
    """
    schedule = ForwardBackward(arcs.sources, arcs.targets)
    transition_probs, node_posteriors = schedule.compute_posteriors(scores)
    n_nodes, is_final = len(node_posteriors), schedule.out_degrees == 0

    def build_transitions(rows: NDArray, columns: NDArray, width: int) -> csr_array:
        indptr = np.append(0, np.bincount(arcs.sources[rows], None, n_nodes).cumsum())
        return _build_csr(transition_probs[rows], columns, indptr, width)

    token_arcs = np.flatnonzero(arcs.labels != EPSILON_LABEL)
    epsilons = np.flatnonzero((arcs.labels == EPSILON_LABEL) & ~is_final[arcs.targets])
    labels, targets = arcs.labels[token_arcs], arcs.targets[token_arcs]
    node_offsets = np.append(0, np.flatnonzero(is_final) + 1)

    is_small = np.diff(arcs.sources.searchsorted(node_offsets)) <= SMALL_LATTICE_ARCS
    thresholds = np.where(is_small, THRESHOLDS["float64"], threshold)
    thresholds = thresholds.repeat(np.diff(node_offsets))

    epsilon_powers = []
    if max_order > 1:
        # The epsilon closure of E is (I + E)(I + E²)(I + E⁴)...
        power = build_transitions(epsilons, arcs.targets[epsilons], n_nodes)
        while power.nnz:
            epsilon_powers.append(power)
            power = _multiply_in_blocks(power, power, thresholds)
        # The columns of transitions are the sorted unique (label, target) pairs.
        keys, order = sort_stably(labels * np.int64(n_nodes) + targets)
        is_new = np.diff(keys, prepend=-1) > 0
        pair_ids = np.empty(len(keys), np.int32)
        pair_ids[order] = is_new.cumsum(dtype=np.int32) - 1
        pair_labels, pair_targets = labels[order[is_new]], targets[order[is_new]]
        transitions = build_transitions(token_arcs, pair_ids, len(pair_labels))
    emissions = build_transitions(token_arcs, labels, n_tokens)

    def expand_starts(forward: csr_array) -> list[NgramLevel]:
        """Return the n-grams that start at the nodes in each row of ``forward``."""
        levels, trie_nodes = [], np.full(forward.shape[0], ROOT, np.int64)
        for depth in range(max_order - 1):
            forward = _multiply_in_blocks(forward, transitions, thresholds)
            level, forward = _split_rows(forward, pair_labels, pair_targets, n_nodes)
            levels.append(level)
            if find_children:
                parents = trie_nodes.repeat(level.group_sizes)
                trie_nodes = find_children(depth, parents, level.last_ids)
                if (is_unknown := trie_nodes == NO_NODE).any():
                    forward.data[is_unknown.repeat(np.diff(forward.indptr))] = 0
                    forward.eliminate_zeros()
            for power in epsilon_powers:
                forward = forward + _multiply_in_blocks(forward, power, thresholds)
        counts = _multiply_in_blocks(forward, emissions, thresholds)
        counts.sort_indices()
        levels.append(NgramLevel(np.diff(counts.indptr), counts.indices, counts.data))
        return levels

    def select_starts(nodes: range) -> csr_array:
        posteriors, indptr = node_posteriors[nodes], np.array([0, len(nodes)])
        return _build_csr(posteriors, np.asarray(nodes), indptr, n_nodes)

    if len(node_offsets) > 2 or len(scores) <= SEGMENT_ARCS:
        return expand_starts(
            _build_csr(node_posteriors, np.arange(n_nodes), node_offsets, n_nodes)
        )
    # The pairs of a history and a node grow with the length, and the n-grams do not.
    segments = map(select_starts, split_into_blocks(schedule.out_degrees, SEGMENT_ARCS))
    return reduce(partial(_add_levels, n_tokens), map(expand_starts, segments))


def _add_levels(n_tokens: int, *terms: list[NgramLevel]) -> list[NgramLevel]:
    """Return the sum of the n-grams of several segments of one lattice."""
    result, prefix_count = [], 1
    prefix_ids = np.zeros(len(terms), np.int32)
    for levels in zip(*terms, strict=True):
        sizes, last_ids, counts = map(np.concatenate, zip(*levels, strict=True))
        keys = np.repeat(prefix_ids * np.int64(n_tokens), sizes) + last_ids
        keys, prefix_ids, _ = find_unique(keys)
        if len(keys) > MAX_ENTRIES:
            raise ExpansionError
        prefixes, last_ids = np.divmod(keys, n_tokens)
        sizes, prefix_count = np.bincount(prefixes, minlength=prefix_count), len(keys)
        counts = np.bincount(prefix_ids, counts)
        result.append(NgramLevel(sizes, last_ids.astype(np.int32), counts))
    return result


def _split_rows(
    matrix: csr_array, labels: NDArray, targets: NDArray, n_nodes: int
) -> tuple[NgramLevel, csr_array]:
    """Split each row over (label, target) pairs into one row over nodes per label."""
    matrix.sort_indices()
    labels = labels.take(matrix.indices)
    is_row_start = np.ones(len(labels) + 1, bool)
    np.not_equal(labels[1:], labels[:-1], out=is_row_start[1:-1])
    is_row_start[matrix.indptr] = True
    indptr = np.flatnonzero(is_row_start)
    forward = _build_csr(matrix.data, targets.take(matrix.indices), indptr, n_nodes)
    group_sizes = np.diff(is_row_start.cumsum(dtype=np.int32).take(matrix.indptr))
    counts = forward @ np.ones(n_nodes)
    return NgramLevel(group_sizes, labels.take(indptr[:-1]), counts), forward


def _multiply_in_blocks(a: csr_array, b: csr_array, thresholds: NDArray) -> csr_array:
    """Multiply in blocks of rows, so that negligible terms never fill the memory."""
    entry_costs = np.diff(b.indptr).take(a.indices)
    if (total_cost := int(entry_costs.sum())) > MAX_MULTIPLICATIONS:
        raise ExpansionError
    if total_cost <= min(BLOCK_MULTIPLICATIONS, MAX_ENTRIES):
        return _multiply_and_prune(a, b, thresholds)
    row_costs = np.diff(np.append(0, entry_costs.cumsum()).take(a.indptr))
    blocks, n_entries = [], 0
    for rows in split_into_blocks(row_costs, BLOCK_MULTIPLICATIONS):
        block = a[rows.start : rows.stop]
        # The copy releases the memory of the dropped terms.
        blocks.append(_multiply_and_prune(block, b, thresholds).copy())
        if (n_entries := n_entries + blocks[-1].nnz) > MAX_ENTRIES:
            raise ExpansionError
    return vstack(blocks, "csr")


def _multiply_and_prune(a: csr_array, b: csr_array, thresholds: NDArray) -> csr_array:
    product = a @ b
    if product.data.min(initial=1) < thresholds.max():
        row_thresholds = thresholds[a.indices.take(a.indptr[:-1], mode="clip")]
        product.data[product.data < row_thresholds.repeat(np.diff(product.indptr))] = 0
        product.eliminate_zeros()
    return product


def _build_csr(
    data: NDArray, indices: NDArray, indptr: NDArray, width: int
) -> csr_array:
    structure = (array.astype(np.int32, copy=False) for array in (indices, indptr))
    return csr_array((data, *structure), (len(indptr) - 1, width))
