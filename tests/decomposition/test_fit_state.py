"""Training with either solver: convergence, invariances and warm starts."""

import numpy as np
import pytest
import subspace_reference as reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from sklearn_phonotactic import SMMTransformer, SnGMTransformer
from sklearn_phonotactic._utils.errors import MemoryEstimateError
from sklearn_phonotactic._utils.partitions import PartitionedMatrix
from sklearn_phonotactic.decomposition import _fit_state

ALPHA = 2
SOLVERS = ["lbfgs", "newton"]
SOLVER_PARAMS = [{"solver": "lbfgs"}, {"solver": "newton"}, {"l1_ratio": 1}]


def make_precise_model(histories, **params):
    return SnGMTransformer(
        2, histories=histories, alpha=ALPHA, tol=1e-12, max_iter=3000, **params
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_reaches_scipy_optimum(solver):
    counts, histories, _ = reference.make_synthetic_counts(0, n_rows=12)
    m = reference.compute_background(counts, histories)

    def compute_loss(x):
        T, W = np.split(x.reshape(-1, 2), [len(histories)])
        return reference.compute_objective(counts, histories, m, T, W, ALPHA)

    x0 = np.random.default_rng(0).normal(size=2 * sum(counts.shape))
    expected = pytest.approx(minimize(compute_loss, x0).fun, abs=1e-4)
    model = make_precise_model(histories, solver=solver)
    W = model.fit_transform(counts)
    assert model.loss_curve_[-1] == expected
    assert compute_loss(np.vstack([model.components_.T, W])) == expected
    assert_allclose(model.feature_log_prob_, m)


def test_fit_with_defaults_recovers_true_probabilities():
    counts, histories, logits = reference.make_synthetic_counts(
        0, n_rows=300, widths=[6] * 20, length=60
    )
    model = SnGMTransformer(2, histories=histories)
    actual = model.inverse_transform(model.fit_transform(counts))
    expected = np.exp(reference.compute_log_prob(logits, histories))
    background_error = np.abs(np.exp(model.feature_log_prob_) - expected).mean()
    assert np.abs(actual - expected).mean() < 0.25 * background_error


@pytest.mark.parametrize("model_class", [SnGMTransformer, SMMTransformer])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("alpha", ["auto", 0, 0.01])
def test_fit_decreases_loss_in_every_iteration(counts, model_class, solver, alpha):
    model = model_class(5, alpha=alpha, solver=solver, max_iter=6, tol=0)
    with pytest.warns(ConvergenceWarning, match="max_iter=6"):
        model.fit(counts[::4])
    assert model.n_iter_ == len(model.loss_curve_) == 6
    assert (np.diff(model.loss_curve_) < 0).all()
    assert model.rank_ == 5


def test_fit_smm_equals_sngm_with_one_history(counts):
    expected = SnGMTransformer(5, histories=counts.shape[1]).fit(counts).components_
    assert_array_equal(SMMTransformer(5).fit(counts).components_, expected)


@pytest.mark.parametrize("params", SOLVER_PARAMS, ids=str)
def test_fit_with_integer_weights_matches_repeated_rows(params):
    counts, histories, _ = reference.make_synthetic_counts(2)
    weights = np.arange(len(counts)) % 4
    model = SnGMTransformer(2, histories=histories, **params)
    weighted = clone(model).fit(counts, sample_weight=weights)
    repeated = clone(model).fit(counts.repeat(weights, axis=0))
    assert weighted.alpha_ == pytest.approx(repeated.alpha_)
    assert_allclose(weighted.components_, repeated.components_, atol=1e-8)
    assert_allclose(weighted.loss_curve_, repeated.loss_curve_)


def test_fit_transform_returns_ivectors_for_zero_weight_rows(counts):
    model = SnGMTransformer(5, tol=1e-3)
    W = model.fit_transform(counts, sample_weight=np.arange(counts.shape[0]) % 2)
    assert W.any(axis=1).all()
    assert_allclose(W, model.transform(counts), atol=0.01)


def test_fit_float32_is_close_to_float64(counts):
    actual = SnGMTransformer(5).fit(counts.astype(np.float32)).components_
    expected = SnGMTransformer(5).fit(counts.astype(np.float64)).components_
    assert (actual.dtype, expected.dtype) == (np.float32, np.float64)
    assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_fit_transform_is_independent_of_n_jobs(counts, l1_ratio):
    assert len(PartitionedMatrix.from_matrix(counts).partitions) > 1
    serial, parallel = (SnGMTransformer(5, l1_ratio=l1_ratio, n_jobs=n) for n in (1, 3))
    assert_array_equal(parallel.fit_transform(counts), serial.fit_transform(counts))
    assert_array_equal(parallel.components_, serial.components_)


def test_fit_component_order_and_signs_are_independent_of_random_state():
    counts, histories, _ = reference.make_synthetic_counts(3)
    first = make_precise_model(histories, random_state=1).fit(counts)
    second = make_precise_model(histories, random_state=2).fit(counts)
    assert_allclose(first.components_, second.components_, atol=1e-3)
    assert first.curvature_[0] > first.curvature_[1]


@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_excludes_empty_columns_and_single_successor_histories(solver):
    counts, histories, _ = reference.make_synthetic_counts(4)
    X = np.column_stack([counts, np.zeros((len(counts), 3)), np.ones(len(counts))])
    model = make_precise_model([*histories, 0, 8, 8, 9], solver=solver).fit(X)
    assert_array_equal(model.feature_log_prob_[-4:], [-np.inf] * 3 + [0])
    assert not model.components_[:, -4:].any()
    W = model.transform(X)
    assert_allclose(W, make_precise_model(histories).fit_transform(counts), atol=1e-3)
    assert_array_equal(model.inverse_transform(W)[0, -4:], [0, 0, 0, 1])
    X[:, -4:] = 5
    assert_array_equal(model.transform(X), W)
    assert np.isfinite(model.score(X))


@pytest.mark.parametrize("params", SOLVER_PARAMS, ids=str)
@pytest.mark.parametrize("n_components", [5, 8])
def test_warm_start_continues_from_previous_fit(counts, params, n_components):
    model = SnGMTransformer(5, warm_start=True, **params).fit(counts[::3])
    previous_losses = model.loss_curve_
    model.set_params(n_components=n_components).fit(counts[::3])
    assert model.loss_curve_[0] < previous_losses[len(previous_losses) // 2]
    assert model.loss_curve_[-1] < previous_losses[-1]
    assert model.rank_ == n_components


def test_warm_start_with_fewer_components_reduces_output_width(counts):
    model = SnGMTransformer(8, warm_start=True).fit(counts)
    assert model.set_params(n_components=3).fit_transform(counts).shape[1] == 3


def test_fit_above_memory_limit_raises_with_estimate(counts, monkeypatch):
    assert 1e8 < _fit_state.get_free_memory(None) < 1e15
    monkeypatch.setattr(_fit_state, "get_free_memory", lambda _: 5e7)
    SnGMTransformer(5).fit(counts)
    with pytest.raises(MemoryEstimateError, match=r"about 0\.\d+ GB.*has 0\.05 GB"):
        SnGMTransformer(400).fit(counts)
