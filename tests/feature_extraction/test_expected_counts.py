"""Expected n-gram counts of lattices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lattice_reference import (
    SEEDS,
    assert_counts_equal,
    count_with_vectorizer,
    enumerate_counts,
    enumerate_paths,
    make_random_graph,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import Lattice, MMINgramClassifier, NgramCountVectorizer
from sklearn_phonotactic.feature_extraction import _expansion, _expected_counts

SINGLE_ARC = Lattice([(0, 1, "a")])


@pytest.fixture(scope="module")
def two_best_dataset(speech):
    """Lattices whose best path is constant and whose second path is the transcript."""
    texts, languages = (column[::8] for column in speech)
    return [Lattice.from_nbest(["AH T", text], [0, -60]) for text in texts], languages


@pytest.fixture(scope="module")
def ctc_lattice():
    """CTC output with one dominant label and many improbable ones in each frame."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (100, 12))
    logits[range(100), rng.integers(12, size=100) * (rng.random(100) < 0.3)] += 11
    return Lattice.from_ctc(logits, range(12), beam=10)


@given(SEEDS, st.integers(1, 5), st.sampled_from([0, 0.25, 1, 30]))
def test_fit_transform_equals_path_enumeration(seed, max_order, scale):
    rng = np.random.default_rng(seed)
    token_map = {"b": "a"}
    lattices, expected = [], []
    for _ in range(4):
        graph = make_random_graph(rng)
        weights = *rng.uniform(0, 2, 2), rng.normal()
        lattices.append(graph.to_lattice().reweight(*weights))
        paths = list(enumerate_paths(graph))
        scores = np.array([(a, lm, len(tokens)) for tokens, a, lm in paths]) @ weights
        sequences = [[token_map.get(t, t) for t in p.tokens if t != "d"] for p in paths]
        expected.append(enumerate_counts(sequences, scale * scores, max_order))
        assert lattices[-1].best_path() == paths[scores.argmax()].tokens
    actual = count_with_vectorizer(
        lattices, max_order, scale, token_map=token_map, ignore=["d"]
    )
    for pair in zip(actual, expected, strict=True):
        assert_counts_equal(*pair)


@given(SEEDS)
def test_fit_transform_with_boundaries_encloses_every_path_once(seed):
    rng = np.random.default_rng(seed)
    graphs = [make_random_graph(rng) for _ in range(3)]
    lattices = [graph.to_lattice() for graph in graphs]
    token_map = {"c": "<s>", "d": "</s>"}
    actual = count_with_vectorizer(lattices, boundaries=True, token_map=token_map)
    for graph, counts in zip(graphs, actual, strict=True):
        paths = list(enumerate_paths(graph))
        sequences = [[t for t in path.tokens if t in "ab"] for path in paths]
        if any(sequences):
            sequences = [["<s>", *tokens, "</s>"] for tokens in sequences]
        scores = [path.acoustic + path.language for path in paths]
        assert_counts_equal(counts, enumerate_counts(sequences, scores))


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"ngram_range": (3, 4), "boundaries": True, "ignore": ["SIL"]},
        {"boundaries": True, "ignore": ["<s>", "</s>"]},
        {"boundaries": True, "token_map": {"<s>": "T", "SIL": "</s>"}},
        {"max_features": 300, "token_map": {"AA": "AH"}},
        {"vocabulary": ["T AH", "AH", "T <other>"]},
    ],
)
def test_transform_of_single_path_equals_string(speech, parameters, monkeypatch):
    monkeypatch.setattr(_expected_counts, "BLOCK_ARCS", 500)
    strings = ["", *speech[0][::20], "SIL"]
    lattices = [Lattice.from_nbest([text], [-1234.5]) for text in strings]
    n_train = len(strings) // 2
    outputs = []
    for X in strings, lattices:
        vectorizer = NgramCountVectorizer(**parameters)
        outputs.append([vectorizer.fit_transform(X[:n_train]), vectorizer.transform(X)])
    for expected, actual in zip(*outputs, strict=True):
        assert actual.layout.fingerprint == expected.layout.fingerprint
        assert_array_equal(actual.data, expected.data, strict=True)
        assert_array_equal(actual.indices, expected.indices, strict=True)
        assert_array_equal(actual.indptr, expected.indptr, strict=True)


def test_fit_transform_of_long_lattice_with_large_scores_does_not_underflow():
    n = 3000
    arcs = [(i, i + 1, t, -1e4 - (t == "b")) for i in range(n) for t in "ab"]
    bypass_arc = 0, n, "c", -1e4 * n + n * np.log1p(np.exp(-1))  # Its posterior is 0.5.
    [counts] = count_with_vectorizer([Lattice([*arcs, bypass_arc])])
    expected_trigrams = (n - 2) * softmax([0, -1])[0] ** 3 / 2
    assert_allclose([counts["c"], counts["a a a"]], [0.5, expected_trigrams], 1e-4)


@pytest.mark.parametrize("scale", [0.25, 1])
def test_transform_with_float32_drops_only_small_terms(ctc_lattice, scale):
    vectorizer = NgramCountVectorizer((1, 4), lattice_scale=scale, dtype=float)
    exact = vectorizer.fit_transform([ctc_lattice])
    approximate = vectorizer.set_params(dtype="float32").transform([ctc_lattice])
    assert approximate.nnz < exact.nnz
    assert abs(exact - approximate).sum() < 0.02 * exact.sum()


def test_fit_transform_with_blocked_products_gives_same_counts(
    ctc_lattice, monkeypatch
):
    expected = count_with_vectorizer([ctc_lattice, SINGLE_ARC])
    monkeypatch.setattr(_expansion, "BLOCK_MULTIPLICATIONS", 5000)
    assert count_with_vectorizer([ctc_lattice, SINGLE_ARC]) == expected


@settings(max_examples=20)
@given(SEEDS, st.integers(1, 4), st.booleans())
def test_counts_of_segmented_lattices_equal_unsegmented(seed, max_order, boundaries):
    rng = np.random.default_rng(seed)
    parts = [make_random_graph(rng).to_lattice() for _ in range(6)]
    lattices = [
        SINGLE_ARC,
        Lattice.join(parts),
        *parts,
        Lattice.from_nbest(["a b c a"]),
    ]
    vectorizer = NgramCountVectorizer(
        (1, max_order), boundaries=boundaries, min_known=0, dtype=float
    )
    expected = vectorizer.fit_transform(lattices).toarray()
    with pytest.MonkeyPatch.context() as patch:
        for module in _expansion, _expected_counts:
            patch.setattr(module, "SEGMENT_ARCS", 5)
        for method in vectorizer.transform, vectorizer.fit_transform:
            assert_allclose(method(lattices).toarray(), expected, atol=1e-12)


def test_fit_of_long_lattice_limits_entries_per_segment(ctc_lattice, monkeypatch):
    lattices = [SINGLE_ARC, Lattice.join([ctc_lattice] * 40)]
    expected = NgramCountVectorizer().fit_transform(lattices).toarray()
    monkeypatch.setattr(_expansion, "MAX_ENTRIES", 100_000)
    for module in _expansion, _expected_counts:
        monkeypatch.setattr(module, "SEGMENT_ARCS", 10**9)
    with pytest.raises(ValueError, match="too many histories"):
        NgramCountVectorizer().fit(lattices)
    for module in _expansion, _expected_counts:
        monkeypatch.setattr(module, "SEGMENT_ARCS", len(ctc_lattice.labels))
    actual = NgramCountVectorizer().fit_transform(lattices).toarray()
    assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("parameters", [{}, {"min_count": 2, "boundaries": True}])
def test_transform_extends_only_fitted_histories(ctc_lattice, parameters, monkeypatch):
    vectorizer = NgramCountVectorizer((1, 4), min_known=0, dtype=float, **parameters)
    all_counts = vectorizer.set_params(min_count=0).fit_transform([ctc_lattice])
    vectorizer.set_params(**parameters).fit(["1 2 3 4 1 2 3 4 1 2 3 5"])
    monkeypatch.setattr(_expansion, "MAX_ENTRIES", 8000)
    expected = vectorizer.transform(all_counts).toarray()
    assert_allclose(vectorizer.transform([ctc_lattice]).toarray(), expected)
    with pytest.raises(ValueError, match="too many histories"):
        vectorizer.fit([ctc_lattice])


def test_fit_with_too_many_histories_reports_lattice_index(monkeypatch):
    monkeypatch.setattr(_expansion, "MAX_ENTRIES", 5000)
    small, large = (Lattice.from_ctc(np.eye(n)[[0] * 9] / 9, range(n)) for n in (3, 20))
    assert count_with_vectorizer([small] * 99)[98] == count_with_vectorizer([small])[0]
    message = r"Lattice 2 has too many histories.*scale.*beam="
    with pytest.raises(ValueError, match=message):
        count_with_vectorizer([small, small, large])


def test_grid_search_tunes_lattice_scale(two_best_dataset):
    pipeline = make_pipeline(NgramCountVectorizer(), MultinomialNB())
    grid = {"ngramcountvectorizer__lattice_scale": [1, 0.001]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(*two_best_dataset)
    unscaled_accuracy, scaled_accuracy = search.cv_results_["mean_test_score"]
    assert scaled_accuracy > unscaled_accuracy + 0.2


def test_mmi_classifier_on_lattices_equals_classifier_on_counts(two_best_dataset):
    lattices, languages = two_best_dataset
    vectorizer = NgramCountVectorizer(lattice_scale=0.01, dtype=float)
    counts = vectorizer.fit_transform(lattices)
    classifier = MMINgramClassifier(lattice_scale=0.01).fit(lattices, languages)
    expected = MMINgramClassifier().fit(counts, languages).predict_proba(counts)
    assert_allclose(classifier.predict_proba(lattices), expected, atol=1e-6)
    assert_allclose(classifier.predict_proba([Lattice([])]), 0.2)


def test_transform_rejects_lattice_with_different_inventory(speech):
    vectorizer = NgramCountVectorizer().fit(speech[0][:50])
    with pytest.raises(ValueError, match="another phone inventory"):
        vectorizer.transform([Lattice.from_nbest([range(40), range(41)])])


@pytest.mark.parametrize(
    ("X", "parameters", "message"),
    [
        ([SINGLE_ARC], {"dtype": int}, "fractions"),
        ([("id", SINGLE_ARC)], {}, r"io\.align"),
        ([SINGLE_ARC, None], {}, "Sample 1"),
        (SINGLE_ARC, {}, "list of utterances"),
        ([Lattice([])], {}, "No utterance has"),
    ],
)
def test_fit_with_invalid_lattice_input_reports_cause(X, parameters, message):
    with pytest.raises(ValueError, match=message):
        NgramCountVectorizer(**parameters).fit(X)
