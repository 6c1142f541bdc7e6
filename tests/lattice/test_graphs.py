"""The results must not depend on how SciPy numbers strong components."""

import numpy as np
import pytest
from lattice_reference import (
    assert_counts_equal,
    count_with_vectorizer,
    make_random_graph,
)
from scipy.sparse.csgraph import connected_components

from sklearn_phonotactic import Lattice
from sklearn_phonotactic.lattice import _graphs
from sklearn_phonotactic.lattice._graphs import Arcs, GraphError, canonicalize_graphs

PERMUTATIONS = {
    "reversed": lambda n: np.arange(n)[::-1],
    "rotated": lambda n: np.roll(np.arange(n), n // 2),
    "shuffled": lambda n: np.random.default_rng(0).permutation(n),
}


@pytest.fixture(params=PERMUTATIONS)
def permute_components(request, monkeypatch):
    """A function that makes `connected_components` return permuted labels."""

    def find_permuted_components(graph, **options):
        n_components, labels = connected_components(graph, **options)
        return n_components, PERMUTATIONS[request.param](n_components)[labels]

    return lambda: monkeypatch.setattr(
        _graphs, "connected_components", find_permuted_components
    )


def canonicalize_pairs(pairs, starts, ends):
    """Canonicalize (source, target) pairs, each labeled with its index."""
    n_arcs = len(pairs)
    arcs = Arcs(*np.array(pairs).T, np.arange(n_arcs), *np.zeros((2, n_arcs)))
    return canonicalize_graphs(arcs, np.array(starts), np.array(ends))


def test_lattice_with_permuted_components_has_same_counts(permute_components):
    rng = np.random.default_rng(0)
    graphs = [make_random_graph(rng) for _ in range(50)]
    expected = count_with_vectorizer([graph.to_lattice() for graph in graphs])
    permute_components()
    actual = count_with_vectorizer([graph.to_lattice() for graph in graphs])
    for pair in zip(actual, expected, strict=True):
        assert_counts_equal(*pair)


def test_canonicalize_graphs_with_permuted_components_keeps_graphs_apart(
    permute_components,
):
    # With rotated labels every arc still ascends, but the graphs swap node ranges.
    permute_components()
    pairs = [(0, 2), (1, 0), (4, 3), (3, 5)]
    graphs = canonicalize_pairs(pairs, starts=[1, 4], ends=[2, 5])
    assert [graph.labels.tolist() for graph in graphs] == [[1, 0], [2, 3]]
    for graph in graphs:
        assert (graph.sources.tolist(), graph.targets.tolist()) == ([0, 1], [1, 2])


def test_canonicalize_graphs_with_permuted_components_reports_arc_on_cycle(
    permute_components,
):
    permute_components()
    pairs = [(0, 1), (2, 3), (3, 4), (4, 3), (4, 5)]
    with pytest.raises(GraphError, match="cycle") as error:
        canonicalize_pairs(pairs, starts=[0, 2], ends=[1, 5])
    assert (error.value.graph, error.value.arc) == (1, 2)


def test_canonicalize_graphs_with_installed_scipy_avoids_slow_fallback(monkeypatch):
    monkeypatch.delattr(_graphs, "TopologicalSorter")
    assert Lattice([(2, 1, "b"), (0, 2, "a")]).best_path() == ["a", "b"]
    graphs = canonicalize_pairs([(0, 2), (1, 0), (3, 4)], starts=[1, 3], ends=[2, 4])
    assert [graph.labels.tolist() for graph in graphs] == [[1, 0], [2]]
