"""Expected n-gram counts by enumeration of all paths, to check the lattice code."""

from collections import Counter
from typing import NamedTuple

from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax

from sklearn_phonotactic import Lattice, NgramCountVectorizer

SEEDS = st.integers(0, 2**32)


class Graph(NamedTuple):
    arcs: list
    start: int
    finals: dict

    def to_lattice(self):
        return Lattice(self.arcs, start=self.start, finals=self.finals)


class ScoredPath(NamedTuple):
    tokens: list
    acoustic: float
    language: float


def make_random_graph(rng):
    """Return a graph with epsilons, parallel arcs, dead ends and shuffled nodes."""
    n = rng.integers(2, 8)
    nodes = rng.permutation(n).tolist()
    pairs = [sorted(rng.choice(n, 2, replace=False)) for _ in range(rng.integers(14))]
    arcs = [
        (nodes[a], nodes[b], rng.choice([None, *"abcd"]), *rng.normal(0, 2, 2))
        for a, b in rng.permutation([(0, n - 1), *pairs])
    ]
    used = {node for arc in arcs for node in arc[:2]}
    finals = {v: rng.normal() for v in used if v == nodes[-1] or rng.random() < 0.2}
    return Graph(arcs, nodes[0], finals)


def enumerate_paths(graph):
    if graph.start in graph.finals:
        yield ScoredPath([], 0, graph.finals[graph.start])
    for source, target, token, acoustic, language in graph.arcs:
        if source == graph.start:
            for suffix in enumerate_paths(graph._replace(start=target)):
                yield ScoredPath(
                    [token] * (token is not None) + suffix.tokens,
                    acoustic + suffix.acoustic,
                    language + suffix.language,
                )


def enumerate_counts(sequences, scores, max_order=3):
    counts = Counter()
    for tokens, posterior in zip(sequences, softmax(scores), strict=True):
        for n in range(1, max_order + 1):
            for i in range(len(tokens) - n + 1):
                counts[" ".join(tokens[i : i + n])] += posterior
    return counts


def count_with_vectorizer(samples, max_order=3, lattice_scale=1, **parameters):
    """Return each sample's counts by name. An extra sample avoids an empty layout."""
    vectorizer = NgramCountVectorizer(
        (1, max_order), lattice_scale=lattice_scale, dtype="float64", **parameters
    )
    rows = vectorizer.fit_transform([*samples, "z"]).toarray()[:-1]
    return [dict(zip(vectorizer.vocabulary_, row, strict=True)) for row in rows]


def assert_counts_equal(actual, expected):
    names = sorted({*actual, *expected})
    values = ([counts.get(name, 0) for name in names] for counts in (actual, expected))
    assert_allclose(*values, rtol=0, atol=1e-11)
