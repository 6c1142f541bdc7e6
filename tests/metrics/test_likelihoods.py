import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from sklearn_phonotactic import metrics

seeds = st.integers(0, 2**31)


@given(seeds, st.integers(2, 6), st.sampled_from([0, 0.2, 0.7]))
def test_detection_llr_divides_by_weighted_mean_of_other_classes(
    seed, n_targets, p_oos
):
    likelihoods = np.random.default_rng(seed).uniform(
        0.1, 9, (3, n_targets + (p_oos > 0))
    )
    priors = np.append(
        np.full(n_targets, max(0.7 - p_oos, 0) / (n_targets - 1)), [p_oos] * (p_oos > 0)
    )
    llr = metrics.detection_llr(np.log(likelihoods), p_target=0.3, p_oos=p_oos)
    assert llr.shape == (3, n_targets)
    for target in range(n_targets):
        nontarget_mean = np.average(
            np.delete(likelihoods, target, 1), 1, np.delete(priors, target)
        )
        assert_allclose(np.exp(llr[:, target]), likelihoods[:, target] / nontarget_mean)


def test_detection_llr_handles_extreme_scores():
    llr = metrics.detection_llr([[-1e6, -1e6 - 900, -1e6 - 900], [0, -np.inf, -np.inf]])
    assert_allclose(llr[0], [900, np.log(2) - 900, np.log(2) - 900])
    assert_array_equal(llr[1], [np.inf, -np.inf, -np.inf])
    assert metrics.min_cavg([0, 1, 2], llr[[1, 0, 0]]) == pytest.approx(1 / 3)
    with pytest.raises(ValueError, match="row 0 is infinite"):
        metrics.detection_llr([[-np.inf, -np.inf]])


def test_detection_llr_with_clusters_compares_within_cluster():
    clusters = {"cs": "Slavic", "es": "Romance", "it": "Romance", "ru": "Slavic"}
    assert_allclose(
        metrics.detection_llr([[1, 20, 50, 3]], clusters=clusters), [[-2, -30, 30, 2]]
    )


def sample_scores(seed, n_classes):
    rng = np.random.default_rng(seed)
    y_true = np.arange(n_classes).repeat(rng.integers(20, 90, n_classes))
    return y_true, rng.normal(np.eye(n_classes)[y_true])


@given(seeds, st.integers(2, 5))
def test_cllr_equals_balanced_log_loss_in_bits(seed, n_classes):
    y_true, scores = sample_scores(seed, n_classes)
    weights = compute_sample_weight("balanced", y_true)
    nats = log_loss(y_true, softmax(scores, axis=1), sample_weight=weights)
    assert metrics.cllr(y_true, scores) == pytest.approx(nats / np.log(2))


@given(seeds, st.sampled_from([1e-6, 1, 1e6]))
def test_min_cllr_ignores_scale_and_offsets(seed, scale):
    y_true, scores = sample_scores(seed, 4)
    distorted = scale * (scores + np.array([5, -3, 0, 1]))
    assert metrics.min_cllr(y_true, distorted) == pytest.approx(
        metrics.min_cllr(y_true, scores), abs=1e-5
    )


def test_min_cllr_of_two_classes_matches_logistic_regression():
    y_true, scores = sample_scores(0, 2)
    log_odds = np.diff(scores)
    model = LogisticRegression(class_weight="balanced", tol=1e-9).fit(
        1e4 * log_odds, y_true
    )
    expected = metrics.cllr(y_true, model.decision_function(1e4 * log_odds))
    assert metrics.min_cllr(y_true, scores) == pytest.approx(expected, abs=1e-6)


def test_zero_likelihood_gives_infinite_cllr_and_finite_min_cllr():
    y_true, scores = sample_scores(0, 3)
    scores[0, y_true[0]] = -np.inf
    assert metrics.cllr(y_true, scores) == np.inf
    assert metrics.min_cllr(y_true, scores) <= np.log2(3) + 1e-6
