"""Input in another token inventory is refused, and ordinary new input is not."""

import pickle
import re

import numpy as np
import pytest

from sklearn_phonotactic import Lattice, MMIBigramClassifier, NgramCountVectorizer

IPA = {"AA": "ɑ", "AH": "ʌ", "EH": "ɛ", "IH": "ɪ", "IY": "i", "OW": "oʊ", "UW": "u"}  # noqa: RUF001
CONVERSIONS = {
    "lower": str.lower,
    "stress": lambda text: re.sub(r"\b([AEIOU]\w)\b", r"\g<1>1", text),
    "suffix": lambda text: re.sub(r"(\S+) (\S+) (\S+)", r"\1_B \2 \3_E", text),
    "ipa": lambda text: " ".join(IPA.get(token, token) for token in text.split()),
    "words": lambda text: re.sub(r"(\S+) (\S+) (\S+)", r"\1\2\3", text),
    "characters": lambda text: " ".join(text.replace(" ", "")),
}


def make_sentences(seed, n_sentences, length=15):
    """Return Zipf-distributed words. Every letter is a known word too."""
    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrst")
    words = ["".join(rng.choice(letters, size)) for size in rng.integers(3, 8, 5000)]
    words[100:120] = letters
    weights = 1 / np.arange(1, len(words) + 1)
    rows = np.random.default_rng(seed).choice(
        words, (n_sentences, length), p=weights / weights.sum()
    )
    return list(map(" ".join, rows))


def convert_every_fifth(texts, convert):
    return [convert(text) if i % 5 == 3 else text for i, text in enumerate(texts)]


def remove_token_counts(model):
    """Return the model as loaded from saved format 1."""
    model = pickle.loads(pickle.dumps(model))
    del model._token_counts
    return pickle.loads(pickle.dumps(model))


@pytest.fixture(scope="module")
def phone_methods(speech):
    X, y = speech[0][::2], speech[1][::2]
    models = [
        NgramCountVectorizer((1, 1)).fit(X),
        NgramCountVectorizer(max_features=100, boundaries=True).fit(X),
        MMIBigramClassifier(max_iter=0).fit(X, y),
    ]
    models += list(map(remove_token_counts, models))
    return [getattr(model, "predict", None) or model.transform for model in models]


@pytest.fixture(scope="module")
def word_model():
    return NgramCountVectorizer((1, 2)).fit(make_sentences(1, 600))


@pytest.mark.parametrize("name", CONVERSIONS)
def test_phone_model_rejects_one_converted_utterance_in_five(
    speech, phone_methods, name
):
    X = convert_every_fifth(speech[0][1::20], CONVERSIONS[name])
    # Without training counts, models of saved format 1 tolerate more unknown phones.
    for method in phone_methods[:3] if name == "ipa" else phone_methods:
        with pytest.raises(ValueError, match="another phone inventory") as error:
            method(X)
        assert error.value.index % 5 == 3
        assert f"Utterance {error.value.index}:" in str(error.value)


@pytest.mark.parametrize(
    "make_input",
    [
        lambda X: [Lattice.from_nbest([text, "AA"], [0, -50]) for text in X],
        NgramCountVectorizer().fit_transform,
    ],
    ids=["lattices", "counts"],
)
def test_transform_names_utterance_of_lattices_and_counts(speech, make_input):
    vectorizer, X = NgramCountVectorizer((2, 3)).fit(speech[0]), list(speech[0][:50])
    X[7] = X[7].lower()
    with pytest.raises(ValueError, match=r"Utterance 7:.*1 of 50.*lower case"):
        vectorizer.transform(make_input(X))
    assert vectorizer.set_params(min_known=0).transform(make_input(X)).shape[0] == 50


@pytest.mark.parametrize("token", ["DX", "AA1", "aa", "[laughter]"])
def test_phone_model_accepts_rare_new_token(speech, phone_methods, token):
    X = convert_every_fifth(speech[0][1::20], lambda text: f"{token} {text} {token}")
    for method in phone_methods:
        for batch in X, X[3:4], [token], [f"{token} T {token}"], [""]:
            assert method(batch).shape[0] == len(batch)


@pytest.mark.parametrize("convert", [str.upper, CONVERSIONS["characters"]])
def test_word_model_rejects_one_converted_utterance_in_five(word_model, convert):
    X = convert_every_fifth(make_sentences(2, 50), convert)
    for model in word_model, remove_token_counts(word_model):
        for batch in X, X[3:4]:
            with pytest.raises(ValueError, match="look like known tokens"):
                model.transform(batch)


def test_word_model_accepts_new_words_foreign_text_and_one_title(word_model):
    X = convert_every_fifth(
        make_sentences(2, 100), lambda text: text.replace(" ", "z ")
    )
    X[0] = X[0].upper()
    assert word_model.transform(X).shape[0] == 100


@pytest.mark.parametrize("n_copies", [1, 5])
@pytest.mark.parametrize("n_sentences", [3, 10, 50])
def test_word_model_of_small_corpus_accepts_new_text(n_sentences, n_copies):
    vectorizer = NgramCountVectorizer().fit(make_sentences(1, n_sentences) * n_copies)
    assert vectorizer.transform(make_sentences(2, 100)).shape[0] == 100


def test_transform_applies_min_known_to_predicted_known_fraction(word_model):
    X = [f"{text} {text.replace(' ', 'z ')}z" for text in make_sentences(2, 20)]
    vectorizer = pickle.loads(pickle.dumps(word_model))
    vectorizer.transform(X)
    with pytest.raises(ValueError, match="training data predicts"):
        vectorizer.set_params(min_known=0.7).transform(X)


def test_phone_model_rejects_renamed_token_but_accepts_added_token(speech):
    vectorizer, X = NgramCountVectorizer((1, 1)).fit(speech[0][::2]), speech[0][1::4]
    with pytest.raises(ValueError, match=r"another phone inventory.*'pau'"):
        vectorizer.transform([x.replace("IY", "i").replace("SIL", "pau") for x in X])
    assert vectorizer.transform([x + " pau" * 9 for x in X]).shape[0] == len(X)
