"""Dense count matrices are refused, and equally long token sequences are not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sklearn_phonotactic import (
    GMMTokenizer,
    MMIBigramClassifier,
    NgramCountVectorizer,
    PhonotacticClassifier,
)

CONVERSIONS = {
    "integers": lambda counts: counts.toarray().astype(np.int64),
    "floats": lambda counts: counts.toarray(),
    "booleans": lambda counts: counts.toarray() > 0,
    "objects": lambda counts: counts.toarray().astype(int).astype(object),
    "lists": lambda counts: counts.toarray().astype(int).tolist(),
    "float_lists": lambda counts: counts.toarray().tolist(),
    "generator": lambda counts: iter(counts.toarray().astype(np.int16)),
    "frame": lambda counts: pd.DataFrame(counts.toarray().astype(int)),
    "matrix": lambda counts: counts.toarray().astype(int).view(np.matrix),
}
LABELS = [0, 1] * 20


def make_sequences(n_tokens, shape=(40, 100)):
    return np.random.default_rng(0).integers(n_tokens, size=shape)


def pad_sequences(sequences, value, width=60):
    return np.array([[*row, *[value] * width][:width] for row in sequences])


def join_rows(X):
    return [" ".join(map(str, row)) for row in X]


@pytest.fixture(
    scope="module",
    params=[
        NgramCountVectorizer(),
        MMIBigramClassifier(max_iter=0),
        PhonotacticClassifier(systems="bayes", cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def model(request):
    """A model of the tokens 0 to 11, to which small counts are known tokens."""
    return request.param.fit(make_sequences(12), LABELS)


@pytest.mark.parametrize("name", CONVERSIONS)
def test_fit_and_predict_reject_dense_counts(model, name):
    counts = NgramCountVectorizer().fit_transform(make_sequences(12))
    with pytest.raises(ValueError, match="sparse NgramCounts"):
        model.fit(CONVERSIONS[name](counts), LABELS)
    predict = getattr(model, "predict", None) or model.transform
    for rows in counts, counts[:1]:
        with pytest.raises(ValueError, match="sparse NgramCounts"):
            predict(CONVERSIONS[name](rows))


@pytest.mark.parametrize("orders", [(1, 1), (1, 2), (2, 2)])
def test_fit_rejects_dense_counts_of_long_utterances(speech, orders):
    texts = [" ".join(speech[0][i::20]) for i in range(20)]
    counts = NgramCountVectorizer(orders, max_features=30).fit_transform(texts)
    with pytest.raises(ValueError, match="dense count matrix"):
        NgramCountVectorizer().fit(counts.toarray().astype(int))


def test_transform_rejects_short_row_of_integers_for_model_of_names():
    with pytest.raises(ValueError, match="sparse NgramCounts"):
        NgramCountVectorizer().fit(["a b"]).transform([[1, 2, 0]])


@pytest.mark.parametrize("n_tokens", [2, 3, 40])
@pytest.mark.parametrize("shape", [(1, 50), (4, 6), (300, 6), (300, 50)])
def test_fit_transform_reads_integer_matrix_as_tokens(n_tokens, shape):
    X, vectorizer = make_sequences(n_tokens, shape), NgramCountVectorizer()
    expected = vectorizer.fit_transform(join_rows(X)).toarray()
    assert_array_equal(vectorizer.fit_transform(X).toarray(), expected)


@pytest.mark.parametrize(("value", "step"), [(0, 1), (0, -1), (99, 1), (-100, 1)])
@pytest.mark.parametrize("width", [40, 500])
def test_fit_transform_reads_padded_matrix_as_tokens(speech, value, step, width):
    tokens = NgramCountVectorizer((1, 1)).fit(speech[0]).tokens_
    rows = [[tokens.index(t) + 1 for t in s.split()][:width] for s in speech[0][:200]]
    X = pad_sequences(rows, value, width)[:, ::step]
    counts = NgramCountVectorizer((1, 1), ignore=[value]).fit_transform(X)
    assert counts.sum(axis=1).tolist() == list(map(len, rows))


def test_fit_with_tokens_that_resemble_counts_accepts_recommended_strings():
    X = make_sequences(10) // 9
    with pytest.raises(ValueError, match="space-separated string"):
        NgramCountVectorizer().fit(X)
    assert NgramCountVectorizer().fit(join_rows(X)).tokens_ == ["0", "1"]


def test_fit_accepts_gmm_tokens_of_time_aligned_recordings():
    noise = np.random.default_rng(0).normal(size=(20, 80, 2))
    frames = noise + 9 * np.sin(np.arange(80) / 3)[:, None]
    tokens = GMMTokenizer(4, merge_repeats=False).fit_transform(list(frames))
    assert len(NgramCountVectorizer().fit(tokens).tokens_) == 4


@pytest.mark.parametrize("n_tokens", [64, 512])
def test_fit_transform_reads_ids_ranked_by_frequency_as_tokens(n_tokens):
    weights = 1 / np.arange(1, n_tokens + 1)
    X = np.random.default_rng(0).choice(n_tokens, (40, 100), p=weights / weights.sum())
    assert NgramCountVectorizer((1, 1)).fit_transform(X).sum() == X.size
