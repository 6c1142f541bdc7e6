"""Building, joining, pruning and cropping lattices."""

import pickle
from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lattice_reference import (
    SEEDS,
    assert_counts_equal,
    count_with_vectorizer,
    enumerate_counts,
    enumerate_paths,
    make_random_graph,
)
from scipy.special import log_softmax

from sklearn_phonotactic import Lattice
from sklearn_phonotactic.lattice._cropping import crop_utterance

SINGLE_ARC = Lattice([(0, 1, "a")])


def assert_has_paths(lattice, sequences, scores, max_order=3):
    [actual] = count_with_vectorizer([lattice], max_order)
    assert_counts_equal(actual, enumerate_counts(sequences, scores, max_order))


def test_lattice_with_node_tokens_interleaves_them_with_arc_tokens():
    arcs = [
        ("s", "x", None, -1),
        ("s", "y", "t", -2),
        ("x", "e", None),
        ("y", "e", "u"),
    ]
    lattice = Lattice(arcs, node_tokens={"s": "a", "x": "b", "e": 7})
    assert_has_paths(lattice, ["ab7", "atu7"], [-1, -2])


@pytest.mark.parametrize("end", [1, "end"])
def test_lattice_with_single_final_node_removes_dead_ends(end):
    arcs = [(0, end, "a", -1), (0, "dead", "x")]
    assert Lattice(arcs, finals=end).best_path() == ["a"]
    assert Lattice(arcs).best_path() == ["x"]


def test_from_nbest_weights_hypotheses_by_score():
    hypotheses, scores = ["a b a", "", "b a", "a b a"], [-1000, -1001, -999, -1002]
    lattice = Lattice.from_nbest(hypotheses, scores)
    assert_has_paths(lattice, [text.split() for text in hypotheses], scores)


def test_from_nbest_without_scores_weights_hypotheses_equally():
    assert_has_paths(Lattice.from_nbest(iter("abc")), "abc", [0, 0, 0])


@pytest.mark.parametrize("scores", [[0, 0], [0.9, 0.8], [0, 0.5], [-0.5, 0.5]])
def test_from_nbest_accepts_small_log_scores(scores):
    assert_has_paths(Lattice.from_nbest(["a", "b"], scores), "ab", scores)


@given(SEEDS, st.integers(0, 5), st.integers(-1, 2))
def test_from_ctc_collapses_repeats_then_blanks(seed, n_frames, blank):
    logits = np.random.default_rng(seed).normal(0, 2, (n_frames, 3))
    log_probs = log_softmax(logits, axis=1)
    paths = list(product(range(3), repeat=n_frames))
    sequences = [["abc"[k] for k, _ in groupby(p) if k != blank % 3] for p in paths]
    scores = [sum(log_probs[t, k] for t, k in enumerate(p)) for p in paths]
    lattice = Lattice.from_ctc(logits, list("abc"), blank=blank, beam=np.inf)
    assert_has_paths(lattice, sequences, scores, max_order=4)


def test_from_ctc_drops_labels_outside_beam():
    lattice = Lattice.from_ctc([[-30, 0, -2], [-1, -4, 0]], {"b": 2, " ": 0, "a": 1})
    assert_has_paths(lattice, ["a", "ab", "b", "b"], [-1, 0, -3, -2])


@pytest.mark.parametrize(
    ("tokens", "blank", "expected"),
    [
        ({"a": 0, "b": 1, "[PAD]": 2}, "[PAD]", ["a", "b"]),
        (["a", "b", "[PAD]"], -1, ["a", "b"]),
        (["<s>", "<pad>", "a"], "<s>", ["<pad>", "a"]),
        (["_", "<pad>", "a"], 0, ["<pad>", "a"]),
        (["sil", "-", "a"], 0, ["-", "a"]),
    ],
)
def test_from_ctc_accepts_blank_as_index_or_name(tokens, blank, expected):
    assert Lattice.from_ctc(20 * np.eye(3), tokens, blank=blank).best_path() == expected


@given(SEEDS)
def test_join_contains_every_pair_of_paths(seed):
    rng = np.random.default_rng(seed)
    first, second = make_random_graph(rng), make_random_graph(rng)
    joined = Lattice.join(
        [first.to_lattice(), second.to_lattice().reweight(0.5, 2, -1)]
    )
    pairs = list(product(enumerate_paths(first), enumerate_paths(second)))
    scores = [
        p.acoustic + p.language + q.acoustic / 2 + 2 * q.language - len(q.tokens)
        for p, q in pairs
    ]
    assert_has_paths(joined, [p.tokens + q.tokens for p, q in pairs], scores)


@given(SEEDS, st.floats(0, 1))
def test_prune_keeps_best_path_and_no_other_improbable_arc(seed, threshold):
    lattice = make_random_graph(np.random.default_rng(seed)).to_lattice()
    pruned = lattice.prune(threshold, 1)
    assert pruned.best_path() == lattice.best_path()
    improbable_scores = lattice.scores()[lattice.posteriors() < threshold]
    n_improbable = np.isin(pruned.scores(), improbable_scores).sum()
    assert n_improbable <= len(lattice.prune(1, 0).labels)
    assert len(lattice.prune(0).labels) == len(lattice.labels)


def test_prune_renormalizes_posteriors():
    lattice = Lattice.from_nbest(list("abc"), np.log([6, 3, 1])).prune(0.2, 1)
    assert_counts_equal(count_with_vectorizer([lattice])[0], {"a": 2 / 3, "b": 1 / 3})


@pytest.mark.parametrize("fraction", [0.1, 0.4])
def test_crop_utterance_without_cut_nodes_crops_best_path(fraction):
    best = list(map(str, range(50)))
    lattice = Lattice.from_nbest([["x"] * 70, best], [-2, -1])
    assert crop_utterance(lattice, 0.3, fraction) == crop_utterance(best, 0.3, fraction)
    assert crop_utterance(lattice, 0.3, 1).best_path() == best
    assert crop_utterance(Lattice([]), 0.3, fraction) == []


def test_pickle_keeps_arcs_and_weights():
    loaded = pickle.loads(pickle.dumps(SINGLE_ARC.reweight(0.1)))
    assert (loaded.best_path(), loaded.acoustic_scale) == (["a"], 0.1)


@pytest.mark.parametrize(
    ("build_lattice", "message"),
    [
        (lambda: Lattice([(0, 1, "a"), (1, 2, "b"), (2, 1, "c")]), "cycle"),
        (lambda: Lattice([(0, 1, "a"), (1, 1, "b")], finals=[1]), "cycle"),
        (lambda: Lattice([(0, 1, "a", -np.inf)]), "no path"),
        (lambda: Lattice([(0, 1, "a")], finals=[]), "no path"),
        (lambda: Lattice([(0, 1, "a", np.nan)]), "NaN"),
        (lambda: Lattice([(0, 1, "a"), (2, 1, "b")]), "start="),
        (lambda: Lattice([(0, 1, "a")], finals=[5]), "node 5 is on no arc"),
        (lambda: Lattice([(0, 1, "a")], node_tokens={5: "b"}), "on no arc"),
        (lambda: Lattice([(0, 1)]), "Arc 0"),
        (lambda: Lattice([(0, 1, -0.5, "a")]), "Arc 0"),
        (lambda: Lattice([(0, 1, "a b")]), "whitespace"),
        (lambda: Lattice.from_nbest(["a", "b"], [1]), "2 hypotheses and 1 scores"),
        (lambda: Lattice.from_nbest(["a", "b"], [0.7, 0.3]), "logarithms"),
        (lambda: Lattice.from_nbest(["a", "b"], [0.7, 0.1]), "logarithms"),
        (lambda: Lattice.from_nbest([("a b", -1.5), ("c", -2.0)]), "scores="),
        (lambda: Lattice.from_nbest([("a", -1), ("c", -2)]), "scores="),
        (lambda: Lattice.from_ctc([[0, -1]], "-a", blank="_"), "blank must"),
        (lambda: Lattice.from_ctc([[0, -1]], "-a", blank=0.5), "blank must"),
        (lambda: Lattice.from_ctc([[0, -1]], "-a", beam=-1), "beam"),
        (lambda: Lattice.from_ctc([[0.1, 0.9]], "-a"), "logarithms"),
        (lambda: Lattice.from_ctc([[[0, -1]]], "-a"), "shape"),
        (lambda: Lattice.from_ctc([[0, np.nan]], "-a"), "NaN"),
        (lambda: Lattice.from_ctc([[0, -1]], "-a", blank=2), "blank"),
        (lambda: Lattice.from_ctc(-np.eye(20, 999), range(999)), "Lower beam"),
        (lambda: Lattice.join(["a b"]), "lattices"),
        (lambda: SINGLE_ARC.reweight(lm_scale=-1), "lm_scale"),
        (lambda: SINGLE_ARC.prune(2), "min_posterior"),
        (lambda: SINGLE_ARC.reweight(acoustic_scale=np.nan), "acoustic_scale"),
    ],
)
def test_lattice_with_invalid_input_reports_cause(build_lattice, message):
    with pytest.raises(ValueError, match=message):
        build_lattice()
