import numpy as np
import pytest
import subspace_reference as reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import vstack
from sklearn.exceptions import ConvergenceWarning

from sklearn_phonotactic import SMMTransformer, SnGMTransformer
from sklearn_phonotactic.decomposition import _solver_lbfgs
from sklearn_phonotactic.decomposition._background import Background
from sklearn_phonotactic.decomposition._extraction import optimize_ivectors
from sklearn_phonotactic.decomposition._model import SubspaceModel

SOLVERS, MODEL_CLASSES = ["lbfgs", "newton"], [SnGMTransformer, SMMTransformer]


def compute_relative_errors(actual, expected):
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("alpha", [0.01, 1, 10])
def test_transform_is_within_one_percent_of_scipy_optimum(solver, alpha):
    counts, histories, _ = reference.make_synthetic_counts(0)
    model = SnGMTransformer(4, alpha=alpha, histories=histories, solver=solver)
    model.fit(counts)
    X_test = np.vstack([counts[:5] + 1, np.eye(16)[:3], 1000 * np.eye(16)[3:5]])
    m, T = model.feature_log_prob_, model.components_.T
    expected = reference.optimize_ivectors(X_test, histories, m, T, alpha)
    assert compute_relative_errors(model.transform(X_test), expected).max() < 0.01


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
@pytest.mark.parametrize("alpha", [0.1, "auto"])
def test_transform_float32_is_within_one_percent_of_float64(counts, model_class, alpha):
    model = model_class(30, alpha=alpha)
    W_fit, W_transform = model.fit_transform(counts), model.transform(counts)
    float64_model = SubspaceModel(
        Background(model.feature_log_prob_.astype(float), model.histories_),
        model.components_.T.astype(float, order="C"),
        model.curvature_.astype(float),
        model.alpha_,
    )
    expected = W_transform.astype(float)
    unconverged_count = optimize_ivectors(
        float64_model, counts.astype(float), expected, tol=1e-5, max_steps=999
    )
    assert unconverged_count == 0
    assert compute_relative_errors(W_fit, expected).max() < 0.01
    assert compute_relative_errors(W_transform, expected).max() < 0.01


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
@pytest.mark.parametrize("alpha", [0, "auto"])
def test_transform_of_batch_matches_single_rows(counts, model_class, alpha):
    counts = counts.astype(np.float64)
    model = model_class(10, alpha=alpha).fit(counts)
    expected = np.vstack([model.transform(counts[[row]]) for row in range(20)])
    assert_allclose(model.transform(counts)[:20], expected, atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_transform_with_zero_alpha_equals_transform(counts, solver):
    model = SnGMTransformer(10, alpha=0, solver=solver, tol=0.05)
    W = model.fit_transform(counts[::4])
    assert np.isfinite(W).all()
    assert_array_equal(W, model.transform(counts[::4]))


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_transform_and_score_samples_return_zero_for_empty_rows(counts, model_class):
    model, empty_counts = model_class(5), 0 * counts[:2]
    if model_class is SnGMTransformer:  # vstack discards the layout.
        model.set_params(histories=counts.layout.histories)
    W = model.fit_transform(vstack([empty_counts, counts]))
    assert_array_equal(W.any(axis=1), np.arange(len(W)) >= 2)
    assert_array_equal(model.transform(empty_counts), np.zeros((2, 5)))
    assert_array_equal(model.score_samples(empty_counts), [0, 0])


def test_transform_warns_at_step_limit(counts, monkeypatch):
    model = SnGMTransformer(5).fit(counts)
    monkeypatch.setattr(_solver_lbfgs, "MAX_EXTRACTION_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="not yet within tol"):
        model.transform(counts)
