import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_phonotactic import NgramCountVectorizer, SMMTransformer, SnGMTransformer
from sklearn_phonotactic.decomposition import _solver_lbfgs

PRECISE_PARAMS = {"n_components": 2, "alpha": 0.1, "tol": 1e-8, "max_iter": 3000}


# Some checks fit a single row or column, which gives an empty subspace.
@pytest.mark.filterwarnings(
    "ignore::sklearn_phonotactic.decomposition.EmptySubspaceWarning"
)
@parametrize_with_checks(
    [
        SnGMTransformer(histories=3, **PRECISE_PARAMS),
        SMMTransformer(**PRECISE_PARAMS),
        SMMTransformer(2, l1_ratio=0.5, tol=1e-3),
        SMMTransformer(2, solver="newton", tol=1e-3, max_iter=300),
    ]
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def model(counts):
    return SnGMTransformer(3).fit(counts)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (-1, "Negative.*holds -1"),
        (np.nan, "NaN"),
        (np.inf, "infinity"),
        (1e30, "Scale"),
    ],
)
def test_invalid_count_error_reports_row_and_column(value, message):
    X = np.arange(12.0).reshape(4, 3)
    model = SMMTransformer(1).fit(X)
    X[2, 1] = value
    for method in model.fit, model.transform, model.score:
        with pytest.raises(ValueError, match=message) as error:
            method(X)
        assert "row 2, column 1" in str(error.value)


@pytest.mark.parametrize("text", [["a b", "b c"], "a b", pd.Series(["a b", "b c"])])
def test_fit_on_text_error_recommends_vectorizer(text):
    with pytest.raises(ValueError, match="Put NgramCountVectorizer before"):
        SnGMTransformer().fit(text)


def test_fit_without_layout_error_recommends_vectorizer_or_histories(counts):
    with pytest.raises(ValueError, match=r"output of NgramCountVectorizer.*histories="):
        SnGMTransformer().fit(counts.toarray())


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"histories": [0, 0, 1]}, "one label per column"),
        ({"histories": 1}, "'histories' parameter"),
        ({"alpha": -1}, "'alpha' parameter"),
        ({"alpha": np.inf}, "'alpha' parameter"),
        ({"l1_ratio": 1.5}, "'l1_ratio' parameter"),
        ({"l1_ratio": 0.5, "solver": "newton"}, "no L1 penalty.*Use solver='lbfgs'"),
        ({"n_components": 0}, "'n_components' parameter"),
        ({"n_jobs": 0}, "n_jobs == 0"),
    ],
)
def test_fit_rejects_invalid_parameters(counts, params, message):
    with pytest.raises(ValueError, match=message):
        SnGMTransformer(**params).fit(counts)


def test_fit_with_tuple_history_labels_matches_layout(counts, model):
    labels = [tuple(name.split()[:-1]) for name in counts.layout.names()]
    actual = SnGMTransformer(3, histories=labels).fit(counts.toarray())
    assert actual.loss_curve_ == pytest.approx(model.loss_curve_)


def test_transform_accepts_dense_array_only_of_fitted_width(counts, model):
    assert_array_equal(model.transform(counts.toarray()), model.transform(counts))
    with pytest.raises(ValueError, match=f"expecting {counts.shape[1]} features"):
        model.transform(counts[:, :-1])
    with pytest.raises(ValueError, match="iVectors have 3"):
        model.inverse_transform([[1, 2]])


@pytest.mark.parametrize("model_class", [SnGMTransformer, SMMTransformer])
def test_methods_reject_other_layout_of_same_width(model_class):
    X_train = NgramCountVectorizer((1, 1)).fit_transform(["a a a a b", "b b b b a"])
    X_other = NgramCountVectorizer((1, 1)).fit_transform(["a a c", "c c a"])
    model = model_class(1, warm_start=True).fit(X_train)
    for method in model.transform, model.score, model.fit:
        with pytest.raises(ValueError, match="other n-grams"):
            method(X_other)


def test_fit_transform_sums_duplicate_entries_without_modifying_input():
    data, indices = np.array([1.0, 2, 8, 0, 9, 1]), np.array([1, 0, 1, 1, 0, 1])
    X = csr_array((data, indices, [0, 3, 6]), copy=True)
    W = SMMTransformer(1).fit_transform(X)
    assert_array_equal(W, SMMTransformer(1).fit_transform(np.array([[2.0, 9], [9, 1]])))
    assert_array_equal(X.data, data)
    assert_array_equal(X.indices, indices)


def test_fit_after_interrupt_restores_previous_model(counts, monkeypatch):
    def raise_interrupt(*args):
        raise KeyboardInterrupt

    model = SMMTransformer(3).fit(counts)
    expected = model.transform(counts)
    monkeypatch.setattr(_solver_lbfgs.LbfgsSolver, "iter_updates", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(counts[:, :50])
    assert_array_equal(model.transform(counts), expected)


def test_fit_verbose_prints_each_iteration(counts, capsys):
    model = SnGMTransformer(3, verbose=1).fit(counts)
    assert capsys.readouterr().out.count("loss") == model.n_iter_


def test_fit_with_progress_bar_reaches_100_percent(counts, capsys):
    SnGMTransformer(3).set_callbacks(ProgressBar()).fit(counts)
    output = capsys.readouterr().out
    assert "SnGMTransformer" in output
    assert "100%" in output


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_fit_callback_receives_current_model_and_can_stop_fit(counts, l1_ratio):
    scores = []

    class StopAfterThreeIterations(FitCallback):
        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context): ...
        def on_fit_task_end(self, estimator, context, *, X, fitted_estimator):
            scores.append(fitted_estimator.score(X))
            return len(scores) == 3

    model = SnGMTransformer(3, l1_ratio=l1_ratio, tol=1e-4)
    model.set_callbacks(StopAfterThreeIterations()).fit(counts)
    assert model.n_iter_ == len(set(scores)) == 3
    assert scores[2:] == [model.score(counts)] * 2  # The last iteration, and the fit.


@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_fit_routes_validation_set_to_scoring_monitor(counts, method):
    def score_model(estimator, X, y):
        return estimator.score(X)

    X_train, X_val = counts[::4], counts[1::40]
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val=score_model)
        monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        model = SnGMTransformer(3).set_callbacks(monitor)
        getattr(make_pipeline(model), method)(X_train, X_val=X_val)
    scores = [entry["score"] for entry in monitor.get_logs().val_scores]
    assert len(scores) == model.n_iter_ + 1  # Each iteration, and the whole fit.
    assert max(scores) == pytest.approx(model.score(X_val))


def test_fit_rejects_metadata_without_routing(counts):
    with pytest.raises(TypeError, match=r"X_val.*enable_metadata_routing"):
        SnGMTransformer(3).fit(counts, X_val=counts)
