import tracemalloc
from itertools import groupby

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.mixture import GaussianMixture

from sklearn_phonotactic import GMMTokenizer


def make_frames(n_frames=6000, seed=0):
    """Sample four Gaussians, with a large offset and unequal feature scales."""
    rng = np.random.default_rng(seed)
    components = rng.choice(4, n_frames, p=[0.1, 0.2, 0.3, 0.4])
    frames = rng.normal(4 * np.eye(4, 3)[components], 0.5 + components[:, None] / 4)
    return frames * [1, 100, 0.01] + 500


def compute_log_densities(model, frames):
    densities = norm.logpdf(frames[:, None], model.means_, np.sqrt(model.variances_))
    return np.log(model.weights_) + densities.sum(axis=2)


def test_fit_matches_gaussian_mixture_likelihood():
    frames = make_frames()
    model = GMMTokenizer(4, tol=1e-6).fit(np.split(frames, 6))
    standardized = (frames - frames.mean(axis=0)) / frames.std(axis=0)
    reference = GaussianMixture(4, covariance_type="diag", tol=1e-6, random_state=0)
    reference.fit(standardized)
    expected = reference.score(standardized) - np.log(frames.std(axis=0)).sum()
    actual = logsumexp(compute_log_densities(model, frames), axis=1).mean()
    assert actual == pytest.approx(expected, abs=1e-3)
    assert model.log_likelihood_ == pytest.approx(expected, abs=1e-3)
    assert_allclose(np.sort(model.weights_), np.sort(reference.weights_), atol=0.005)


def test_transform_returns_most_probable_components():
    utterances = np.split(make_frames(), [0, 1, 1, 900, 6000])
    model = GMMTokenizer(20).fit(utterances)
    tokens = model.transform(iter(utterances))
    assert list(map(len, tokens)) == list(map(len, utterances))
    scores = compute_log_densities(model, make_frames())
    assert_allclose(
        scores[np.arange(6000), np.concatenate(tokens)], scores.max(axis=1), atol=0.01
    )
    merged_tokens = model.set_params(merge_repeats=True).transform(utterances)
    for unmerged, merged in zip(tokens, merged_tokens, strict=True):
        assert merged.tolist() == [token for token, _ in groupby(unmerged)]


def test_fit_transform_is_independent_of_n_jobs_and_iterator_input():
    utterances = np.split(make_frames(30_000), 3)
    expected = GMMTokenizer(100, n_jobs=1).fit_transform(utterances)
    assert_array_equal(
        expected, GMMTokenizer(100, n_jobs=3).fit_transform(iter(utterances))
    )


def test_fit_samples_generator_uniformly_in_bounded_memory():
    stream = (
        np.random.default_rng(i).normal(10 * (i >= 750), size=(2000, 4))
        for i in range(1000)
    )
    tracemalloc.start()
    model = GMMTokenizer(2, max_frames=5000).fit(stream)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 4 * 8 * 1000 / 10
    assert_allclose(np.sort(model.weights_), [0.25, 0.75], atol=0.03)


@pytest.mark.parametrize("n_nonzero_frames", [0, 500])
def test_fit_on_digital_silence_gives_finite_densities(n_nonzero_frames):
    model = GMMTokenizer(8).fit(
        [np.zeros((500, 3)), make_frames(n_nonzero_frames) - 500]
    )
    assert np.isfinite(compute_log_densities(model, make_frames(9))).all()


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (make_frames(9), "Utterance 0 is not a matrix"),
        (["a.wav"], "as MFCCExtractor and SpeechEncoder return"),
        ([make_frames(9), np.zeros((5, 2))], "Utterance 1 has 2 features"),
        ([np.full((9, 3), np.nan)], "NaN"),
        ([make_frames(3)], "the 3 sampled frames"),
        ([], "the 0 sampled frames"),
    ],
)
def test_fit_rejects_invalid_features(X, message):
    with pytest.raises(ValueError, match=message):
        GMMTokenizer(4).fit(X)


def test_transform_before_fit_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        GMMTokenizer().transform([make_frames()])


def test_fit_warns_at_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        GMMTokenizer(4, max_iter=2).fit([make_frames()])
