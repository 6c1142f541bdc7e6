"""Probabilities, losses and scores under a fitted subspace model."""

import numpy as np
import pytest
import subspace_reference as reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from sklearn.model_selection import GridSearchCV, KFold

from sklearn_phonotactic import SMMTransformer, SnGMTransformer


def test_evaluate_ivectors_float32_error_is_below_loss_tolerance(counts):
    model = SMMTransformer(1).fit(counts)._derived  # One softmax over all columns.
    shard = model.build_shard(model.background.select_free_counts(counts))
    # The exact losses are negligible at this W, and W = 0 would bypass the kernel.
    W = np.full((counts.shape[0], 1), 1e-9, np.float32)
    losses, _ = model.evaluate_ivectors(shard, W)
    assert (np.abs(losses) < shard.loss_tolerance).all()


def test_inverse_transform_applies_softmax_per_history():
    counts, histories, _ = reference.make_synthetic_counts(0)
    model = SnGMTransformer(2, histories=histories).fit(counts)
    W = np.array([[0, 0], [1, -2], [900, 900.0]])
    logits = model.feature_log_prob_ + W @ model.components_
    expected = np.exp(reference.compute_log_prob(logits, histories))
    assert_allclose(model.inverse_transform(W), expected, atol=1e-12)


def test_score_samples_approximates_numerical_integral():
    counts, histories, _ = reference.make_synthetic_counts(
        0, n_rows=60, widths=[5] * 12, rank=1, length=3
    )
    alpha = 3
    model = SnGMTransformer(1, alpha=alpha, histories=histories).fit(counts)
    m, T = model.feature_log_prob_, model.components_.T

    def compute_posterior_density(w, row, log_evidence):
        loss = reference.compute_losses(row, histories, m, T, np.array([w]), alpha)
        return np.exp(-loss - log_evidence) * np.sqrt(alpha / (2 * np.pi))

    for row, score in zip(counts[:8], model.score_samples(counts[:8]), strict=True):
        integral, _ = quad(compute_posterior_density, -5, 5, args=(row, score))
        assert np.log(integral) == pytest.approx(0, abs=0.5)


def test_score_in_grid_search_selects_true_rank_and_larger_alpha():
    counts, histories, _ = reference.make_synthetic_counts(
        0, n_rows=90, widths=[5] * 12, rank=2, length=3
    )
    grid = {"alpha": [0.01, 3], "n_components": [1, 2, 20]}
    search = GridSearchCV(SnGMTransformer(histories=histories), grid, cv=KFold(3))
    assert search.fit(counts).best_params_ == {"alpha": 3, "n_components": 2}


def test_score_returns_weighted_mean_of_finite_scores(counts):
    model = SnGMTransformer(2).fit(counts)
    scores = model.score_samples(counts[:3])
    assert np.isfinite(scores).all()
    expected = (scores[1] + 3 * scores[2]) / 4
    assert model.score(counts[:3], sample_weight=[0, 1, 3]) == pytest.approx(expected)


def test_score_excludes_infinite_scores_with_zero_weight(counts):
    model = SnGMTransformer(2, alpha=0).fit(counts)
    X = counts[:3].toarray()
    X[2] = 0  # With alpha=0, only an empty utterance has a finite score.
    assert_array_equal(model.score_samples(X), [-np.inf, -np.inf, 0])
    assert model.score(X, sample_weight=[0, 0, 1]) == 0
    assert model.score(X, sample_weight=[0, 1, 1]) == -np.inf
