"""Counts against brute force and against scikit-learn."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from sklearn_phonotactic import NgramCountVectorizer
from sklearn_phonotactic.feature_extraction import _counter

TOKENS = ["a", "A", "$", "tS:", "t͡ʃ", "7"]
corpora = st.lists(
    st.lists(st.sampled_from(TOKENS), max_size=12), min_size=1, max_size=6
)
ranges = st.lists(st.integers(1, 4), min_size=2, max_size=2).map(sorted).map(tuple)


def count_by_brute_force(tokens, low, high):
    return Counter(
        " ".join(map(str, tokens[start : start + order]))
        for order in range(low, high + 1)
        for start in range(len(tokens) - order + 1)
    )


def to_dicts(counts):
    names = counts.layout.names()
    return [{names[j]: row[j] for j in np.flatnonzero(row)} for row in counts.toarray()]


def get_history(name):
    return name.rpartition(" ")[0]


@given(corpora, corpora, ranges, st.booleans())
def test_transform_equals_brute_force(
    train_corpus, test_corpus, orders, use_small_limits
):
    assume(max(map(len, train_corpus)) >= orders[0])
    vectorizer = NgramCountVectorizer(orders, min_known=0)
    with pytest.MonkeyPatch.context() as patch:
        if use_small_limits:
            patch.setattr(_counter, "BLOCK_TOKENS", 5)
            patch.setattr(_counter, "MAX_TABLE_SIZE", 0)
        counts = vectorizer.fit_transform(train_corpus)
        test_counts = vectorizer.transform(test_corpus)
    assert to_dicts(counts) == [
        count_by_brute_force(tokens, *orders) for tokens in train_corpus
    ]
    known = vectorizer.vocabulary_
    assert to_dicts(test_counts) == [
        {
            name: n
            for name, n in count_by_brute_force(tokens, *orders).items()
            if name in known
        }
        for tokens in test_corpus
    ]


@given(corpora, st.booleans())
def test_transform_with_token_rules_equals_edited_tokens(corpus, boundaries):
    token_map, ignore = {"A": "a", "a": "b", "$": "pau"}, ["pau", 7]
    edited = [[token_map.get(t, t) for t in row if t not in "$7"] for row in corpus]
    assume(any(edited))
    if boundaries:
        edited = [["<s>", *row, "</s>"] if row else [] for row in edited]
    vectorizer = NgramCountVectorizer(
        (1, 3), token_map, ignore, boundaries=boundaries, min_known=0
    )
    expected = [count_by_brute_force(tokens, 1, 3) for tokens in edited]
    assert to_dicts(vectorizer.fit_transform(corpus)) == expected
    assert to_dicts(vectorizer.transform(corpus)) == expected


@given(corpora, st.integers(1, 3), st.none() | st.integers(2, 20))
def test_pruning_keeps_frequent_ngrams_and_history_totals(
    corpus, min_count, max_features
):
    totals = sum((count_by_brute_force(tokens, 1, 3) for tokens in corpus), Counter())
    assume(max(totals.values(), default=0) >= min_count)
    vectorizer = NgramCountVectorizer(min_count=min_count, max_features=max_features)
    counts = vectorizer.fit_transform(corpus)
    kept = set(vectorizer.vocabulary_) & set(totals)
    assert counts.shape[1] <= (max_features or np.inf)
    lowest = min(totals[name] for name in kept)
    assert lowest >= min_count
    for name in set(totals) - kept:
        assert totals[name] <= (lowest if max_features else min_count - 1)
    for row, tokens in zip(to_dicts(counts), corpus, strict=True):
        expected = Counter()
        for name, n in count_by_brute_force(tokens, 1, 3).items():
            if get_history(name) in set(map(get_history, kept)):
                pool_name = f"{get_history(name)} <other>".strip()
                expected[name if name in kept else pool_name] += n
        assert row == expected


def test_fit_transform_equals_sklearn_count_vectorizer(speech):
    reference = CountVectorizer(
        ngram_range=(1, 3), token_pattern=r"\S+", lowercase=False
    )
    expected = reference.fit_transform(speech[0])
    actual = NgramCountVectorizer(vocabulary=reference.vocabulary_).fit_transform(
        speech[0]
    )
    assert (actual != expected).nnz == 0
    assert actual.indices.dtype == actual.indptr.dtype == np.int32


def test_fit_accepts_string_tokens_up_to_max_tokens(monkeypatch):
    tokens = list(map(str, range(70_000)))
    vectorizer = NgramCountVectorizer((2, 2))
    assert to_dicts(vectorizer.fit_transform([tokens])) == [
        count_by_brute_force(tokens, 2, 2)
    ]
    monkeypatch.setattr("sklearn_phonotactic._utils.tokens.MAX_TOKENS", 99)
    with pytest.raises(ValueError, match="over 99 distinct tokens"):
        vectorizer.fit([tokens])


def test_fit_transform_with_large_inventory_at_order_five_does_not_overflow():
    rng = np.random.default_rng(0)
    corpus = [rng.permutation(10_000) + 10**12 for _ in range(2)]
    corpus.append(np.tile(corpus[0][-6:], 3))
    counts = NgramCountVectorizer((5, 5)).fit_transform(corpus)
    assert to_dicts(counts) == [
        count_by_brute_force(row.tolist(), 5, 5) for row in corpus
    ]
