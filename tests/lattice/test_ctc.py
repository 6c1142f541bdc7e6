"""`Lattice.from_ctc` on the output and the vocabularies of common toolkits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import log_softmax, softmax

from sklearn_phonotactic import Lattice
from sklearn_phonotactic.io import read_symbols

PHONES = list("abcde")
TRANSCRIPT = list("abbdec")
FAIRSEQ_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", *PHONES]
VOCABULARIES = [
    (["<pad>", "<s>", "</s>", "<unk>", *PHONES], "<pad>"),
    ([*PHONES, "[UNK]", "[PAD]"], "[PAD]"),
    (FAIRSEQ_TOKENS, "<s>"),
    (FAIRSEQ_TOKENS, "<pad>"),
    (["-", *PHONES], "-"),
    ([*PHONES, "_"], "_"),
    (["*", *PHONES, "-"], "*"),
]


def make_logits(tokens, blank, transcript=TRANSCRIPT):
    """Return logits with a one-frame peak for each token, between blank frames."""
    labels = [label for token in transcript for label in (blank, blank, token)]
    peaks = np.eye(len(tokens))[list(map(tokens.index, labels))]
    return 12 * peaks + np.random.default_rng(0).normal(size=peaks.shape)


@pytest.mark.parametrize("value", [0, -100, -np.inf, np.finfo(np.float32).min, -1.79])
@pytest.mark.parametrize("widths", [(0, 40), (40, 0)])
def test_from_ctc_drops_padding_rows(value, widths):
    tokens = [*PHONES, "<blk>"]
    log_probs = log_softmax(make_logits(tokens, "<blk>"), axis=1)
    padded = np.pad(log_probs, (widths, (0, 0)), constant_values=value)
    actual, expected = (Lattice.from_ctc(X, tokens) for X in (padded, log_probs))
    assert actual.best_path() == TRANSCRIPT
    assert_array_equal(actual.scores(), expected.scores())
    assert Lattice.from_ctc(np.full((9, 6), value), tokens).best_path() == []


def test_from_ctc_rejects_zero_padded_probabilities():
    tokens = ["-", *PHONES]
    padded = np.pad(softmax(make_logits(tokens, "-"), axis=1), ((0, 9), (0, 0)))
    with pytest.raises(ValueError, match="logarithms"):
        Lattice.from_ctc(padded, tokens)


@pytest.mark.parametrize(("tokens", "blank"), VOCABULARIES)
@pytest.mark.parametrize("transcript", [TRANSCRIPT, ["b"]])
def test_from_ctc_finds_blank_of_each_toolkit(tokens, blank, transcript):
    logits = make_logits(tokens, blank, transcript)
    for value in None, blank, tokens.index(blank):
        assert Lattice.from_ctc(logits, tokens, blank=value).best_path() == transcript


@pytest.mark.parametrize(("tokens", "blank"), VOCABULARIES)
def test_from_ctc_with_wrong_blank_recommends_correct_one(tokens, blank):
    logits = make_logits(tokens, blank)
    for token in set(tokens) - {blank}:
        for value in token, tokens.index(token):
            with pytest.raises(ValueError, match="seems to be") as error:
                Lattice.from_ctc(logits, tokens, blank=value)
            assert f"blank={blank!r}" in str(error.value)


def test_from_ctc_rejects_index_if_only_another_column_has_blank_name():
    with pytest.raises(ValueError, match=r"blank='\[PAD\]'"):
        Lattice.from_ctc([[0, -1]], ["a", "[PAD]"], blank=0)


@pytest.mark.parametrize("tokens", [range(6), ["<blank>", *PHONES]])
def test_from_ctc_rejects_default_blank_if_last_column_dominates(tokens):
    with pytest.raises(ValueError, match="in column 5, the best label of 12 of 18"):
        Lattice.from_ctc(make_logits([*PHONES, "_"], "_"), tokens)


def test_from_ctc_accepts_long_silence_token():
    logits = 12 * np.eye(3)[[1] * 50 + [2, 0, 2] + [1] * 50]
    lattice = Lattice.from_ctc(logits, ["*", "sil", "a"])
    assert lattice.best_path() == ["sil", "a", "a", "sil"]


def test_from_ctc_accepts_dict_in_either_direction(tmp_path):
    tokens = ["<blk>", *PHONES]
    vocabulary = {token: i for i, token in enumerate([*tokens, "#0", "</s>"])}
    path = tmp_path / "tokens.txt"
    path.write_text("".join(f"{t} {i}\n" for t, i in reversed(vocabulary.items())))
    logits = make_logits(tokens, "<blk>")
    for mapping in vocabulary, read_symbols(path):
        assert Lattice.from_ctc(logits, mapping).best_path() == TRANSCRIPT
        with pytest.raises(ValueError, match="shape"):
            Lattice.from_ctc(logits[:, :-1], mapping)
    with pytest.raises(ValueError, match="without gaps"):
        Lattice.from_ctc(logits, dict(enumerate(tokens, 1)))


@pytest.mark.parametrize("blank", [None, 0])
def test_from_ctc_rejects_wrong_blank_of_short_utterance(blank):
    logits = 9 * np.eye(6)[[5, 1, 1, 5, 2, 2, 5, 3, 5, 4, 5]]
    with pytest.raises(ValueError, match=r"blank seems to be '\*' in column 5"):
        Lattice.from_ctc(logits, [*PHONES, "*"], blank=blank)
    assert Lattice.from_ctc(logits, [*PHONES, "*"], blank=5).best_path() == list("bcde")
