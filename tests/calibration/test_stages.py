"""The calibrator's two stages against independent computations."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from sklearn_phonotactic.calibration._gaussian import _score_leave_one_out, fit_gaussian
from sklearn_phonotactic.calibration._logistic import (
    AffineFusion,
    compute_cross_entropy,
)

seeds = st.integers(0, 2**31)


def test_fit_gaussian_converges_to_discriminant_analysis():
    rng, y_true = np.random.default_rng(0), np.arange(30_000) % 3
    scores = rng.normal(np.eye(3, 4)[y_true]) @ (np.eye(4) + rng.uniform(size=(4, 4)))
    model = fit_gaussian(scores, y_true)
    expected = (
        LinearDiscriminantAnalysis().fit(scores, y_true).decision_function(scores)
    )
    assert_allclose(
        np.diff(scores @ model.coef + model.intercept), np.diff(expected), atol=0.02
    )


@given(seeds)
def test_score_leave_one_out_equals_refitting(seed):
    y_true = np.repeat([0, 1, 2], [3, 4, 6])
    scores = np.random.default_rng(seed).normal(np.eye(3)[y_true])

    def fit_moments(scores, y_true):
        means = np.array([scores[y_true == label].mean(axis=0) for label in range(3)])
        residuals = scores - means[y_true]
        return means, 0.05 * residuals.T @ residuals + 0.2 * np.eye(3)

    means, covariance = fit_moments(scores, y_true)
    whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
    actual = _score_leave_one_out(scores @ whitener, means @ whitener, y_true, 0.05)
    for row in range(len(y_true)):
        means, covariance = fit_moments(
            np.delete(scores, row, 0), np.delete(y_true, row)
        )
        deviations = scores[row] - means
        assert_allclose(
            actual[row],
            -np.diag(deviations @ np.linalg.solve(covariance, deviations.T)) / 2,
        )


@given(seeds)
def test_cross_entropy_gradient_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(2, 9, 4)), rng.random((9, 3)), rng.random((9, 4))

    def evaluate_loss(parameters):
        return compute_cross_entropy(
            AffineFusion(*np.hsplit(parameters.reshape(3, 6), [2])), *data
        )

    parameters = rng.normal(size=18)
    numeric = approx_fprime(parameters, lambda x: evaluate_loss(x)[0])
    assert_allclose(np.hstack(evaluate_loss(parameters)[1]).ravel(), numeric, atol=1e-4)
