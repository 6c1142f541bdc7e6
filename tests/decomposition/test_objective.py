"""`TrainingObjective`, and the functions that take one, against dense formulas."""

from typing import NamedTuple

import numpy as np
import pytest
import subspace_reference as reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.sparse import csr_array

from sklearn_phonotactic import SMMTransformer
from sklearn_phonotactic._utils import partitions
from sklearn_phonotactic._utils.partitions import PartitionedMatrix
from sklearn_phonotactic.decomposition import _objective, _tiles
from sklearn_phonotactic.decomposition._basis import (
    balance_factors,
    standardize_factors,
)
from sklearn_phonotactic.decomposition._objective import Penalty, TrainingObjective
from sklearn_phonotactic.decomposition._regularization import (
    compute_auto_alpha,
    compute_max_alpha,
)

SEEDS = st.integers(0, 2**31)
WIDTHS = st.lists(st.integers(1, 9), max_size=6).map(lambda widths: [3, *widths])


class RandomProblem(NamedTuple):
    objective: TrainingObjective
    reference_args: tuple  # The counts, histories and m, in the objective's row order.
    weights: np.ndarray
    T: np.ndarray
    W: np.ndarray


def make_random_problem(seed, widths=(4, 2, 7, 3), n_rows=12, rank=3):
    """Return random factors, and sparse fractional counts without an empty column."""
    rng = np.random.default_rng(seed)
    histories = rng.permutation(np.arange(len(widths)).repeat(widths))
    shape = n_rows, len(histories)
    counts = rng.gamma(1, 3, shape) * (rng.random(shape) < 0.3)
    counts[0] += 0.5
    weights = rng.uniform(0.5, 2, n_rows)
    matrix = PartitionedMatrix.from_matrix(csr_array(counts))
    objective = TrainingObjective(matrix, weights, histories, rank, map)
    counts, weights = counts[objective.input_rows], weights[objective.input_rows]
    T = rng.normal(size=(len(histories), rank)) * objective.background.is_free[:, None]
    W = rng.normal(size=(len(counts), rank))
    m = reference.compute_background(counts * weights[:, None], histories)
    return RandomProblem(objective, (counts, histories, m), weights, T, W)


@given(SEEDS, WIDTHS, st.sampled_from([8, 200, 1 << 19]), st.sampled_from([2, 99]))
def test_evaluate_factors_matches_reference_for_any_tiling(
    seed, widths, tile_values, partition_rows
):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_tiles, "SPARSE_TILE_VALUES", tile_values)
        patch.setattr(_tiles, "MIN_SLOTS", 2)
        patch.setattr(partitions, "MAX_PARTITION_ROWS", partition_rows)
        objective, reference_args, weights, T, W = make_random_problem(seed, widths)
        stacked = np.concatenate([T, W])
        # Tiles are built on first use, so this call needs the patched limits too.
        loss, gradient, _ = objective.evaluate_factors(stacked, Penalty(0.7))

    def compute_reference_loss(x):
        factors = objective.unstack_factors(x.reshape(stacked.shape))
        return reference.compute_objective(*reference_args, *factors, 0.7, weights)

    expected_loss = compute_reference_loss(stacked)
    expected_gradient = approx_fprime(stacked.ravel(), compute_reference_loss)
    assert loss + objective.background_loss == pytest.approx(expected_loss)
    assert_allclose(gradient.ravel(), expected_gradient, atol=1e-3)


def test_evaluate_factors_with_large_logits_does_not_overflow():
    objective, reference_args, weights, T, W = make_random_problem(0)
    T *= 300
    loss, gradient, _ = objective.evaluate_factors(np.concatenate([T, W]), Penalty(0))
    expected = reference.compute_objective(*reference_args, T, W, 0, weights)
    assert loss + objective.background_loss == pytest.approx(expected)
    assert np.isfinite(gradient).all()


def test_fit_transform_in_low_memory_mode_gives_identical_result(counts, monkeypatch):
    # The mode affects only shards with dense tiles.
    monkeypatch.setattr(_tiles, "_is_dense_faster", lambda *_: True)
    expected = SMMTransformer(3).fit_transform(counts)
    monkeypatch.setattr(_objective, "LOW_MEMORY_NNZ", 0)
    assert_array_equal(SMMTransformer(3).fit_transform(counts), expected)


@given(SEEDS)
def test_balance_factors_preserves_product_and_minimizes_penalty(seed):
    objective, (counts, histories, m), weights, T, W = make_random_problem(seed)
    balanced_T, balanced_W, diagonal_A = balance_factors(objective, 10 * T, W / 10)
    assert_allclose(balanced_W @ balanced_T.T, W @ T.T, atol=1e-8)
    nuclear_norm = np.linalg.norm(np.sqrt(weights)[:, None] * W @ T.T, "nuc")
    penalty = objective.compute_penalty(balanced_T, balanced_W, Penalty(1))
    assert penalty == pytest.approx(nuclear_norm)

    # diagonal_A must give the second difference of the pooled counts' loss along w.
    pooled_counts, w = weights @ counts, 1e-4 * W[0]
    losses = [
        reference.compute_losses(pooled_counts, histories, m, balanced_T, step * w, 0)
        for step in (-1, 0, 1)
    ]
    curvature = np.diff(losses, 2)[0] / pooled_counts.sum()
    assert curvature == pytest.approx(diagonal_A @ w**2, rel=1e-3, abs=1e-14)


@given(SEEDS)
def test_standardize_factors_is_invariant_to_change_of_basis(seed):
    objective, _, _, T, W = make_random_problem(seed)
    basis = np.eye(3) + 0.2 * np.random.default_rng(seed).uniform(-1, 1, (3, 3))
    actual = standardize_factors(objective, T @ basis, W @ np.linalg.inv(basis).T)
    expected = standardize_factors(objective, T, W)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_allclose(actual_array, expected_array, atol=1e-6)


@given(SEEDS)
def test_max_alpha_and_auto_alpha_match_dense_residual_formulas(seed):
    objective, (counts, histories, m), weights, T, W = make_random_problem(seed)
    expected_counts = reference.compute_expected_counts(counts, histories, m, 0 * T, W)
    residuals = counts - expected_counts
    spectral_norm = np.linalg.norm(np.sqrt(weights)[:, None] * residuals, 2)
    assert compute_max_alpha(objective) == pytest.approx(spectral_norm, rel=0.05)

    variances = np.minimum(counts @ (1 - np.exp(m)), (residuals**2).sum(axis=1))
    sizes = np.sqrt(counts @ objective.background.is_free)
    max_size = min(s for s in sizes if weights[sizes <= s].sum() >= 0.9 * weights.sum())
    median_weights = weights * np.minimum(sizes, max_size)
    median = min(variances, key=lambda value: median_weights @ abs(variances - value))
    expected = 0.75 * np.sqrt(median * min(weights.mean(), 1))
    assert compute_auto_alpha(objective) == pytest.approx(expected)
