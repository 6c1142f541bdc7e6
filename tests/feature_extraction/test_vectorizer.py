"""The vectorizer's API. scikit-learn's checks skip estimators that take text."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from sklearn_phonotactic import NgramCountVectorizer

TEXT = ["1 20 1 3", "", "3 3 20"]
NUMBERS = [[1, 20, 1, 3], [], [3, 3, 20]]


def count_dense(X, **parameters):
    return NgramCountVectorizer(**parameters).fit_transform(X).toarray()


@pytest.mark.parametrize(
    "make_input",
    [
        lambda: [text.split() for text in TEXT],
        lambda: ["\t1  20 1 3\r\n", " ", "3\N{NO-BREAK SPACE}3 20"],
        lambda: NUMBERS,
        lambda: [np.array(row, np.uint8) for row in NUMBERS],
        lambda: [np.array(row) for row in NUMBERS],
        lambda: [TEXT[0], (), np.array(NUMBERS[2])],
        lambda: np.array(TEXT),
        lambda: pd.Series(TEXT, index=[9, 4, 7]),
        lambda: pd.Series(NUMBERS),
        lambda: (text for text in TEXT),
    ],
)
def test_transform_gives_same_counts_for_every_input_type(make_input):
    assert_array_equal(count_dense(make_input()), count_dense(TEXT))
    assert_array_equal(
        NgramCountVectorizer().fit(TEXT).transform(make_input()).toarray(),
        count_dense(TEXT),
    )


def test_fit_transform_merges_composed_and_decomposed_unicode():
    composed, decomposed = "\xe3", "a\N{COMBINING TILDE}"
    assert count_dense([f"{composed} {decomposed}"], ngram_range=(1, 1)).tolist() == [
        [2]
    ]
    assert count_dense([f"{composed} b"], ignore=[decomposed]).tolist() == [[1]]


def test_fit_transform_strips_byte_order_mark():
    assert_array_equal(count_dense(["\ufeff" + TEXT[0], *TEXT[1:]]), count_dense(TEXT))


def test_fit_transform_keeps_vocabulary_order():
    counts = count_dense(TEXT, vocabulary=["3 3", (1,), "9", "3 <other>"])
    assert counts.tolist() == [[0, 2, 0, 0], [0, 0, 0, 0], [1, 0, 0, 1]]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("a b c", r"pass \[utterance\]"),
        ({"id": "a b"}, "values"),
        (pd.DataFrame({"phones": TEXT}), "one column"),
        (csr_array(np.eye(2)), "Pass a list of strings"),
        ([], "no utterances"),
        (["a b", None], "Sample 1 is None.*replace a missing"),
        (pd.Series(["a b", np.nan]), "Sample 1 is nan"),
        ([b"a b"], "Decode bytes"),
        ([["a"], ["a", 0.5]], "In sample 1, 0.5 is not a token"),
        ([["a b", "c"]], "contains whitespace"),
        ([[["a"]]], "nested"),
        (["a <other>"], "reserved"),
        (["", " "], "No utterance has 1 or more tokens"),
    ],
)
def test_fit_with_invalid_utterances_reports_cause(X, message):
    with pytest.raises(ValueError, match=message):
        NgramCountVectorizer().fit(X)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"ngram_range": (3, 1)}, "low <= high"),
        ({"ngram_range": (1, 99)}, "high <= 32"),
        ({"ignore": "pau"}, "bare string"),
        ({"dtype": np.int8}, "dtype must be"),
        ({"min_count": 99}, "Pruning left no n-gram"),
        ({"vocabulary": []}, "empty"),
        ({"vocabulary": ["1", 1]}, "twice"),
        ({"vocabulary": {"1": 1}}, "without gaps"),
        ({"vocabulary": ["1 1 1 1"]}, "outside ngram_range"),
        ({"vocabulary": ["x y"]}, "another phone inventory"),
    ],
)
def test_fit_with_invalid_parameters_reports_cause(parameters, message):
    with pytest.raises(ValueError, match=message):
        NgramCountVectorizer(**parameters).fit(TEXT)


@pytest.mark.parametrize(
    "corrupt_text",
    [
        str.lower,
        lambda text: text.replace(" ", ""),
        lambda text: np.arange(len(text)) % 40,
    ],
    ids=["case", "unspaced", "ids"],
)
def test_transform_rejects_different_inventory(speech, corrupt_text):
    vectorizer = NgramCountVectorizer().fit(speech[0])
    for batch in speech[0][:1], speech[0][:50]:
        with pytest.raises(ValueError, match="another phone inventory"):
            vectorizer.transform(map(corrupt_text, batch))


def test_transform_rejects_unspaced_phones_between_known_tokens(speech):
    batch = [f"SIL {text.replace(' ', '')} SIL" for text in speech[0][:50]]
    with pytest.raises(ValueError, match="put spaces"):
        NgramCountVectorizer().fit(speech[0]).transform(batch)


def test_transform_rejects_folded_case_when_most_tokens_stay_known():
    text = "a A t T a l s S a E " * 30
    with pytest.raises(ValueError, match="lower case"):
        NgramCountVectorizer().fit([text]).transform([text.lower()])


def test_fit_rejects_vocabulary_in_different_case_despite_shared_token(speech):
    with pytest.raises(ValueError, match=r"such as \['aa', 'iy'\]"):
        NgramCountVectorizer(vocabulary=["SIL", "aa", "aa iy"]).fit(speech[0])


def test_transform_accepts_dtype_alias_and_rejects_int8():
    vectorizer = NgramCountVectorizer(dtype=float)
    assert vectorizer.fit_transform(TEXT).dtype == np.float64
    with pytest.raises(ValueError, match="dtype must be"):
        vectorizer.set_params(dtype="int8").transform(TEXT)


def test_transform_skips_long_unknown_tags():
    counts = (
        NgramCountVectorizer((1, 1)).fit(["a b"]).transform(["a [laughter] b " * 9])
    )
    assert counts.toarray().tolist() == [[9, 9]]


def test_transform_skips_occasional_unknown_tokens():
    vectorizer = NgramCountVectorizer((1, 2)).fit(["a b"])
    assert vectorizer.transform(["a ? b a b", "?"]).toarray().tolist() == [
        [2, 2, 1],
        [0, 0, 0],
    ]


def test_transform_before_fit_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        NgramCountVectorizer().transform(TEXT)


def test_refit_resets_state_and_keeps_parameters():
    parameters = {"token_map": {1: "x"}, "ignore": [20], "ngram_range": (1, 2)}
    vectorizer = (
        NgramCountVectorizer(**copy.deepcopy(parameters)).fit(["p 1 q 20 r"]).fit(TEXT)
    )
    assert parameters.items() <= vectorizer.get_params().items()
    assert vectorizer.vocabulary_ == clone(vectorizer).fit(TEXT).vocabulary_


def test_transform_is_independent_of_batch_and_pickling(speech):
    vectorizer = NgramCountVectorizer(ignore=["SIL"], min_count=3, boundaries=True)
    counts = vectorizer.fit_transform(speech[0])
    loaded = pickle.loads(pickle.dumps(vectorizer))
    assert (loaded.transform(speech[0][::-7]) != counts[::-7]).nnz == 0
