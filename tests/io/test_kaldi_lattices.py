import gzip
import re
import tracemalloc
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sklearn_phonotactic import Lattice, NgramCountVectorizer
from sklearn_phonotactic.io import _lattices, read_lattices
from sklearn_phonotactic.io._fields import Fields

KALDI = Path(__file__).parents[3] / "shared/data/formats/kaldi-phone-lattices"
COMPACT = """\
one 
5\t1\t1\t1.5,2.25,3_4_5
5\t1\t2\t0.5,4e-1,
1\t9\t0\t1,-1,7
1\t9\t3
1\t0.25,1,
9

2
0\t1\t3\t0,0,
1

"""  # noqa: W291
PLAIN = """\
one
5 1 3 1 1.5,2.25
5 1 4 2 0.5,0.4
1 9 7 0 1,-1
1 9 7 3
1 0.25,1
9

2
0 1 8 3
1
"""
SYMBOLS = {0: "<eps>", 1: "a", 2: "tS:", 3: "t͡ʃ_long"}
EXPECTED = [
    Lattice(
        [
            (0, 1, "a", -2.25, -1.5),
            (0, 1, "tS:", -0.4, -0.5),
            (1, 2, None, 1, -1),
            (1, 2, "t͡ʃ_long"),
            (1, 2, None, -1, -0.25),
        ]
    ),
    Lattice([(0, 1, "t͡ʃ_long")]),
]


def count_ngrams(lattices):
    vectorizer = NgramCountVectorizer(lattice_scale=1, dtype=float)
    rows = vectorizer.fit_transform(lattices).toarray()
    return vectorizer.get_feature_names_out().tolist(), rows


def assert_equivalent(actual, expected):
    (names, rows), (expected_names, expected_rows) = (
        count_ngrams(actual),
        count_ngrams(expected),
    )
    assert names == expected_names
    assert_allclose(rows, expected_rows, atol=1e-9)


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "lat.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return dict(read_lattices(path, **options))

    return write_and_read


@pytest.mark.parametrize("text", [COMPACT, PLAIN], ids=["compact", "plain"])
@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode()),
        lambda text: "\n \n" + text.replace("\n\n", "\n\t\n\n").replace("\t", "  "),
        lambda text: text.rstrip() + "\n",
    ],
)
@pytest.mark.parametrize("block_bytes", [7, 1000])
def test_read_archive_syntax_variants_give_same_counts(
    read_text, text, encode, block_bytes, monkeypatch
):
    monkeypatch.setattr(_lattices, "BLOCK_BYTES", block_bytes)
    lattices = read_text(encode(text), symbols=SYMBOLS)
    assert list(lattices) == ["one", "2"]
    assert_equivalent(lattices.values(), EXPECTED)


def test_read_archive_without_symbols_keeps_labels(read_text):
    # At lm_scale=1, the epsilon arc and the arc labeled 3 have equal scores.
    assert read_text(COMPACT, lm_scale=2)["one"].best_path() == ["2", "3"]
    assert read_text(COMPACT, lm_scale=0.5)["one"].best_path() == ["2"]
    symbolic = "u\n0 1 <eps> 1,1,\n1 2 0 1,1,\n2 3 , 1,1,\n3\n\nv\n0 1 0\n1\n\n"
    assert [x.best_path() for x in read_text(symbolic).values()] == [["0", ","], []]


def test_read_archive_reads_and_validates_symbol_file(read_text, tmp_path):
    table = tmp_path / "phones.txt"
    table.write_text(
        "".join(f"{s}\t{n}\r\n\n" for n, s in SYMBOLS.items()), "utf-8-sig"
    )
    assert_equivalent(read_text(COMPACT, symbols=table).values(), EXPECTED)
    for text in "a 1\nb\n", "a 1\nb 1\n":
        table.write_text(text)
        with pytest.raises(ValueError, match=r"phones\.txt, line 2"):
            read_text(COMPACT, symbols=table)


def test_read_archive_applies_weight_parameters(read_text):
    weights = {"acoustic_scale": 0.1, "lm_scale": 2, "insertion_penalty": -1}
    lattices = read_text(COMPACT, symbols=SYMBOLS, **weights)
    assert_equivalent(lattices.values(), [x.reweight(**weights) for x in EXPECTED])


def test_read_archive_large_state_ids_use_little_memory(read_text):
    tracemalloc.start()
    lattices = read_text("u\n2000000000 1000000000 7\n1000000000\n\n")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert lattices["u"].best_path() == ["7"]
    assert peak < 2e7


@pytest.mark.parametrize("block_bytes", [16, 1000])
@pytest.mark.parametrize(
    ("entry", "line", "message"),
    [
        ("bad\n0 1 1\n1 2 1\n2 1 1\n2\n\n", 3, "cycle"),
        ("bad\n0 1 1\n2\n\n", 1, "no path"),
        ("bad\n0 1 1 Infinity,Infinity,\n1\n\n", 1, "no path"),
        ("bad \n", 1, "add the empty line"),
        ("bad\n0 1 1\n0 2 1\n1\n", 4, "ends in the middle"),
        ("bad\n0 1 1 1,2,\n1 2 1 1.5,2\n2\n\n", 3, "truncated"),
        ("bad\n0 1 1 1,2,\n1", 3, "without a newline"),
        ("bad\n0 1 1 1,2,\n1\t", 3, "without a newline"),
        ("bad\n0 1 1 1,x,\n1\n\n", 2, "'x' is not a number"),
        ("bad\n0 1 1 1,nan,\n1\n\n", 2, "NaN"),
        ("bad\n0 1 1\n1\nnext\n0\n\n", 4, "empty line before it"),
        ("bad\n0 1 1\n\n1 2 1\n2\n\n", 4, "id alone on its line"),
        ("bad\n0 -1 1\n1\n\n", 2, "not an integer"),
        ("bad\n0 1 77\n1\n\n", 2, "'77' is not in the symbol table"),
        ("bad\n0 1 a\n1\n\n", 2, "not integers"),
        ("bad\n0 1 1 1 1 1\n1\n\n", 2, "too many fields"),
        ("bad\n0\n\nbad\n0\n\n", 4, "also in"),
    ],
)
def test_read_archive_error_reports_line_and_id(
    read_text, entry, line, message, block_bytes, monkeypatch
):
    monkeypatch.setattr(_lattices, "BLOCK_BYTES", block_bytes)
    with pytest.raises(ValueError, match=message) as error:
        read_text(COMPACT + entry, symbols=SYMBOLS)
    assert f"lat.txt, line {COMPACT.count(chr(10)) + line}" in str(error.value)
    assert error.value.utterance_id == "bad"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"utt \xd6\xfd\xb2~\x06\0\0\0vector", "lattice-copy"),
        (gzip.compress(COMPACT.encode())[:-20], "truncated"),
        (COMPACT.encode("utf-16"), "not UTF-8"),
        (b"u\n0 1 caf\xe9\n1\n\n", "line 2.*not UTF-8"),
        (b"\n", "empty"),
        (b"utt a b c\n", "id alone"),
        (b"\n  Apache License\n  Version 2.0\n", "line 2.*prose.*glob"),
        (b"LICENSE\n\nAll rights reserved.\n", "prose.*glob"),
        (b"utt exp/lat.1.ark:14\n", "script file.*lattice-copy scp:"),
        (b'#!MLF!#\n"*/u.lab"\n0 900 a\n.\n', "master label file.*read_transcripts"),
        (b"<eps> 0\na 1\n", "symbol table.*symbols="),
    ],
)
def test_read_archive_rejects_other_formats(read_text, content, message):
    with pytest.raises(ValueError, match=f"lat.txt.*{message}"):
        read_text(content)


def test_read_archive_accepts_final_weight_without_newline(read_text):
    assert read_text("u\n0 1 7 1,2,\n1 0,0,")["u"].best_path() == ["7"]


@pytest.mark.parametrize("is_empty", list(product([False, True], repeat=3)))
def test_read_archive_empty_entry_gives_empty_utterance(read_text, is_empty):
    text = "".join(
        f"u{i} \n\n" if empty else f"u{i} \n0\t1\t1\t1,1,\n1\n\n"
        for i, empty in enumerate(is_empty)
    )
    lattices = read_text(text, symbols=SYMBOLS)
    assert list(lattices) == ["u0", "u1", "u2"]
    expected = ["" if empty else "a" for empty in is_empty]
    assert_equivalent([*lattices.values(), "b"], [*expected, "b"])


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from("efgr"))
def test_parse_floats_equals_builtin_float(values, style):
    texts = [repr(v) if style == "r" else format(v, style) for v in values]
    fields = Fields(" ".join(texts).encode() + b"\n")
    assert fields.parse_floats(fields.spans).tolist() == list(map(float, texts))


@pytest.mark.skipif(not KALDI.exists(), reason="needs the shared data")
@pytest.mark.parametrize("name", ["compact.txt", "lattice.txt", "compact.sym.txt"])
def test_read_archive_counts_match_kaldi_posteriors(name):
    table = dict(re.findall(r"(\S+) (\d+)", (KALDI / "phones.txt").read_text()))
    names = {number: symbol for symbol, number in table.items()}
    expected = defaultdict(Counter)
    for line in (KALDI / "arc-post.txt").read_text().splitlines():
        utterance, _, _, posterior, label = line.split()[:5]
        expected[utterance][names[label]] += float(posterior)
    symbols = None if "sym" in name else KALDI / "phones.txt"
    for utterance, lattice in read_lattices(KALDI / name, symbols=symbols):
        tokens, rows = count_ngrams([lattice])
        unigrams = [expected[utterance][t] for t in tokens if " " not in t]
        assert_allclose(rows[0, : len(unigrams)], unigrams, atol=2e-3)
