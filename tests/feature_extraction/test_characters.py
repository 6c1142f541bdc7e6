"""``analyzer="char"`` in the vectorizer and the classifiers."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer

from sklearn_phonotactic import (
    Lattice,
    MMIBigramClassifier,
    MMINgramClassifier,
    NgramCountVectorizer,
    PhonotacticClassifier,
    io,
)

TEXTS = ["the quick brown fox", "jumps over the lazy dog"]


def make_vectorizer(ngram_range=(1, 2), **settings):
    return NgramCountVectorizer(ngram_range, analyzer="char", **settings)


def split_characters(text):
    return [character.replace(" ", "<space>") for character in text]


@pytest.fixture(scope="module")
def corpus():
    """Two languages with the same characters in opposite orders. No word repeats."""
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    steps = np.where(y, 1, -1)[:, None, None] * rng.integers(1, 5, (120, 4, 9))
    words = np.array(list("abcdefghijk"))[steps.cumsum(axis=2) % 11]
    return [" ".join(map("".join, row)) for row in words], y


@given(st.lists(st.text("ab<é字😀\0 \t\n\xa0", max_size=12), max_size=5))
def test_fit_transform_matches_scikit_learn_on_stripped_text(texts):
    texts = ["a b", *texts]
    reference = CountVectorizer(analyzer="char", ngram_range=(1, 3), lowercase=False)
    expected = reference.fit_transform([" ".join(text.split()) for text in texts])
    names = [" ".join(split_characters(x)) for x in reference.get_feature_names_out()]
    vectorizer = make_vectorizer((1, 3))
    actual = vectorizer.fit_transform(texts).toarray()
    assert sorted(vectorizer.vocabulary_) == sorted(names)
    columns = [vectorizer.vocabulary_[name] for name in names]
    assert_array_equal(actual[:, columns], expected.toarray())


def test_transform_normalizes_unicode_and_outer_whitespace():
    vectorizer = make_vectorizer(boundaries=True).fit(["é a"])
    counts = vectorizer.transform(["é a", "\ufeff e\u0301\u3000\ta\r\n"]).toarray()
    assert_array_equal(counts[1], counts[0])
    assert vectorizer.transform(["", " \n"]).nnz == 0


def test_fit_transform_large_alphabet_counts_every_ngram():
    text = "".join(map(chr, range(0x20000, 0x20000 + 40_000)))
    assert make_vectorizer((5, 5)).fit_transform([text]).nnz == 39_996


@pytest.mark.parametrize("space", [" ", "\t", "<space>"])
def test_token_rules_accept_whitespace_and_absent_characters(space):
    mapped = make_vectorizer(token_map={space: "_", "b": "<b>"}, ignore=list("01"))
    assert mapped.fit(["a  b"]).tokens_ == ["<b>", "_", "a"]
    assert list(make_vectorizer((2, 2), ignore=[space]).fit(["a b"]).vocabulary_) == [
        "a b"
    ]


@pytest.mark.parametrize(
    "settings", [{"token_map": {"th": "t"}}, {"ignore": ["th"]}, {"vocabulary": ["th"]}]
)
def test_fit_multicharacter_entry_raises(settings):
    with pytest.raises(ValueError, match=r"has \['th'\], but with analyzer='char'"):
        make_vectorizer(**settings).fit(TEXTS)


@pytest.mark.parametrize("sample", [["a"], None, b"a", Lattice.from_nbest(["a"])])
def test_fit_non_string_raises_with_index(sample):
    with pytest.raises(ValueError, match=r"Utterance 1: .* requires strings"):
        make_vectorizer().fit(["ab", sample])


def test_transform_rejects_only_another_script():
    vectorizer = make_vectorizer().fit([*TEXTS, "The Fox, The Dog"])
    accepted = ["the naïve café, déjà vu 😀🎉🙏 (2027)", "OK", "да"]
    assert vectorizer.transform(accepted).shape[0] == 3
    batch = [*TEXTS * 4, "съешь же ещё этих мягких французских булок"]
    with pytest.raises(ValueError, match="Utterance 8: another script"):
        vectorizer.transform(batch)
    assert vectorizer.set_params(min_known=0).transform(batch).shape[0] == 9


def test_saved_counts_and_vocabulary_keep_space_token(tmp_path):
    vectorizer = make_vectorizer()
    expected = vectorizer.fit_transform(TEXTS)
    io.save_counts(tmp_path / "counts.npz", expected)
    recounted = vectorizer.transform(io.load_counts(tmp_path / "counts.npz")[1])
    fixed = make_vectorizer(vocabulary=vectorizer.vocabulary_).fit_transform(TEXTS)
    for actual in recounted, fixed:
        assert_array_equal(actual.toarray(), expected.toarray())


@pytest.mark.parametrize("cls", [MMIBigramClassifier, MMINgramClassifier])
def test_mmi_fit_equals_fit_on_character_lists(cls, corpus, tmp_path):
    X, y = corpus
    lists = list(map(split_characters, X))
    expected = cls(max_iter=2).fit(lists, y).predict_proba(lists)
    model = cls(max_iter=2, analyzer="char").fit(X, y)
    # Prediction uses the analyzer of the last fit.
    model = pickle.loads(pickle.dumps(model.set_params(analyzer="token")))
    assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    assert "<space>" in io.write_arpa(model, tmp_path)[0].read_text()


def test_phonotactic_fit_calibrates_on_character_crops(corpus):
    X, y = corpus
    model = PhonotacticClassifier(analyzer="char", n_components=4, cv=2)
    assert model.fit(X[:80], y[:80]).score(X[80:], y[80:]) == 1
    assert model.vectorizer_.ngram_range == (1, 5)
    assert model.calibrator_.knots_[0] <= 4  # A crop by words has at least 9.
    assert model.predict_proba([" "]).tolist() == [[0.5, 0.5]]
    for ngram, _ in model.explain(X[:1])[0]:
        assert ngram in " ".join(["<s>", *split_characters(X[0]), "</s>"])
