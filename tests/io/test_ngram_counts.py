import gzip
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_phonotactic import (
    MMINgramClassifier,
    NgramCountVectorizer,
    SnGMTransformer,
)
from sklearn_phonotactic.io import read_ngram_counts

IRSTLM = Path(__file__).parents[3] / "shared/data/formats/counts-arpa-irstlm"
VALID_TEXT = "a\t2\né\t1.5\na é\t0.25\né a\t1e-05\n"


def write_counts(directory, utterances, orders=(1, 2, 3), boundaries=False):
    directory.mkdir(exist_ok=True)
    for i, utterance in enumerate(utterances):
        tokens = utterance.split()
        tokens = ["<s>", *tokens, "</s>"] if boundaries and tokens else tokens
        ngrams = Counter(
            " ".join(tokens[j : j + n])
            for j in range(len(tokens))
            for n in orders
            if j + n <= len(tokens)
        )
        text = "".join(f"{ngram}\t{n}\n" for ngram, n in ngrams.items())
        (directory / f"{i:04}.counts").write_bytes(text.encode())
    return directory


def read_text(directory, text, **options):
    path = directory / "utt.counts"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    counts = read_ngram_counts(path, **{"dtype": np.float64} | options)[1]
    return dict(zip(counts.layout.names(), counts.toarray()[0], strict=True))


def assert_counts_equal(actual, expected):
    assert actual.layout.fingerprint == expected.layout.fingerprint
    assert actual.layout.tokens == expected.layout.tokens
    for name in ("data", "indices", "indptr"):
        assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


@pytest.fixture(scope="module")
def phones(speech):
    return [*speech[0][::25], ""]


@pytest.mark.parametrize("ngram_range", [None, (3, 3), (1, 2)])
@pytest.mark.parametrize("boundaries", [False, True])
def test_read_ngram_counts_equals_fit_transform(
    tmp_path, phones, ngram_range, boundaries
):
    write_counts(tmp_path, phones, boundaries=True)
    options = {"boundaries": boundaries, "token_map": {phones[0].split()[1]: "X"}}
    ids, counts = read_ngram_counts(tmp_path, ngram_range=ngram_range, **options)
    vectorizer = NgramCountVectorizer(ngram_range or (1, 3), **options)
    assert ids == [f"{i:04}" for i in range(len(phones))]
    assert_counts_equal(counts, vectorizer.fit_transform(phones))


@pytest.mark.parametrize("options", [{}, {"min_count": 3}, {"max_features": 50}])
def test_read_ngram_counts_with_layout_equals_transform(tmp_path, phones, options):
    vectorizer = NgramCountVectorizer(**options)
    layout = vectorizer.fit_transform(phones[::2]).layout
    test = [*phones[1::2], f"{phones[0]} new {phones[2]}"]
    write_counts(tmp_path, test, (1, 2, 3, 4), boundaries=True)
    assert_counts_equal(
        read_ngram_counts(tmp_path, layout=layout)[1], vectorizer.transform(test)
    )


def test_read_ngram_counts_output_trains_estimators(tmp_path, speech):
    phones, languages = speech[0][::25], speech[1][::25]
    _, counts = read_ngram_counts(write_counts(tmp_path, phones))
    ivectors = SnGMTransformer(2, alpha=1, random_state=0).fit_transform(counts)
    assert ivectors.shape == (len(phones), 2)
    from_files, from_strings = (
        MMINgramClassifier(max_iter=0).fit(X, languages).sequence_log_likelihood(X)
        for X in (counts, phones)
    )
    assert_allclose(from_files, from_strings)


@pytest.mark.parametrize("orders", [(1, 2, 3), (3,)])
@pytest.mark.parametrize("transform", [str.swapcase, lambda s: s.replace(" ", "_B ")])
def test_read_ngram_counts_rejects_other_inventory(tmp_path, phones, orders, transform):
    layout = NgramCountVectorizer((orders[0], 3)).fit_transform(phones).layout
    write_counts(tmp_path, map(transform, phones), orders, boundaries=True)
    with pytest.raises(ValueError, match=r"0000\.counts and \d+ more.*phone inventory"):
        read_ngram_counts(tmp_path, layout=layout)
    read_ngram_counts(tmp_path, layout=layout, min_known=0)


@pytest.mark.parametrize("orders", [(3,), (1, 2), (1, 3)])
def test_read_ngram_counts_rejects_missing_order(tmp_path, orders):
    layout = NgramCountVectorizer().fit_transform(["a b c"]).layout
    write_counts(tmp_path, ["a b c"], orders)
    for options in ({"layout": layout}, {"ngram_range": (1, 3)}):
        with pytest.raises(ValueError, match="none of order"):
            read_ngram_counts(tmp_path, **options)


@pytest.mark.parametrize("utterance", ["", "a", "a b"])
def test_read_ngram_counts_accepts_short_utterance(tmp_path, utterance):
    vectorizer = NgramCountVectorizer()
    layout = vectorizer.fit_transform(["a b c"]).layout
    _, counts = read_ngram_counts(write_counts(tmp_path, [utterance]), layout=layout)
    assert_counts_equal(counts, vectorizer.transform([utterance]))


@pytest.mark.parametrize(
    "text",
    [
        VALID_TEXT,
        VALID_TEXT.replace("\n", "\r\n"),
        VALID_TEXT.replace("\n", "\r"),
        VALID_TEXT.replace("\n", " \t\n\n\t\n  "),
        VALID_TEXT.replace("\t", "   "),
        VALID_TEXT.replace(" ", "\t"),
        VALID_TEXT.replace("é", "e\u0301", 1),
        VALID_TEXT.replace("2\n", "0.5\n\ufeffa 1.5\nb a 0\n"),
        VALID_TEXT.strip(),
        VALID_TEXT.encode("utf-8-sig"),
        gzip.compress(VALID_TEXT.encode(), mtime=0),
    ],
)
def test_read_ngram_counts_syntax_variants_give_same_counts(tmp_path, text):
    assert read_text(tmp_path, text) == {"a": 2, "é": 1.5, "a é": 0.25, "é a": 1e-5}


def test_read_ngram_counts_accepts_numeric_and_hash_tokens(tmp_path):
    assert read_text(tmp_path, "7 10 3\n# 7 1\n") == {"# 7": 1, "7 10": 3}


def test_read_ngram_counts_drops_underflowing_count(tmp_path):
    assert read_text(tmp_path, "a 1\nb 1e-60\n", dtype=np.float32) == {"a": 1}


def test_read_ngram_counts_rejects_sum_over_limit(tmp_path):
    assert read_text(tmp_path, "a 1e12\n") == {"a": 1e12}
    with pytest.raises(ValueError, match=r"utt\.counts: .*1e\+12"):
        read_text(tmp_path, "a 1e12\na 1e12\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a b", "ends in 'b', which is not a count"),
        ("a b 1,5", "'1,5' has a spreadsheet's comma"),
        ("a b;1", "semicolon"),
        ('"a b"\t"1"', "quotes"),
        ("12", "alone on its line"),
        ("a -1", "not between 0"),
        ("a nan", "not between 0"),
        ("a 1e39", "not between 0"),
        ("a 2e12", r"not between 0 and 1e\+12"),
        ("a <other> 1", "reserved"),
        ("1 " * 40, "at most 32 tokens"),
        ("\\data\\", "ARPA model"),
        ("SRILM_BINARY_COUNTS_001", "binary"),
        ("a\0 1", "UTF-8"),
    ],
)
def test_read_ngram_counts_error_reports_line_number(tmp_path, line, message):
    with pytest.raises(ValueError, match=rf"utt\.counts, line 3: .*{message}"):
        read_text(tmp_path, f"a 1\n\n{line}\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ngram_range": (3, 1)}, "ngram_range must be"),
        ({"ngram_range": 3}, "ngram_range"),
        ({"ngram_range": (9, 9)}, "no n-gram within"),
        ({"dtype": int}, "float32 or float64"),
        ({"min_known": 2}, "min_known"),
        ({"layout": ["a"]}, "layout is a list"),
    ],
)
def test_read_ngram_counts_rejects_invalid_parameters(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        read_text(tmp_path, VALID_TEXT, **options)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("utt.ctm", "utt 1 0.00 0.12 a 0.98\n", "CTM file"),
        ("phones.txt", "<eps> 0\na 5\n", "symbol table"),
        ("tokens.txt", "<blk> 0\na 1\nb 2\n", "symbol table"),
    ],
)
def test_read_ngram_counts_rejects_ctm_and_symbol_tables(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_ngram_counts(tmp_path)


def test_read_ngram_counts_rejects_empty_files_without_layout(tmp_path):
    with pytest.raises(ValueError, match=r"utt\.counts: no n-gram has a count"):
        read_text(tmp_path, "\n")


def test_read_ngram_counts_returns_unique_ids_in_order(tmp_path):
    paths = [tmp_path / name for name in ("b.1.counts.gz", "a", "a.txt")]
    for path in paths:
        path.write_text("a 1")
    assert read_ngram_counts(paths[:2])[0] == ["b.1", "a"]
    with pytest.raises(ValueError, match=r"a\.txt, utterance 'a': .*same id"):
        read_ngram_counts(paths)


def test_read_ngram_counts_mutated_file_parses_or_error_names_file(tmp_path):
    rng = random.Random(0)
    layout = NgramCountVectorizer((1, 2), min_count=2).fit_transform(["a é a"]).layout
    fragments = [
        b"",
        *b"-,\n, ,\t,e99,inf,\xff,\0,<s>,<other>,\xef\xbb\xbf,0".split(b","),
    ]
    errors = []
    for _ in range(500):
        data = bytearray(VALID_TEXT.encode())
        if rng.random() < 0.2:
            data = bytearray(gzip.compress(data, mtime=0))
        for _ in range(rng.randint(1, 4)):
            offset = rng.randrange(len(data) + 1)
            data[offset : offset + rng.choice([0, 1, 5, 99])] = rng.choice(fragments)
        options = rng.choice([{}, {"layout": layout}, {"ngram_range": (2, 3)}])
        try:
            actual = read_text(tmp_path, bytes(data), **options)
            assert all(0 <= count < np.inf for count in actual.values())
        except ValueError as error:
            errors.append(str(error))
    assert 0 < len(errors) < 500
    assert all(error.startswith(str(tmp_path / "utt.counts")) for error in errors)


@pytest.mark.skipif(not IRSTLM.exists(), reason="needs the shared data")
def test_read_ngram_counts_matches_irstlm_samples():
    # IRSTLM counts the text as one stream, so some trigrams span two utterances.
    _, counts = read_ngram_counts(IRSTLM / "3gram.counts")
    assert (counts.shape, counts.sum()) == ((1, 5374), 39551)
    _, counts = read_ngram_counts(IRSTLM / "3gram.counts", boundaries=False)
    text = (IRSTLM / "input.txt").read_text().splitlines()
    expected = NgramCountVectorizer((3, 3), ignore=["<s>", "</s>"]).fit_transform(text)
    assert counts.layout.fingerprint == expected.layout.fingerprint
    assert_array_equal(counts.toarray()[0], expected.sum(axis=0))
    for name, message in [("3gram.arpa", "ARPA model"), ("input.txt", "transcripts")]:
        with pytest.raises(ValueError, match=f"{name}, line .*{message}"):
            read_ngram_counts(IRSTLM / name)
