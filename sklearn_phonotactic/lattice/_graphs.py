"""Validation, topological sorting and concatenation of weighted acyclic graphs.

In a *canonical* graph, nodes are numbered in topological order from the start at 0 to
the single end, every arc is on a complete path, and arcs are sorted by source.
"""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from .._utils.arrays import sort_stably

EPSILON_LABEL = -1
MAX_ARCS = 10_000_000
MAX_SCORE = 1e100  # Sums of scores must stay finite.
TOO_MANY_ARCS_MESSAGE = f"the lattice has over {MAX_ARCS:,} arcs. Prune or split it."


class Arcs(NamedTuple):
    """Arrays of shape (n_arcs,). A label is a token index or `EPSILON_LABEL`."""

    sources: NDArray
    targets: NDArray
    labels: NDArray
    acoustic: NDArray
    language: NDArray

    def select_rows(self, rows: NDArray) -> Arcs:
        """Return the arcs that an index array or a mask selects."""
        return Arcs(*[column[rows] for column in self])


class GraphError(ValueError):
    """An invalid graph, with its index in the batch and the invalid arc's, if any."""

    def __init__(self, problem: str, graph: int = 0, arc: int | None = None) -> None:
        super().__init__(problem)
        self.graph, self.arc = graph, arc


def canonicalize_graphs(arcs: Arcs, starts: NDArray, ends: NDArray) -> list[Arcs]:
    """Validate a batch of graphs, and return each in canonical form.

    Graph ``i`` has the nodes ``ends[i - 1] + 1`` to ``ends[i]``. No arc leaves an end.
    """
    graph_ids = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=-1))

    def reject_arcs(is_invalid: NDArray, problem: str) -> None:
        if is_invalid.any():
            arc = int(is_invalid.argmax())
            raise GraphError(problem, int(graph_ids[arcs.sources[arc]]), arc)

    reject_arcs(
        ~(np.maximum(arcs.acoustic, arcs.language) < MAX_SCORE),
        "an arc's score is NaN, infinite or too large for a log-likelihood.",
    )
    adjacency = _build_adjacency(arcs, len(graph_ids))
    components = connected_components(adjacency, connection="strong")[1]
    reject_arcs(
        components.take(arcs.sources) == components.take(arcs.targets),
        "an arc is on a cycle, and a lattice must be acyclic.",
    )
    ranks = _rank_topologically(arcs, components, graph_ids, ends)
    is_finite = np.minimum(arcs.acoustic, arcs.language) > -MAX_SCORE
    arcs = arcs if is_finite.all() else arcs.select_rows(is_finite)
    on_path = _find_nodes_on_paths(arcs, starts, ends)
    if not on_path[starts].all():
        index = int(on_path[starts].argmin())
        raise GraphError("no path leads from the start to a final node.", index)
    if not on_path.all():
        arcs = arcs.select_rows(on_path[arcs.sources] & on_path[arcs.targets])
        ranks = (np.bincount(ranks, on_path).cumsum() - 1).astype(int)[ranks]

    source_ranks, order = sort_stably(ranks.take(arcs.sources))
    arcs = arcs.select_rows(order)
    node_ids = (ranks - ranks[starts].take(graph_ids)).astype(np.int32)
    arcs = Arcs(node_ids.take(arcs.sources), node_ids.take(arcs.targets), *arcs[2:])
    offsets = np.append(source_ranks.searchsorted(ranks[starts]), len(order))
    if (arc_counts := np.diff(offsets)).max() > MAX_ARCS:
        raise GraphError(TOO_MANY_ARCS_MESSAGE, int(arc_counts.argmax()))
    for column in arcs:
        column.flags.writeable = False
    slices = list(map(slice, offsets[:-1].tolist(), offsets[1:].tolist(), strict=True))
    columns = (map(column.__getitem__, slices) for column in arcs)
    return list(map(Arcs, *columns, strict=True))


def _rank_topologically(
    arcs: Arcs, components: NDArray, graph_ids: NDArray, ends: NDArray
) -> NDArray:
    """Permute each acyclic graph's node numbers so that every arc ascends.

    SciPy labels strong components in reverse topological order, one graph after
    another. That is undocumented, so it is verified, with `graphlib` as the fallback.
    """
    first_nodes, last_nodes = np.r_[0, ends[:-1] + 1][graph_ids], ends[graph_ids]
    ranks = first_nodes + last_nodes - components
    in_range = ((first_nodes <= ranks) & (ranks <= last_nodes)).all()
    if in_range and (ranks.take(arcs.sources) < ranks.take(arcs.targets)).all():
        return ranks
    sorter = TopologicalSorter[int](dict.fromkeys(range(len(graph_ids)), ()))
    for source, target in np.column_stack([arcs.sources, arcs.targets]).tolist():
        sorter.add(target, source)
    order = np.fromiter(sorter.static_order(), np.int64)
    return order[graph_ids[order].argsort(kind="stable")].argsort()


def _build_adjacency(arcs: Arcs, n_nodes: int) -> csr_array:
    coordinates = arcs.sources.astype(np.int32), arcs.targets.astype(np.int32)
    return csr_array((np.ones(len(arcs.sources)), coordinates), (n_nodes, n_nodes))


def _find_nodes_on_paths(arcs: Arcs, starts: NDArray, ends: NDArray) -> NDArray:
    """Return a mask of the nodes that are on a path from a start to an end."""
    has_input, has_output = np.zeros((2, ends[-1] + 1), bool)
    has_input[arcs.targets] = has_input[starts] = True
    has_output[arcs.sources] = has_output[ends] = True
    if (has_input & has_output).all():  # In an acyclic graph, that is sufficient.
        return has_input
    graph = _build_adjacency(arcs, len(has_input))
    distances = dijkstra(graph, indices=starts, min_only=True)
    return np.isfinite(distances + dijkstra(graph.T, indices=ends, min_only=True))


def compute_arc_scores(
    arcs: Arcs, acoustic_scale: ArrayLike, lm_scale: ArrayLike, penalty: ArrayLike
) -> NDArray:
    """Return the weighted arc scores. A weight is a scalar or has shape (n_arcs,)."""
    scores = arcs.acoustic * acoustic_scale + arcs.language * lm_scale
    if np.any(penalty):
        scores += (arcs.labels != EPSILON_LABEL) * penalty
    return scores


def concatenate_graphs(
    graphs: Sequence[Arcs], inventories: Sequence[Sequence[str]], gap: int
) -> tuple[Arcs, list[str]]:
    """Merge node numbers and inventories. Each start is the previous end + ``gap``."""
    arcs = Arcs(*map(np.concatenate, zip(*graphs, strict=True)))
    arc_counts = [len(graph.labels) for graph in graphs]
    spans = arcs.targets[np.cumsum(arc_counts) - 1] + gap
    shifts = np.repeat(spans.cumsum(dtype=np.int32) - spans, arc_counts)

    token_ids: dict[str, int] = defaultdict(count().__next__)
    table: list[int] = []
    offsets = {}
    for tokens in inventories:
        if id(tokens) not in offsets:  # The lattices of one file share an inventory.
            offsets[id(tokens)] = len(table) + 1
            table += [EPSILON_LABEL, *map(token_ids.__getitem__, tokens)]
    arc_offsets = np.repeat([offsets[id(tokens)] for tokens in inventories], arc_counts)
    labels = np.array(table, np.int32).take(arc_offsets + arcs.labels)
    merged = Arcs(arcs.sources + shifts, arcs.targets + shifts, labels, *arcs[3:])
    return merged, list(token_ids)
