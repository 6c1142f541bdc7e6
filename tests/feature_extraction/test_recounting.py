import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_phonotactic import Lattice, NgramCountVectorizer
from sklearn_phonotactic.feature_extraction._recounting import compute_utterance_lengths


@pytest.mark.parametrize(
    "first_parameters", [{}, {"min_count": 3}, {"max_features": 2000}]
)
@pytest.mark.parametrize(
    "second_parameters", [{"min_count": 20}, {"ngram_range": (2, 3), "min_count": 20}]
)
def test_fit_on_counts_prunes_like_fit_on_utterances(
    speech, first_parameters, second_parameters
):
    train_texts, test_texts = speech[0][::3], speech[0][1::30]
    vectorizer = NgramCountVectorizer((1, 4), boundaries=True, **first_parameters)
    reference = NgramCountVectorizer(boundaries=True, **second_parameters).fit(
        train_texts
    )
    recounter = NgramCountVectorizer(**second_parameters).fit(
        vectorizer.fit_transform(train_texts)
    )
    test_counts = NgramCountVectorizer(boundaries=True).fit_transform(test_texts)
    assert recounter.vocabulary_ == reference.vocabulary_
    for X in test_texts, test_counts:
        assert_array_equal(
            recounter.transform(X).toarray(), reference.transform(test_texts).toarray()
        )
    recounted = recounter.transform(vectorizer.transform(train_texts))
    assert (recounted != reference.transform(train_texts)).nnz == 0


def test_vectorizer_rejects_counts_incompatible_with_parameters(counts):
    with pytest.raises(ValueError, match="do not apply to counts"):
        NgramCountVectorizer(ignore=["SIL"]).fit(counts)
    with pytest.raises(ValueError, match="no n-grams of order 4 to 5"):
        NgramCountVectorizer((4, 5)).fit(counts)
    with pytest.raises(ValueError, match="orders 1 to 4 without"):
        NgramCountVectorizer((1, 4)).fit(["T AH T AH"]).transform(counts)


@pytest.mark.parametrize(
    ("value", "message"),
    [(-1, "Negative values"), (np.nan, "NaN"), (1e13, r"up to 1e\+12")],
)
def test_fit_rejects_counts_out_of_range(value, message):
    counts = NgramCountVectorizer().fit_transform(["a b"])
    counts.data[0] = value
    with pytest.raises(ValueError, match=message):
        NgramCountVectorizer().fit(counts)


TEXTS_WITH_BOUNDARIES = ["<s> a b </s>", "<s> b a a </s>", "<s> </s>"]
parametrize_input_type = pytest.mark.parametrize(
    "X",
    [
        TEXTS_WITH_BOUNDARIES,
        [Lattice.from_nbest([text]) for text in TEXTS_WITH_BOUNDARIES],
    ],
)


@parametrize_input_type
def test_fit_transform_does_not_duplicate_boundary_tokens(X):
    vectorizer = NgramCountVectorizer(boundaries=True)
    expected = vectorizer.fit_transform(["a b", "b a a", ""])
    counts = vectorizer.fit_transform(X)
    assert counts.layout.names() == expected.layout.names()
    assert_array_equal(counts.toarray(), expected.toarray())
    assert compute_utterance_lengths(counts).tolist() == [2, 3, 0]


@parametrize_input_type
def test_counts_with_boundary_tokens_are_interchangeable_with_utterances(X):
    vectorizer = NgramCountVectorizer()
    counts = vectorizer.fit_transform(X[:2])
    assert compute_utterance_lengths(counts).tolist() == [2, 3]
    for recounted in (
        vectorizer.transform(counts),
        NgramCountVectorizer().fit(counts).transform(X[:2]),
    ):
        assert_array_equal(recounted.toarray(), counts.toarray())
    with pytest.raises(ValueError, match="with <s>"):
        vectorizer.transform(NgramCountVectorizer().fit_transform(["a b a"]))


def test_transform_rejects_counts_that_pool_fitted_column():
    X = ["a b a b", "a c"]
    pruned = NgramCountVectorizer((2, 2), min_count=2).fit_transform(X)
    vectorizer = NgramCountVectorizer((2, 2)).fit(X)
    with pytest.raises(ValueError, match=r"pruned.*'a c'"):
        vectorizer.transform(pruned)
    # An empty pool is accepted, and so is the pool of a different history.
    assert vectorizer.transform(pruned[[0]]).sum() == 2
    assert vectorizer.fit(["a b", "b c"]).transform(pruned).sum() == 2
