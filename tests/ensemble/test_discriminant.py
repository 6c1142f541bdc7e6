"""The discriminant, the file that it reads, and the scores of Whisper's languages."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax
from scipy.stats import multivariate_normal

from sklearn_phonotactic.audio._languages import UNKNOWN_LANGUAGE
from sklearn_phonotactic.ensemble import _discriminant
from sklearn_phonotactic.ensemble._encoded_corpus import StatisticsFile
from sklearn_phonotactic.ensemble._speech_systems import score_known_languages


def compute_log_posteriors(X, y, weights):
    system = _discriminant.fit_discriminant(X.astype("f4").__getitem__, y, weights)
    return log_softmax(X @ system["coef"] + system["intercept"], axis=1)


@pytest.mark.parametrize("chunk_rows", [1, 7, 2048])
@pytest.mark.parametrize("shape", [(60, 5), (9, 20), (3, 4)])
def test_fit_discriminant_matches_dense_gaussians(shape, chunk_rows, monkeypatch):
    monkeypatch.setattr(_discriminant, "CHUNK_ROWS", chunk_rows)
    (row_count, width), rng = shape, np.random.default_rng(0)
    y, weights = np.arange(row_count) % 3, rng.uniform(0.1, 9, row_count)
    X = rng.normal(np.eye(3, width)[y]) @ rng.normal(size=(width, width)) + 10
    means = np.array([np.average(X[y == i], 0, weights[y == i]) for i in range(3)])
    covariance = np.cov((X - means[y]).T, aweights=weights, bias=True)
    variances = covariance.diagonal() + means.var(axis=0) / row_count
    covariance += np.sqrt(width / row_count) * np.diag(variances)
    densities = [multivariate_normal(mean, covariance).logpdf(X) for mean in means]
    expected = log_softmax(np.transpose(densities), axis=1)
    assert_allclose(compute_log_posteriors(X, y, weights), expected, 1e-3, 1e-3)


def test_fit_discriminant_ignores_constant_feature():
    y, rng = np.arange(30) % 2, np.random.default_rng(0)
    X, weights = rng.normal(y[:, None], 1, (30, 2)), rng.uniform(0.1, 9, 30)
    results = [
        compute_log_posteriors(np.column_stack([X, np.full(30, value)]), y, weights)
        for value in (0, 0.7)
    ]
    assert_allclose(*results, atol=0.01)


def test_statistics_file_returns_requested_rows():
    file, values = StatisticsFile(), np.arange(20.0).reshape(4, 5)
    for row in values:
        file.append_row({"first": row[:2], "second": row[2:]})
    rows = np.array([3, 0, 3])
    assert_array_equal(file.read_rows("first", rows), values[rows, :2])
    assert_array_equal(file.read_rows("second", rows), values[rows, 2:])


def test_score_known_languages_gives_unknown_class_remaining_probability():
    logits = np.log([[0.5, 0.1, 0.2, 0.2, 1e-9]])
    scores = score_known_languages(logits, np.array([1, UNKNOWN_LANGUAGE, 0]))
    assert_allclose(np.exp(scores), [[0.1, 0.4, 0.5]])
    scores = score_known_languages(logits, np.array([*range(5), UNKNOWN_LANGUAGE]))
    assert np.isfinite(scores).all()
