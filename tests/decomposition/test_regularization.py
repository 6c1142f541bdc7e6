"""``alpha="auto"``, and the conditions under which the subspace is empty."""

import numpy as np
import pytest
import subspace_reference as reference

from sklearn_phonotactic import NgramCountVectorizer, SMMTransformer, SnGMTransformer
from sklearn_phonotactic.decomposition import EmptySubspaceWarning

SOLVERS = ["lbfgs", "newton"]
COUNTS, HISTORIES, _ = reference.make_synthetic_counts(5)


@pytest.fixture(scope="module")
def max_alpha():
    """The spectral norm of the residuals of `COUNTS` under the background."""
    m = reference.compute_background(COUNTS, HISTORIES)
    T, W = np.zeros((len(m), 1)), np.zeros((len(COUNTS), 1))
    expected_counts = reference.compute_expected_counts(COUNTS, HISTORIES, m, T, W)
    return np.linalg.norm(COUNTS - expected_counts, 2)


@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_above_max_alpha_warns_with_limit(max_alpha, solver):
    model = SnGMTransformer(
        2, alpha=1.2 * max_alpha, histories=HISTORIES, solver=solver
    )
    with pytest.warns(
        EmptySubspaceWarning, match=f"too large.* {max_alpha:.3g}. Lower"
    ):
        W = model.fit_transform(COUNTS)
    assert (model.rank_, W.shape, W.any()) == (0, (len(COUNTS), 2), False)


@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_below_max_alpha_has_nonzero_rank(max_alpha, solver):
    model = SnGMTransformer(
        2, alpha=0.9 * max_alpha, histories=HISTORIES, solver=solver
    )
    assert model.fit(COUNTS).rank_ >= 1


def test_fit_with_gain_below_float32_precision_recommends_float64():
    counts = np.random.default_rng(0).multinomial(10**8, [0.02] * 50, 100)
    with pytest.warns(EmptySubspaceWarning, match="Pass the counts as float64"):
        SMMTransformer(5).fit(counts.astype(np.float32))
    assert SMMTransformer(5).fit(counts.astype(np.float64)).rank_ == 5


def test_warm_start_with_lower_alpha_reinitializes_zero_components(max_alpha):
    params = {"histories": HISTORIES, "tol": 1e-12, "max_iter": 3000}
    model = SnGMTransformer(2, alpha=0.95 * max_alpha, warm_start=True, **params)
    assert model.fit(COUNTS).rank_ == 1
    assert not model.components_[1].any()
    assert model.set_params(alpha=2).fit(COUNTS).rank_ == 2
    expected = SnGMTransformer(2, alpha=2, **params).fit(COUNTS).loss_curve_[-1]
    assert model.loss_curve_[-1] == pytest.approx(expected)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("alpha", [100, 1e6])
def test_fit_with_l1_and_large_alpha_warns_and_warm_start_recovers(l1_ratio, alpha):
    model = SnGMTransformer(
        2, alpha=alpha, l1_ratio=l1_ratio, histories=HISTORIES, warm_start=True
    )
    with pytest.warns(EmptySubspaceWarning, match="empty.*too large for l1_ratio"):
        assert not model.fit_transform(COUNTS).any()
    assert model.set_params(alpha="auto").fit(COUNTS).rank_ == 2


@pytest.mark.parametrize("params", [{}, {"solver": "newton"}, {"l1_ratio": 1}], ids=str)
@pytest.mark.parametrize("X", [[[1, 2, 3]], [[1, 2], [2, 4]], [[0, 0]], [[3], [1]]])
def test_fit_with_identical_distributions_warns_and_returns_zeros(params, X):
    with pytest.warns(EmptySubspaceWarning, match="do not differ"):
        assert not SMMTransformer(2, **params).fit_transform(X).any()


@pytest.mark.parametrize("model_class", [SnGMTransformer, SMMTransformer])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
@pytest.mark.parametrize("n_utterances", [2, 20])
def test_auto_alpha_on_small_corpus_retains_components(
    speech, model_class, l1_ratio, scale, n_utterances
):
    counts = NgramCountVectorizer().fit_transform(speech[0][::50][:n_utterances])
    counts.data *= scale
    model = model_class(l1_ratio=l1_ratio).fit(counts)
    assert n_utterances // 3 < model.rank_ <= n_utterances


@pytest.mark.parametrize("outlier_type", ["long", "short"])
def test_auto_alpha_is_robust_to_length_outliers(speech, outlier_type):
    def compute_alpha(X):
        return SnGMTransformer(5).fit(NgramCountVectorizer().fit_transform(X)).alpha_

    texts, _ = speech
    outliers = {
        "long": [" ".join(texts)],
        "short": [" ".join(text.split()[1:3]) for text in texts[::30]],
    }
    actual = compute_alpha(texts[::50] + outliers[outlier_type])
    assert actual == pytest.approx(compute_alpha(texts[::50]), rel=0.25)


def test_auto_alpha_with_normalized_weights_retains_full_rank(counts):
    weights = np.full(counts.shape[0], 1 / counts.shape[0])
    assert SnGMTransformer(5).fit(counts, sample_weight=weights).rank_ == 5
