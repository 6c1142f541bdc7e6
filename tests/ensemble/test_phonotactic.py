import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    Lattice,
    NgramCountVectorizer,
    PhonotacticClassifier,
    metrics,
)
from sklearn_phonotactic.decomposition import EmptySubspaceWarning
from sklearn_phonotactic.ensemble import _out_of_fold, _systems
from sklearn_phonotactic.lattice._cropping import crop_utterance


def make_small_classifier(**settings):
    return PhonotacticClassifier(n_components=8, cv=3, **settings)


def make_markov_sampler(seed, n_languages, spread, n_tokens=12):
    """Return a function that draws utterances from similar bigram models."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(n_tokens, n_tokens))
    logits = logits + spread * rng.normal(size=(n_languages, n_tokens, n_tokens))

    def draw_utterances(n, length, accents=0):
        y, tokens = np.arange(n_languages).repeat(n), [np.zeros(n * n_languages, int)]
        for _ in range(length):
            rows = (logits[y] + accents)[np.arange(len(y)), tokens[-1]]
            tokens.append((rows + rng.gumbel(size=rows.shape)).argmax(axis=1))
        return list(np.array(tokens[1:]).T), y

    return draw_utterances


@pytest.fixture(scope="module")
def data(speech):
    phones, languages = speech
    return phones[::5], languages[::5], phones[1::10], languages[1::10]


@pytest.fixture(scope="module")
def model(data):
    return make_small_classifier().fit(*data[:2])


def test_fit_on_speech_is_accurate_and_outputs_are_consistent(model, data):
    X, y = data[2:]
    probabilities = model.predict_proba(X)
    assert model.score(X, y) > 0.85
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(X))
    assert_allclose(np.exp(model.decision_function(X)), probabilities)
    expected = metrics.detection_llr(model.predict_log_proba(X))
    assert_allclose(model.predict_llr(X), expected, atol=1e-9)
    assert model.extract_ivectors(X).shape == (len(X), 8)


def test_predict_proba_is_invariant_to_batch_and_input_type(model, data):
    X = data[2][:9]
    expected = model.predict_proba(X)
    variants = [x.split() for x in X], pd.Series(X), iter(X)
    for X_variant in *variants, [Lattice.from_nbest([x]) for x in X]:
        assert_allclose(model.predict_proba(X_variant), expected, atol=1e-6)
    counts = NgramCountVectorizer((1, 4), boundaries=True).fit_transform(X)
    assert_allclose(model.predict_proba(counts), expected, atol=1e-6)
    assert_allclose(model.predict_proba(X[3:4]), expected[3:4], atol=1e-3)
    with config_context(transform_output="pandas"):
        assert_allclose(model.predict_proba(X), expected)


def test_predict_proba_with_candidates_and_priors_follows_bayes_rule(model, data):
    X = data[2][:20]
    odds = model.predict_proba(X) * [1, 0, 3, 0, 0]
    actual = model.predict_proba(X, priors=[1, 1, 3, 1, 1], candidates=["en", "fr"])
    assert_allclose(actual, odds / odds.sum(axis=1, keepdims=True))
    assert model.predict_llr(X, candidates=["fr", "en"]).shape == (20, 2)


def test_empty_utterance_is_ignored_in_fit_and_gets_priors(model, data):
    X, y, X_test, _ = data
    padded = make_small_classifier(priors=[4, 3, 1, 1, 1]).fit(
        ["", *X, " "], ["ru", *y, "en"]
    )
    assert_allclose(padded.predict_proba(["", "?"]), [[0.4, 0.3, 0.1, 0.1, 0.1]] * 2)
    expected = model.predict_log_likelihood(X_test)
    assert_allclose(padded.predict_log_likelihood(X_test), expected, atol=1e-6)


@pytest.mark.parametrize(("n", "length"), [(5, 3000), (150, 100)])
def test_predict_proba_at_unseen_lengths_is_calibrated(n, length):
    draw = make_markov_sampler(0, 3, 0.3)
    model = make_small_classifier().fit(*draw(n, length))
    accuracies = []
    for size in 4, 30, 200:
        X, y = draw(300, size)
        accuracies.append(model.score(X, y))
        confidence = model.predict_proba(X).max(axis=1).mean()
        assert confidence == pytest.approx(accuracies[-1], abs=0.07)
    assert accuracies[0] < 0.6 < 0.95 < accuracies[-1]


def test_fit_with_groups_avoids_speaker_overconfidence():
    draw, rng = make_markov_sampler(1, 2, 0), np.random.default_rng(0)

    def draw_speakers(n):
        accents = rng.normal(size=(2 * n, 12, 12)).repeat(10, axis=0)
        return *draw(10 * n, 80, accents), np.arange(2 * n).repeat(10)

    X, y, speakers = draw_speakers(9)
    order, X_test = rng.permutation(len(y)), draw_speakers(10)[0]
    X, y, speakers = [X[i] for i in order], y[order], speakers[order]
    confidence = [
        make_small_classifier()
        .fit(X, y, groups)
        .predict_proba(X_test)
        .max(axis=1)
        .mean()
        for groups in (None, speakers, np.where(y == 0, -1, speakers))
    ]
    assert confidence[1] < 0.65 < 0.75 < confidence[0]
    assert np.isfinite(confidence[2])


def test_fit_with_matched_development_set_lowers_cllr():
    draw = make_markov_sampler(2, 3, 0.3)
    accent = np.random.default_rng(0).normal(size=(12, 12))
    training, development, (X, y) = (
        draw(80, 60),
        *(draw(n, 60, accent) for n in (99, 300)),
    )
    adapted = make_small_classifier().fit(
        *training, X_dev=development[0], y_dev=development[1]
    )
    costs = [
        metrics.cllr(y, model.predict_log_likelihood(X))
        for model in (adapted, make_small_classifier().fit(*training))
    ]
    assert costs[0] < 0.95 * costs[1]


@pytest.mark.parametrize(
    "X",
    [
        ["a b a", "c d c"],
        ["a b a"] * 5 + ["c d c"] * 5,
        ["a b a", "b a b", "a a b", "c d c", "d c d", "d d c"],
        ["a", "b", "a", "c", "d", "c"],
    ],
)
def test_fit_tiny_corpus_predicts_training_labels(X):
    y = np.repeat(["x", "y"], len(X) // 2)
    model = PhonotacticClassifier().fit(X, y)
    assert model.predict(X).tolist() == y.tolist()
    assert model.decision_function(X).shape == y.shape


def test_fit_single_utterance_class_works_for_tokens_and_raises_for_counts():
    draw = make_markov_sampler(5, 3, 1)
    (X, y), (X_test, y_test) = draw(30, 150), draw(50, 150)
    model = make_small_classifier().fit(X[29:], y[29:])
    assert (model.predict(X_test)[y_test == 0] == 0).mean() > 0.7
    with pytest.raises(ValueError, match=r"\[0\] have only one distinct utterance"):
        make_small_classifier().fit(model.vectorizer_.transform(X[29:]), y[29:])


def test_fit_on_few_random_utterances_gives_low_confidence():
    confidences = []
    for seed in range(6):
        draw = make_markov_sampler(seed, 2, 0)
        probabilities = (
            make_small_classifier().fit(*draw(5, 40)).predict_proba(draw(50, 40)[0])
        )
        confidences.append(probabilities.max(axis=1).mean())
    assert np.mean(confidences) < 0.62


def test_explain_returns_discriminative_ngram():
    X, y = make_markov_sampler(3, 2, 0)(40, 20)
    X = [
        [*x[:9], *[(5, 6, 7), (7, 6, 5)][k], *x[9:]] for x, k in zip(X, y, strict=True)
    ]
    first, last, empty = make_small_classifier().fit(X, y).explain([X[0], X[-1], ""], 4)
    assert "5 6 7" in dict(first)
    assert "7 6 5" in dict(last)
    assert [w for _, w in first] == sorted(dict(first).values(), reverse=True)
    assert (len(first), empty) == (4, [])


def test_fit_on_lattices_or_counts_is_accurate(data):
    X, y, X_test, y_test = data
    lattices = [
        Lattice.join(
            Lattice.from_nbest([part, "AH"], [0, -9]) for part in x.split("SIL")
        )
        for x in X
    ]
    assert make_small_classifier().fit(lattices, y).score(X_test, y_test) > 0.75
    from_counts = make_small_classifier().fit(
        NgramCountVectorizer((3, 3)).fit_transform(X), y
    )
    assert list(from_counts.systems_) == ["ivector", "ridge", "bayes", "trigram"]
    assert from_counts.score(X_test, y_test) > 0.75


def test_crop_utterance_on_lattice_matches_token_list():
    lattice = Lattice.join(
        [Lattice([(0, 1, n, 0), (0, 1, "x", -9)]) for n in range(50)]
    )
    tokens = list(map(str, range(50)))
    assert (
        crop_utterance(lattice, 0.5, 0.2).best_path()
        == crop_utterance(tokens, 0.5, 0.2)
        == tokens[20:30]
    )


def test_fit_with_subsampled_rows_is_accurate(monkeypatch):
    monkeypatch.setattr(_systems, "MAX_SUBSPACE_ROWS", 100)
    monkeypatch.setattr(_out_of_fold, "MAX_CALIBRATION_ROWS", 10)
    draw = make_markov_sampler(4, 2, 0.5)
    assert make_small_classifier().fit(*draw(400, 50)).score(*draw(100, 50)) > 0.9


def test_grid_search_selects_systems(data):
    grid = {"systems": [("bayes",), ("ivector", "bigram")], "mmi_max_iter": [2]}
    search = GridSearchCV(
        make_small_classifier(alpha=3), grid, cv=2, error_score="raise"
    ).fit(*data[:2])
    assert tuple(search.best_estimator_.systems_) == search.best_params_["systems"]
    assert search.best_score_ > 0.7


def test_fit_result_is_independent_of_n_jobs(model, data):
    for n_jobs in 1, 2:
        other = clone(model).set_params(n_jobs=n_jobs).fit(*data[:2])
        assert_array_equal(other.predict_proba(data[2]), model.predict_proba(data[2]))


def test_saved_model_contains_only_public_classes(model, data):
    assert b"sklearn." not in pickle.dumps(model)
    saved = skops.io.dumps(model)
    types = skops.io.get_untrusted_types(data=saved)
    assert "sklearn_phonotactic.MMINgramClassifier" in types
    assert all(name.count(".") == 1 for name in types)
    loaded = skops.io.loads(saved, trusted=types)
    assert_allclose(loaded.predict_proba(data[2]), model.predict_proba(data[2]))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"X": "a b"}, "list of utterances"),
        ({}, {"X": ["a b", ""]}, r"\['y'\] have no utterance with tokens"),
        ({}, {"sample_weight": [1, -1]}, "Negative values"),
        ({}, {"sample_weight": [1]}, "sample_weight.shape"),
        ({"cv": None}, {}, "cv must be"),
        ({}, {"y": ["x", "x"]}, "two languages"),
        ({}, {"groups": [1]}, "inconsistent"),
        ({}, {"X_dev": ["a"]}, "both"),
        ({}, {"X_dev": ["a"], "y_dev": ["x"], "groups": [1, 2]}, "mutually exclusive"),
        ({}, {"X_dev": ["a", "b"], "y_dev": ["x", "z"]}, "must have those of y"),
        ({"systems": ["svm"]}, {}, "systems must be"),
        ({"systems": ["trigram"], "ngram_range": (1, 2)}, {}, "lacks the orders"),
    ],
)
def test_fit_invalid_input_raises_and_keeps_previous_model(
    model, settings, arguments, message
):
    other = pickle.loads(pickle.dumps(model)).set_params(**settings)
    with pytest.raises(ValueError, match=message):
        other.fit(**{"X": ["a b", "b c"], "y": ["x", "y"], **arguments})
    assert_array_equal(other.predict_proba(["T AH"]), model.predict_proba(["T AH"]))


def test_predict_and_explain_invalid_input_raises(model, data):
    with pytest.raises(NotFittedError):
        make_small_classifier().predict(["a"])
    with pytest.raises(ValueError, match="another phone inventory"):
        model.predict([x.lower() for x in data[2]])
    with pytest.raises(ValueError, match="orders 1 to 4 with <s>"):
        model.predict(NgramCountVectorizer().fit_transform(data[2]))
    with pytest.raises(ValueError, match="no 'ridge' system"):
        make_small_classifier(systems="bayes").fit(*data[:2]).explain(["T"])


def test_fit_warns_of_empty_subspace_only_for_explicit_alpha():
    X, y = ["a b a"] * 5 + ["c d c"] * 5, [0] * 5 + [1] * 5
    assert make_small_classifier().fit(["a b"] * 10, y).steps_["subspace"].rank_ == 0
    with pytest.warns(EmptySubspaceWarning):
        make_small_classifier(alpha=1e6).fit(X, y)


def test_pipeline_routes_candidates_to_predict(model, data):
    with config_context(enable_metadata_routing=True):
        final_step = pickle.loads(pickle.dumps(model))
        pipeline = make_pipeline(final_step.set_predict_request(candidates=True))
        assert len(set(pipeline.predict(data[2]))) == 5
        assert set(pipeline.predict(data[2], candidates=["en", "fr"])) == {"en", "fr"}


def test_fit_cv_splitter_gets_groups_and_indexes_input_rows():
    X, y = make_markov_sampler(6, 2, 0.3)(30, 40)
    groups = np.tile(np.arange(3).repeat(10), 2)  # The folds of cv=3.
    model = make_small_classifier()
    expected = model.fit(X, y).predict_proba(X)
    model.set_params(cv=LeaveOneGroupOut())
    weights = [1, 0, *np.ones(len(y))]
    model.fit([[], X[0], *X], [0, 1, *y], [2, 1, *groups], sample_weight=weights)
    assert_array_equal(model.predict_proba(X), expected)


@pytest.mark.parametrize("as_counts", [False, True])
def test_fit_zero_sample_weight_equals_removing_row(as_counts):
    X, y = make_markov_sampler(7, 3, 0.3)(30, 40)
    X[0] = ["unique", "tokens"]
    weights = np.arange(len(y)) % 4 * (y < 2)
    rows = np.flatnonzero(weights)
    subset = [X[row] for row in rows]
    if as_counts:
        X = NgramCountVectorizer().fit_transform(X)
        subset = X[rows]
    actual = make_small_classifier().fit(X, y, sample_weight=weights)
    expected = clone(actual).fit(subset, y[rows], sample_weight=weights[rows])
    assert actual.vectorizer_.tokens_ == expected.vectorizer_.tokens_
    assert_array_equal(actual.predict_proba(subset), expected.predict_proba(subset))


def test_fit_constant_sample_weight_equals_none(model, data):
    weighted = clone(model).fit(*data[:2], sample_weight=np.full(len(data[1]), 0.25))
    assert_array_equal(weighted.predict_proba(data[2]), model.predict_proba(data[2]))


@pytest.mark.parametrize("system", _systems.SYSTEMS)
def test_fit_low_sample_weight_suppresses_mislabeled_rows(system):
    draw = make_markov_sampler(8, 2, 0.7)
    (X, y), (X_test, y_test) = draw(150, 60), draw(100, 60)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = [X[row] for row in order], y[order]
    is_correct = np.arange(len(y)) % 3 == 0
    y, model = np.where(is_correct, y, 1 - y), make_small_classifier(systems=system)
    assert model.fit(X, y).score(X_test, y_test) < 0.2
    model.fit(X, y, sample_weight=np.where(is_correct, 1, 1e-3))
    # Unweighted calibration would set the scale to 0, and so the cost to 1.
    assert metrics.cllr(y_test, model.predict_log_likelihood(X_test)) < 0.4


def test_fit_sample_weight_reaches_subspace():
    weights = [3, 3, 1, 1]
    model = make_small_classifier(ngram_range=(1, 1), alpha=0.01)
    model.fit(
        ["a " * 9, "a " * 9, "b " * 9, "b " * 9], [0, 0, 1, 1], sample_weight=weights
    )
    names = model.steps_["pruner"].get_feature_names_out().tolist()
    probs = np.exp(model.steps_["subspace"].feature_log_prob_)
    assert probs[names.index("a")] == pytest.approx(
        3 * probs[names.index("b")], rel=1e-4
    )


def test_resample_by_weight_repeats_in_proportion_within_class():
    y, weights = np.array([0, 1, 0, 0, 1, 0]), np.array([6, 9, 0, 2, 9, 0])
    assert _out_of_fold.resample_by_weight(y, weights).tolist() == [0, 0, 0, 1, 3, 4]
