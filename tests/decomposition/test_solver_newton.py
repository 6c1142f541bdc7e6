import numpy as np
import pytest
import subspace_reference as reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from sklearn_phonotactic import SnGMTransformer
from sklearn_phonotactic._utils.partitions import PartitionedMatrix
from sklearn_phonotactic.decomposition._objective import Penalty, TrainingObjective
from sklearn_phonotactic.decomposition._solver_newton import (
    NewtonSolver,
    _search_step_sizes,
)


def apply_paper_update(factor, fixed_factor, counts, expected_counts, alpha):
    """Apply Soufifar et al.'s equations 9 to 11 to W, or 12 to 14 to T."""
    gradients = (counts - expected_counts) @ fixed_factor - alpha * factor
    weights = np.maximum(counts, expected_counts)
    hessians = np.einsum("ij,jk,jl->ikl", weights, fixed_factor, fixed_factor)
    hessians += alpha * np.eye(factor.shape[1])
    return factor + np.linalg.solve(hessians, gradients[..., None])[..., 0]


@pytest.mark.parametrize("alpha", [0, 2])
def test_iter_updates_matches_paper_equations(alpha):
    counts, histories, _ = reference.make_synthetic_counts(0)
    matrix = PartitionedMatrix.from_matrix(csr_array(counts))
    objective = TrainingObjective(matrix, np.ones(len(counts)), histories, 2, map)
    counts = counts[objective.input_rows]
    m = reference.compute_background(counts, histories)
    T = 0.3 * np.random.default_rng(0).normal(size=(len(histories), 2))
    W = np.zeros((len(counts), 2))

    actual = next(NewtonSolver().iter_updates(objective, T, W, Penalty(alpha)))

    expected_counts = reference.compute_expected_counts(counts, histories, m, T, W)
    W = apply_paper_update(W, T, counts, expected_counts, alpha)
    expected_counts = reference.compute_expected_counts(counts, histories, m, T, W)
    T = apply_paper_update(T, W, counts.T, expected_counts.T, alpha)
    assert_allclose(actual.W, W, atol=1e-9)
    assert_allclose(actual.T, T, atol=1e-9)
    expected_loss = reference.compute_objective(counts, histories, m, T, W, alpha)
    assert actual.loss + objective.background_loss == pytest.approx(expected_loss)


def test_search_step_sizes_accepts_halves_or_rejects_step_per_group():
    groups = np.array([0, 0, 1, 2])
    steps = np.array([[-1.0], [-1.0], [-12.0], [1.0]])
    x, losses = _search_step_sizes(
        np.ones((4, 1)), steps, groups, lambda x: np.bincount(groups, x[:, 0] ** 2), 0
    )
    assert_array_equal(x[:, 0], [0, 0, -0.5, 1])
    assert_array_equal(losses, [0, 0.25, 1])


def test_fit_transform_with_zero_alpha_takes_eight_steps_from_zero():
    counts, histories, _ = reference.make_synthetic_counts(1)
    counts = counts[counts.any(axis=1)]
    model = SnGMTransformer(2, alpha=0, histories=histories, solver="newton")
    actual = model.fit_transform(counts)
    m, T, W = model.feature_log_prob_, model.components_.T, np.zeros_like(actual)
    for _ in range(8):
        expected_counts = reference.compute_expected_counts(counts, histories, m, T, W)
        W = apply_paper_update(W, T, counts, expected_counts, alpha=0)
    assert_allclose(actual, W, atol=1e-7)
