"""Conversion of a batch that contains lattices to a matrix of expected counts."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import chain, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from .._utils.arrays import find_unique
from .._utils.errors import InputError, Parameter, PythonAdvice
from .._utils.parallel import open_parallel_map
from .._utils.tokens import encode_characters, encode_utterances, list_samples
from ..lattice._graphs import (
    EPSILON_LABEL,
    Arcs,
    compute_arc_scores,
    concatenate_graphs,
)
from ..lattice._lattice import Lattice
from ._corpus import (
    Corpus,
    add_boundary_tokens,
    find_boundary_ids,
    remap_tokens,
    split_into_blocks,
)
from ._counter import NgramCounter
from ._dense_counts import reject_dense_counts
from ._expansion import (
    SEGMENT_ARCS,
    THRESHOLDS,
    ExpansionError,
    NgramLevel,
    expand_ngrams,
)
from ._layout import PADDING, compute_orders
from ._token_rules import check_token_rules

BLOCK_ARCS = 100_000
PRUNING_ADVICE = PythonAdvice(" Or use Lattice.prune, or lower from_ctc(beam=).")


class ExpectedCounts(NamedTuple):
    """Counts whose columns are the padded ``ngrams``, sorted by order and token."""

    counts: csr_array
    ngrams: NDArray
    tokens: list[str]
    unigram_counts: csr_array | None = None

    def count_tokens(self) -> csr_array:
        """Return the unigrams, or else the last tokens of the lowest order."""
        if self.unigram_counts is not None:
            return self.unigram_counts
        orders = compute_orders(self.ngrams)
        last_ids = self.ngrams[:, orders.min() - 1]
        columns = np.flatnonzero((orders == orders.min()) & (last_ids >= 0))
        entries = np.ones(len(columns)), (columns, last_ids[columns])
        return self.counts @ csr_array(entries, (len(orders), len(self.tokens)))


@dataclass(frozen=True)
class LatticeCounter:
    """Computes expected n-gram counts with fixed settings."""

    orders: Sequence[int]  # The lowest and the highest.
    scale: float
    token_map: Mapping[str, str]
    ignore: Set[str]
    boundaries: bool = False
    precision: str = "float32"  # A key of THRESHOLDS.
    trie: NgramCounter | None = None  # If given, only its histories are extended.
    check_rules: bool = False  # Whether token_map and ignore must match the input.
    analyzer: str = "token"

    def apply_rules(self, tokens: Sequence[str]) -> tuple[list[str], NDArray]:
        """Return `remap_tokens` of the input's inventory."""
        # Any character may be absent from a corpus, as digits often are.
        if self.check_rules and self.analyzer == "token":
            check_token_rules(tokens, self.token_map, self.ignore)
        return remap_tokens(tokens, self.token_map, self.ignore)

    def count_lattices(
        self, lattices: list[Lattice], n_jobs: int | None
    ) -> ExpectedCounts:
        """Return the expected count of every n-gram in each lattice."""
        inventories = {id(lattice.tokens): lattice.tokens for lattice in lattices}
        input_tokens = list(set().union(*inventories.values()))
        tokens, ids = self.apply_rules(input_tokens)
        boundary_ids = None
        if self.boundaries:
            tokens, new_ids = add_boundary_tokens(tokens)
            ids = np.pad(new_ids, (0, 1), constant_values=EPSILON_LABEL)[ids]
            boundary_ids = find_boundary_ids(tokens)
        token_ids = dict(zip(input_tokens, ids.tolist(), strict=True))
        find_children = self.trie.make_child_lookup(tokens) if self.trie else None
        options = len(tokens), self.orders[1], THRESHOLDS[self.precision], find_children

        def count_block(rows: range) -> list[list[NgramLevel]]:
            try:
                block = lattices[rows.start : rows.stop]
                arcs, scores = self._concatenate_arcs(block, token_ids, boundary_ids)
                return [expand_ngrams(arcs, scores, *options)]
            except ExpansionError:
                if len(rows) == 1:
                    raise InputError(
                        t"Lattice {rows[0]} has too many histories to count at order "
                        t"{self.orders[1]}. Lower the order, or raise "
                        t"{Parameter('lattice_scale')}.{PRUNING_ADVICE}"
                    ) from None
            middle = len(rows) // 2
            return count_block(rows[:middle]) + count_block(rows[middle:])

        sizes = np.array([len(lattice.labels) for lattice in lattices])
        with open_parallel_map(n_jobs) as parallel_map:
            results = parallel_map(count_block, _split_batch(sizes))
            blocks = [*chain.from_iterable(results)]
        return self._merge_blocks(blocks, tokens)

    def _concatenate_arcs(
        self, block: list[Lattice], token_ids: dict[str, int], boundary_ids: Any
    ) -> tuple[Arcs, NDArray]:
        """Return all arcs, labeled by ``token_ids``, and their weighted scores."""
        graphs = [lattice._get_arcs() for lattice in block]
        inventories = [lattice.tokens for lattice in block]
        gap = 3 if self.boundaries else 1  # Boundary arcs need two more nodes.
        arcs, tokens = concatenate_graphs(graphs, inventories, gap)
        weights = self.scale * np.array([lattice._get_weights() for lattice in block])
        sizes = np.array([len(lattice.labels) for lattice in block])
        scores = compute_arc_scores(arcs, *np.repeat(weights.T, sizes, axis=1))
        ids = np.array([*map(token_ids.__getitem__, tokens), EPSILON_LABEL], np.int32)
        arcs = arcs._replace(labels=ids[arcs.labels])
        if self.boundaries:
            return _add_boundary_arcs(arcs, scores, sizes, boundary_ids)
        return arcs, scores

    def _merge_blocks(
        self, blocks: list[list[NgramLevel]], tokens: list[str]
    ) -> ExpectedCounts:
        """Build one matrix, with a column for each n-gram. This empties the blocks."""
        low, high = self.orders
        n_rows = sum(len(block[0].group_sizes) for block in blocks)
        row_starts, columns = np.arange(n_rows + 1), np.zeros(n_rows, np.int32)
        ngrams = np.full((1, high), PADDING, np.int32)
        radix, matrices, ngrams_by_order = max(len(tokens), 1), [], []
        for depth in range(high):
            levels = (block.pop(0) for block in blocks)
            sizes, last_ids, counts = map(np.concatenate, zip(*levels, strict=True))
            keys = np.repeat(columns * np.int64(radix), sizes)
            keys += last_ids
            unique_keys, columns, _ = find_unique(keys)
            del keys, last_ids  # They have an entry for each count.
            ngrams = ngrams[unique_keys // radix]
            ngrams[:, depth] = unique_keys % radix
            row_starts = np.append(0, sizes.cumsum())[row_starts]
            indptr = row_starts.astype(np.min_scalar_type(-len(counts) - 1))
            matrices.append(csr_array((counts, columns, indptr), (n_rows, len(ngrams))))
            ngrams_by_order.append(ngrams)

        # An inventory may have tokens that only lattices outside this batch use.
        used = np.setdiff1d(np.concatenate(ngrams_by_order), PADDING)
        ngrams = np.concatenate(ngrams_by_order[low - 1 :])
        ngrams = np.where(
            ngrams < 0, PADDING, used.searchsorted(ngrams).astype(np.int32)
        )
        matrix = hstack(matrices[low - 1 :], "csr")
        unigrams = matrices[0]
        ids = used.searchsorted(ngrams_by_order[0][:, 0])[unigrams.indices]
        unigrams = csr_array((unigrams.data, ids, unigrams.indptr), (n_rows, len(used)))
        return ExpectedCounts(matrix, ngrams, [tokens[i] for i in used], unigrams)


def read_utterances(
    X: Any, counter: LatticeCounter, n_jobs: int | None = None
) -> Corpus | ExpectedCounts:
    """Return the remapped tokens of ``X`` or, if it contains a lattice, its counts."""
    samples = list_samples(X)
    if counter.analyzer == "char":
        corpus = Corpus(*encode_characters(samples))
        return corpus.remap_ids(*counter.apply_rules(corpus.tokens))
    is_lattice = [issubclass(cls, Lattice) for cls in set(map(type, samples))]
    if not any(is_lattice):
        reject_dense_counts(samples)
        corpus = Corpus(*encode_utterances(samples))
        return corpus.remap_ids(*counter.apply_rules(corpus.tokens))
    if not all(is_lattice):  # Validate first, so that errors give the index in X.
        encode_utterances(["" if isinstance(s, Lattice) else s for s in samples])
    samples = [
        s if isinstance(s, Lattice) else Lattice.from_nbest([s]) for s in samples
    ]
    return counter.count_lattices(samples, n_jobs)


def _split_batch(sizes: NDArray) -> list[range]:
    """Return blocks of lattices. A long one is alone, so that it can be segmented."""
    starts = {rows.start for rows in split_into_blocks(sizes, BLOCK_ARCS)}
    long_rows = np.flatnonzero(sizes > SEGMENT_ARCS)
    bounds = sorted(
        {*starts, *long_rows.tolist(), *(long_rows + 1).tolist(), len(sizes)}
    )
    return list(starmap(range, pairwise(bounds)))


def _add_boundary_arcs(
    arcs: Arcs, scores: NDArray, sizes: NDArray, boundary_ids: NDArray
) -> tuple[Arcs, NDArray]:
    """Add a first and a last arc to each lattice, as epsilons if it has no token."""
    ends = sizes.cumsum()
    starts = ends - sizes
    has_token = np.maximum.reduceat(arcs.labels, starts) != EPSILON_LABEL
    boundaries = np.where(has_token[:, None], boundary_ids, EPSILON_LABEL).ravel()
    indices = np.column_stack([starts, ends]).ravel()
    nodes = np.column_stack([arcs.sources[starts], arcs.targets[ends - 1] + 1]).ravel()
    sources = np.insert(arcs.sources + 1, indices, nodes)
    targets = np.insert(arcs.targets + 1, indices, nodes + 1)
    labels = np.insert(arcs.labels, indices, boundaries)
    scores = np.insert(scores, indices, 0)
    return Arcs(sources, targets, labels, scores, np.zeros(len(scores))), scores
