import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from sklearn_phonotactic import KMeansTokenizer
from sklearn_phonotactic.audio import _kmeans_tokenizer
from sklearn_phonotactic.audio._frames import remove_repeats, sample_frames

rng = np.random.default_rng(0)
MIXING = rng.normal(size=(6, 6))
X = [rng.normal(length % 3, 1, (length, 6)) @ MIXING for length in (200, 0, 1, 130)]


@pytest.mark.parametrize("device", [None, os.environ.get("TEST_DEVICE", "cpu")])
@pytest.mark.parametrize("center", [False, True])
def test_tokens_match_brute_force_search(center, device, monkeypatch):
    model = KMeansTokenizer(
        9, n_components=4, center=center, merge_repeats=False, device=device
    ).fit(X)
    monkeypatch.setattr(_kmeans_tokenizer, "BLOCK_FRAMES", 64)
    monkeypatch.setattr(_kmeans_tokenizer, "BATCH_FRAMES", 100)
    utterances = model.transform(iter(X))
    assert list(map(len, utterances)) == list(map(len, X))
    for index in 0, 3:
        frames = X[index] - center * X[index].mean(axis=0)
        points = (frames - model.mean_) @ model.whitening_
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        expected = cdist(points, model.cluster_centers_).argmin(axis=1)
        assert_array_equal(utterances[index], expected)
    merged = model.set_params(merge_repeats=True).transform(X)
    assert_array_equal(merged[0], remove_repeats(utterances[0]))


def test_whitening_keeps_leading_components_and_drops_null_space():
    model = KMeansTokenizer(2, n_components=3, center=False).fit(X)
    covariance = np.cov(np.concatenate(X).T, bias=True)
    whitening = model.whitening_
    assert_allclose(whitening.T @ covariance @ whitening, np.eye(3), atol=1e-4)
    assert_allclose((whitening**2).sum(0), 1 / np.linalg.eigvalsh(covariance)[3:], 1e-4)
    assert KMeansTokenizer(2).fit([np.tile(X[0], 2)]).whitening_.shape == (12, 6)


def test_fit_transform_of_generator_recovers_separate_clusters():
    labels = np.arange(300) // 3 % 2
    frames = (9 * labels[:, None] + X[0][:150].repeat(2, 0) / 99).astype(np.float16)
    model = KMeansTokenizer(2, n_components=1, merge_repeats=False, max_frames=50)
    tokens = np.concatenate(model.fit_transform(iter(np.split(frames, 5))))
    assert adjusted_rand_score(labels, tokens) == 1


def test_missing_device_is_an_error_only_in_fit():
    model = KMeansTokenizer(4).fit(X)
    expected = model.transform(X)[0]
    assert_array_equal(model.set_params(device="cuda:99").transform(X)[0], expected)
    with pytest.raises(ValueError, match="device='cuda:99'"):
        model.fit(X)


@pytest.mark.parametrize(
    ("utterances", "message"),
    [
        ([], "exceeds the 0 sampled frames"),
        ([X[0][:3]], "n_clusters=4 exceeds the 3"),
        ([np.ones((9, 2))], "All sampled frames are equal"),
        (X[0], "Utterance 0 is not a matrix"),
        ([X[0], X[0][:, :2]], "Utterance 1 has 2 features"),
        ([X[0], X[0] * np.nan], "Utterance 1 has NaN"),
    ],
)
def test_fit_reports_invalid_frames(utterances, message):
    with pytest.raises(ValueError, match=message):
        KMeansTokenizer(4).fit(utterances)


@given(st.lists(st.integers(0, 9), min_size=1), st.integers(1, 20))
def test_sample_frames_returns_distinct_frames_up_to_limit(lengths, max_frames):
    frames = np.arange(sum(lengths))[:, None]
    utterances = np.split(frames, np.cumsum(lengths)[:-1])
    sample = sample_frames(utterances, max_frames, np.random.RandomState(0))
    assert len(np.intersect1d(sample, frames)) == len(sample)
    assert len(sample) == min(max_frames, len(frames))
