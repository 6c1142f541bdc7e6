"""The L1 and elastic-net penalties on T, which only the L-BFGS solver supports."""

import pickle

import numpy as np
import pytest
import subspace_reference as reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime, minimize
from sklearn.exceptions import ConvergenceWarning

from sklearn_phonotactic import SMMTransformer, SnGMTransformer

ALPHA = 4
L1_RATIOS = [0.5, 1]


def make_precise_model(histories, l1_ratio=1):
    return SnGMTransformer(
        2, histories=histories, alpha=ALPHA, l1_ratio=l1_ratio, tol=1e-12, max_iter=3000
    )


def make_smooth_objective(counts, histories, l1_ratio, weights=1):
    """Return the objective without its L1 term, as a function of flattened T and W."""
    m = reference.compute_background(np.reshape(weights, (-1, 1)) * counts, histories)

    def compute_loss(x):
        T, W = np.split(x.reshape(-1, 2), [len(histories)])
        loss = reference.compute_objective(counts, histories, m, T, W, ALPHA, weights)
        return loss - l1_ratio * ALPHA / 2 * (T**2).sum()

    return compute_loss


@pytest.mark.parametrize("l1_ratio", L1_RATIOS)
@pytest.mark.parametrize("seed", range(3))
def test_fit_with_l1_satisfies_optimality_conditions(l1_ratio, seed):
    counts, histories, _ = reference.make_synthetic_counts(seed)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(counts))
    model = make_precise_model(histories, l1_ratio)
    W = model.fit_transform(counts, sample_weight=weights)
    T, l1_weight = model.components_.T.ravel(), ALPHA * l1_ratio
    compute_smooth_loss = make_smooth_objective(counts, histories, l1_ratio, weights)
    x = np.append(T, W)
    grad_T, grad_W = np.split(approx_fprime(x, compute_smooth_loss, 1e-7), [T.size])

    assert model.rank_ == 2
    assert (T == 0).any()
    assert_allclose(grad_W, 0, atol=0.01)
    assert_allclose(grad_T[T != 0], -l1_weight * np.sign(T[T != 0]), atol=0.01)
    assert (abs(grad_T[T == 0]) <= l1_weight + 0.01).all()
    expected_loss = compute_smooth_loss(x) + l1_weight * abs(T).sum()
    assert model.loss_curve_[-1] == pytest.approx(expected_loss)


@pytest.mark.parametrize("l1_ratio", L1_RATIOS)
def test_fit_with_l1_reaches_scipy_bound_constrained_optimum(l1_ratio):
    counts, histories, _ = reference.make_synthetic_counts(0, n_rows=12)
    compute_smooth_loss = make_smooth_objective(counts, histories, l1_ratio)
    T_size, W_size = 2 * len(histories), 2 * len(counts)

    def compute_loss(x):
        positive_T, negative_T, W = np.split(x, [T_size, 2 * T_size])
        l1_penalty = ALPHA * l1_ratio * (positive_T + negative_T).sum()
        return compute_smooth_loss(np.append(positive_T - negative_T, W)) + l1_penalty

    bounds = [(0, None)] * 2 * T_size + [(None, None)] * W_size
    x0 = np.random.default_rng(0).random(len(bounds))
    expected = minimize(compute_loss, x0, bounds=bounds, tol=1e-12).fun
    model = make_precise_model(histories, l1_ratio).fit(counts)
    assert model.loss_curve_[-1] == pytest.approx(expected, abs=1e-3)


def test_transform_and_score_samples_with_l1_use_basis_of_components():
    counts, histories, _ = reference.make_synthetic_counts(1)
    model = make_precise_model(histories).fit(counts).set_params(tol=1e-7)
    m, T = model.feature_log_prob_, model.components_.T
    W = reference.optimize_ivectors(counts, histories, m, T, ALPHA)
    assert_allclose(model.transform(counts), W, atol=1e-5)

    def compute_gradient(w):
        totals = counts.sum(axis=0)
        expected_counts = reference.compute_expected_counts(totals, histories, m, T, w)
        return expected_counts @ T / counts.sum()

    A, rotation = approx_fprime(np.zeros(2), compute_gradient), model.rotation_
    assert abs(A[0, 1]) > 1e-3
    assert A[0, 0] > A[1, 1]
    assert_allclose(rotation * model.curvature_ @ rotation.T, A, atol=1e-6)
    precisions = np.eye(2) + counts.sum(axis=1)[:, None, None] * A / ALPHA
    losses = reference.compute_losses(counts, histories, m, T, W, ALPHA)
    expected = -losses - np.log(np.linalg.det(precisions)) / 2
    assert_allclose(model.score_samples(counts), expected, atol=1e-4)


@pytest.mark.parametrize("model_class", [SnGMTransformer, SMMTransformer])
@pytest.mark.parametrize("l1_ratio", L1_RATIOS)
def test_fit_with_l1_defaults_is_sparse_and_scores_near_l2(
    counts, model_class, l1_ratio
):
    X_train, X_test = counts[::2], counts[1::2]
    l2_model, model = model_class(5).fit(X_train), model_class(5, l1_ratio=l1_ratio)
    W = model.fit_transform(X_train)
    assert (model.rank_, model.components_.dtype, W.dtype) == (5, "f4", "f4")
    assert (np.diff(model.loss_curve_) < 0).all()
    assert (model.components_[l2_model.components_ != 0] == 0).mean() > 0.3
    log_prob = np.nan_to_num(l2_model.feature_log_prob_, neginf=0)
    background_score = (X_test @ log_prob).mean()
    gain, l2_gain = (m.score(X_test) - background_score for m in (model, l2_model))
    assert gain > 0.8 * l2_gain > 0

    errors = np.linalg.norm(model.transform(X_train) - W, axis=1)
    assert (errors <= 0.02 * np.linalg.norm(W, axis=1)).all()
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.transform(X_test), model.transform(X_test))


def test_warm_start_with_lower_rank_and_l1_ratio_updates_rotation(counts):
    model = SnGMTransformer(6, warm_start=True).fit(counts[::3])
    for rank, l1_ratio in (5, 1), (4, 0.5), (3, 0):
        model.set_params(n_components=rank, l1_ratio=l1_ratio).fit(counts[::3])
        assert model.rank_ == rank
        assert (model.rotation_ is None) == (l1_ratio == 0)


def test_fit_with_l1_is_sparse_before_convergence(counts):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = SnGMTransformer(5, l1_ratio=1, max_iter=2).fit(counts)
    assert (model.components_ == 0).mean() > 0.3


def test_fit_with_zero_alpha_ignores_l1_ratio(counts):
    expected = SnGMTransformer(3, alpha=0, l1_ratio=0).fit(counts)
    actual = SnGMTransformer(3, alpha=0, l1_ratio=1).fit(counts)
    assert_array_equal(actual.components_, expected.components_)
