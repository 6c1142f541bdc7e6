import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from sklearn_phonotactic import (
    FusionClassifier,
    MMIBigramClassifier,
    NgramCountVectorizer,
    PhonotacticClassifier,
    io,
    metrics,
)
from sklearn_phonotactic.ensemble import _out_of_fold, _systems

CLASSES = np.array(["cs", "en", "fr"])
PRECOMPUTED = [("a", "precomputed", "a"), ("b", "precomputed", "b")]


def draw_scores(seed, n_rows, n_classes=3):
    """Return two independent streams of exact log-likelihoods, and the labels."""
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % n_classes
    a, b = rng.normal(np.eye(n_classes)[y], size=(2, n_rows, n_classes))
    return {"a": a, "b": b}, CLASSES[y]


def draw_transcripts(seed, n_rows):
    """Return independent phones and text whose unigrams depend on the class."""
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % 3
    ids = rng.gumbel(0.7 * np.eye(3, 6)[y, None], size=(2, n_rows, 25, 6)).argmax(3)
    phones, text = np.array(list("abcdef"))[ids]
    columns = {"phones": map(" ".join, phones), "text": map("".join, text)}
    return pd.DataFrame({key: list(x) for key, x in columns.items()}), CLASSES[y]


def make_member(**settings):
    return PhonotacticClassifier(systems="bayes", ngram_range=(1, 1), **settings)


def make_fusion(**settings):
    text = make_pipeline(CountVectorizer(analyzer="char"), MultinomialNB())
    members = [("phones", make_member(), "phones"), ("text", text, "text")]
    return FusionClassifier(members, **{"cv": 3, **settings})


@pytest.fixture(scope="module")
def model():
    return make_fusion().fit(*draw_transcripts(0, 300))


@pytest.fixture(scope="module")
def test_set():
    return draw_transcripts(1, 600)


@pytest.fixture(scope="module")
def score_model():
    return FusionClassifier(PRECOMPUTED).fit(*draw_scores(0, 3000))


def assert_near_posteriors(model, X, log_likelihoods, atol=0.03):
    errors = model.predict_proba(X) - softmax(log_likelihoods, axis=1)
    assert np.abs(errors).mean() < atol


def test_fit_two_streams_is_calibrated_and_more_accurate_than_each(model, test_set):
    X, y = test_set
    accuracy = model.score(X, y)
    for name, member in model.named_estimators_.items():
        assert accuracy > member.score(X[name], y) + 0.05
    confidence = model.predict_proba(X).max(axis=1).mean()
    assert confidence == pytest.approx(accuracy, abs=0.05)
    expected = metrics.detection_llr(model.predict_log_proba(X))
    assert_allclose(model.predict_llr(X), expected, atol=1e-9)


def test_predict_proba_independent_streams_matches_bayes_rule(score_model):
    X, _ = draw_scores(1, 500)
    assert_near_posteriors(score_model, X, X["a"] + X["b"])


@pytest.mark.parametrize("is_redundant", [False, True])
def test_predict_proba_with_missing_stream_uses_other_stream(is_redundant):
    (X, y), (X_test, _) = draw_scores(0, 3000), draw_scores(1, 500)
    if is_redundant:  # The weight of b is 0 when a is present.
        X["a"] = X["a"] + X["b"]
    model = FusionClassifier(PRECOMPUTED).fit(X, y)
    assert_near_posteriors(model, {"a": [None] * 500, "b": X_test["b"]}, X_test["b"])


@given(st.lists(st.booleans(), min_size=6, max_size=6), st.permutations(range(6)))
def test_predict_proba_row_is_independent_of_batch(score_model, is_missing, order):
    X, _ = draw_scores(1, 6)
    X["a"][is_missing] = np.nan
    rows = [{key: X[key][row] for key in X} for row in order[:3]]
    expected = score_model.predict_proba(X)[order[:3]]
    assert_allclose(score_model.predict_proba(rows), expected)


@pytest.mark.parametrize("empty", ["", " ", None, np.nan, pd.NA, []])
def test_predict_proba_all_streams_empty_gives_priors(model, empty):
    X = {"phones": [empty, "a a a a", empty], "text": [empty, empty, "cccc"]}
    probabilities = model.predict_proba(X, priors=[3, 4, 3])
    assert_allclose(probabilities[0], [0.3, 0.4, 0.3])
    assert probabilities[1:].argmax(axis=1).tolist() == [0, 2]


def test_fit_with_each_row_in_one_stream_is_accurate(test_set):
    X, y = draw_transcripts(0, 300)
    X.loc[::2, "phones"], X.loc[1::2, "text"] = None, ""
    assert make_fusion().fit(X, y).score(*test_set) > 0.85


def test_fit_is_invariant_to_container(model, test_set):
    X, y = draw_transcripts(0, 300)
    expected = model.predict_proba(test_set[0])
    shifted = X.set_index(X.index[::-1])[["text", "phones"]]
    for variant in {key: iter(X[key]) for key in X}, X.to_dict("records"), shifted:
        actual = make_fusion().fit(variant, y).predict_proba(test_set[0])
        assert_array_equal(actual, expected)
    members = [(name, x, i) for i, (name, x, _) in enumerate(model.estimators)]
    by_index = make_fusion().set_params(estimators=members).fit(X.to_numpy(), y)
    assert_array_equal(by_index.predict_proba(test_set[0].to_numpy()), expected)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [LinearSVC(), GaussianNB(), KNeighborsClassifier(25)],
    ids=["decision_function", "predict_log_proba", "predict_proba"],
)
def test_fit_calibrates_each_kind_of_score(estimator, n_classes):
    (X, y), (X_test, _) = (draw_scores(seed, 900, n_classes) for seed in (0, 1))
    model = FusionClassifier([("a", estimator, "a"), PRECOMPUTED[1]]).fit(X, y)
    assert_near_posteriors(model, X_test, X_test["a"] + X_test["b"], atol=0.06)


def test_fit_member_that_memorizes_noise_gets_low_weight():
    (X, y), (X_test, _) = draw_scores(0, 900), draw_scores(1, 900)
    X["a"] = np.random.default_rng(0).normal(size=(900, 3))
    members = [("a", KNeighborsClassifier(1), "a"), PRECOMPUTED[1]]
    assert_near_posteriors(
        FusionClassifier(members).fit(X, y), X_test, X_test["b"], 0.05
    )


def test_fit_accepts_counts_frozen_and_nested_members(test_set):
    X, y = draw_transcripts(0, 300)
    vectorizer = NgramCountVectorizer((1, 2)).fit(X["phones"])
    frozen = FrozenEstimator(
        MMIBigramClassifier(analyzer="char", max_iter=0).fit(
            [*X["text"][150:], "ff", "fe"], [*y[150:], "de", "de"]
        )
    )
    inner = FusionClassifier([("text", frozen, "text")])
    model = FusionClassifier([("a", make_member(), "counts"), ("b", inner, "table")])

    def make_input(table):
        return {"counts": vectorizer.transform(table["phones"]), "table": table}

    model.fit(make_input(X[:150]), y[:150])
    assert model.score(make_input(test_set[0]), test_set[1]) > 0.8


def test_fit_fused_member_is_trained_once_per_fold(monkeypatch):
    row_counts, fit_ensemble = [], _systems.EnsembleConfig.fit_ensemble

    def record_fit(config, counts, *args):
        row_counts.append(counts.shape[0])
        return fit_ensemble(config, counts, *args)

    monkeypatch.setattr(_systems.EnsembleConfig, "fit_ensemble", record_fit)
    make_fusion().fit(*draw_transcripts(0, 90))
    assert sorted(row_counts) == [60, 60, 60, 90]


def test_fit_with_subsampled_test_rows_is_accurate(monkeypatch, test_set):
    monkeypatch.setattr(_out_of_fold, "MAX_CALIBRATION_ROWS", 10)
    monkeypatch.setattr(_out_of_fold, "MIN_CLASS_ROWS", 20)
    assert make_fusion().fit(*draw_transcripts(0, 600)).score(*test_set) > 0.85


@pytest.mark.parametrize("cv", [5, GroupKFold(3)])
def test_fit_with_groups_ignores_stream_of_speaker_identity(cv):
    (X, y), (X_test, _) = draw_scores(0, 900), draw_scores(1, 900)
    rng, speakers = np.random.default_rng(0), np.arange(900) % 90
    X["a"] = rng.normal(rng.normal(size=(90, 3))[speakers], 0.01)
    model = FusionClassifier([("a", KNeighborsClassifier(1), "a"), PRECOMPUTED[1]])
    assert model.fit(X, y).predict_proba(X_test).max(axis=1).mean() > 0.9
    model.set_params(cv=cv).fit(X, y, speakers)
    assert_near_posteriors(model, X_test, X_test["b"], atol=0.08)


def test_fit_with_development_set_learns_its_conditions(model):
    def draw_shifted(seed):
        X, y = draw_transcripts(seed, 300)
        return X.assign(text=X["text"].sample(frac=1, random_state=0).to_numpy()), y

    (X_dev, y_dev), (X, y) = draw_shifted(2), draw_shifted(3)
    X_dev.loc[:9, "phones"] = None
    adapted = make_fusion().fit(*draw_transcripts(0, 300), X_dev=X_dev, y_dev=y_dev)
    costs = [metrics.cllr(y, x.predict_log_likelihood(X)) for x in (adapted, model)]
    assert costs[0] < 0.7 * costs[1]


def test_fit_zero_weight_and_empty_row_equal_removing_row(model, test_set):
    X, y = draw_transcripts(0, 300)
    extra = [{"phones": "x y", "text": "xy"}, {"phones": ""}]
    weighted = make_fusion().fit(
        extra + X.to_dict("records"), ["de", "cs", *y], sample_weight=[0] + [2] * 301
    )
    expected = model.predict_proba(test_set[0])
    assert_array_equal(weighted.predict_proba(test_set[0]), expected)


@pytest.mark.parametrize("routing", [False, True])
def test_fit_sample_weight_reaches_last_pipeline_step(routing):
    (X, y), (X_test, _) = draw_scores(0, 1800, 2), draw_scores(1, 300, 2)
    is_correct = np.arange(1800) % 3 == 0
    y = np.where(is_correct, y, np.roll(y, 1))
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    with config_context(enable_metadata_routing=routing):
        model = FusionClassifier([("a", pipeline, "a")])
        model.fit(X, y, sample_weight=is_correct + 1e-3)
        assert_near_posteriors(model, X_test, X_test["a"], atol=0.05)


def test_precomputed_probabilities_and_named_columns_equal_log_scores(score_model):
    def make_table(X):
        columns = [softmax(X["a"], axis=1)[:, ::-1], X["b"]]
        names = ["p(fr)", "p(en)", "p(cs)", "b0", "b1", "b2"]
        return pd.DataFrame(np.hstack(columns), columns=names)

    (X, y), (X_test, _) = draw_scores(0, 3000), draw_scores(1, 50)
    table, expected = make_table(X), score_model.predict_proba(X_test)
    names = list(table)
    members = [("a", "precomputed", names[:3]), ("b", "precomputed", names[3:])]
    model = FusionClassifier(members).fit(table, y)
    assert model.named_estimators_ == {"a": "probability", "b": "log"}
    for X_variant in make_table(X_test), make_table(X_test).to_dict("list"):
        assert_allclose(model.predict_proba(X_variant), expected, atol=1e-5)
    with pytest.raises(ValueError, match="fit was given probabilities"):
        model.predict(make_table(X_test) * 9)


def test_precomputed_single_column_scores_second_class():
    X, y = draw_scores(0, 2000, 2)
    columns = {"a": np.diff(X["a"]).ravel(), "b": softmax(X["b"], axis=1)[:, 1]}
    model = FusionClassifier(PRECOMPUTED).fit(columns, y)
    assert_near_posteriors(model, columns, X["a"] + X["b"])
    extremes = {"a": [-np.inf, 0, 0], "b": [0.5, 0, 1]}
    assert model.predict(extremes).tolist() == ["cs", "cs", "en"]


def test_fit_two_classes_with_uninformative_member_uses_other_stream():
    X, y = draw_scores(0, 600, 2)
    X["a"] = np.full((600, 2), 0.5)
    assert_near_posteriors(FusionClassifier(PRECOMPUTED).fit(X, y), X, X["b"], 0.05)


@pytest.mark.parametrize("n_copies", [1, 4])
def test_fit_tiny_corpus_predicts_training_labels(n_copies):
    X = {"phones": ["a b a", "c d c"] * n_copies, "text": ["aba", "cdc"] * n_copies}
    y = ["x", "y"] * n_copies
    assert make_fusion().fit(X, y).predict(X).tolist() == y


def test_set_params_changes_members_without_modifying_argument():
    members = make_fusion().estimators
    model = clone(FusionClassifier(members))
    model.set_params(text=make_member(), text__analyzer="char", phones__power=0.5)
    assert model.get_params()["text__analyzer"] == "char"
    assert (model.estimators[0][1].power, members[0][1].power) == (0.5, 0.3)
    assert FusionClassifier(members).set_params(text="drop").estimators is not members
    assert "FusionClassifier" in model._repr_html_()


def test_grid_search_selects_members_and_nested_parameters():
    grid = [{"text": ["drop"]}, {"text__multinomialnb__alpha": [0.5]}]
    search = GridSearchCV(make_fusion(), grid, cv=2, error_score="raise")
    best = search.fit(*draw_transcripts(0, 240)).best_estimator_
    assert best.named_estimators_["text"][-1].alpha == 0.5


@pytest.mark.parametrize(
    ("filename", "dump"), [("a.joblib", joblib.dump), ("a.skops", skops.io.dump)]
)
def test_load_model_restores_predictions(model, test_set, tmp_path, filename, dump):
    dump(model, tmp_path / filename)
    actual = io.load_model(tmp_path / filename).predict_proba(test_set[0])
    assert_allclose(actual, model.predict_proba(test_set[0]))


def make_case(estimator="precomputed", column=None, **arguments):
    X = {"a": np.eye(2)[[0, 0, 1, 1]] - 2 if column is None else column}
    return [("a", estimator, "a")], {"X": X, **arguments}


@pytest.mark.parametrize(
    ("estimators", "arguments", "message"),
    [
        ([], {}, "estimators must be a list"),
        ([("a", GaussianNB())], {}, "estimators must be a list"),
        ([("a", "drop", "a")], {}, "not dropped"),
        ([("cv", "precomputed", "a")], {}, "name 'cv'"),
        ([PRECOMPUTED[0]] * 2, {}, "name 'a' is repeated"),
        (*make_case(Ridge()), "must be 'precomputed'"),
        (*make_case(GaussianNB), "must be 'precomputed'"),
        (*make_case(X=["a"] * 4), "X must be a data frame"),
        (*make_case(X={"b": []}), r"one column 'a'. Its columns are \['b'\]"),
        (PRECOMPUTED, {"X": {"a": [1], "b": [1, 2]}}, "different numbers"),
        (PRECOMPUTED, {"X": {"a": [1] * 4, "b": [1, 1, None, ""]}}, "'b'.*this stream"),
        (*make_case(column=[1, 1, None, None]), "no utterance with a nonempty stream"),
        (*make_case(column=np.ones((4, 3))), "a column for each"),
        (*make_case(column=[[1, np.nan]] * 4), "contain NaN"),
        (*make_case(column=pd.DataFrame({"x": [1] * 4})), "must score the second"),
        (*make_case(column=pd.DataFrame({"x": [1] * 4, "z": 2})), "do not name"),
        (*make_case(make_member(power=-1)), "member 'a'.*'power' parameter"),
        (*make_case(X_dev={"a": [1, 2]}, y_dev=["x", "z"]), "must have those of y"),
        (*make_case(X_dev={}, y_dev=["x", "y"]), "development set: X must have"),
        (
            *make_case(LinearDiscriminantAnalysis(), sample_weight=[1, 2, 3, 4]),
            "has no sample_weight",
        ),
    ],
)
def test_fit_invalid_input_raises_and_keeps_previous_model(
    model, test_set, estimators, arguments, message
):
    other, X = pickle.loads(pickle.dumps(model)), test_set[0][:3]
    other.set_params(estimators=estimators)
    with pytest.raises(ValueError, match=message):
        other.fit(**{"X": {}, "y": list("xxyy"), **arguments})
    assert_array_equal(other.predict_proba(X), model.predict_proba(X))


def test_predict_invalid_input_names_member_and_row(model):
    X = {"phones": ["", "a b", "A B C D E F " * 9], "text": ["a"] * 3}
    with pytest.raises(ValueError, match="Utterance 2: in the member 'phones'"):
        model.predict(X)
    with pytest.raises(NotFittedError):
        make_fusion().predict(X)
