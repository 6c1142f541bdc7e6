"""The table reader, on tables as programs and people write them."""

import csv
import gzip
import unicodedata
from io import StringIO

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from praatio import textgrid

from sklearn_phonotactic.io import _files, read_labels, read_symbols, read_transcripts
from sklearn_phonotactic.io._formats import FileFormat, detect_format
from sklearn_phonotactic.io._labels import read_token_map

TOKENS = ["a", "SIL", "t͡ʃ", '"a', 'o"', "r\\", "#", ",", ";", "|", "AH0", "12", "@"]
LABELS = ["en", "no", "nan", "NA", "id", "español", "zh-CN", "a,b", "日本語", "1"]
NAMES = [
    {"id": "id", "tokens": "phones", "label": "language"},
    {"id": "Utt_ID", "tokens": "TEXT", "label": "Dialect "},
    {"id": "Aufnahme", "tokens": "Laute", "label": "Sprache"},
]
seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")

    def write_content(name, content):
        path = directory / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@st.composite
def draw_columns(draw):
    """Draw columns in any order, with or without ids. Each label occurs twice."""
    labels = draw(st.lists(st.sampled_from(LABELS), min_size=2, max_size=4)) * 2
    tokens = st.lists(st.sampled_from(TOKENS), min_size=2, max_size=9)
    pattern = draw(st.sampled_from(["u{}", "clip {}.wav", "é/{}", "spk-{}-a"]))
    columns = {
        "id": [pattern.format(i) for i in range(len(labels))],
        "tokens": [
            " ".join([*draw(tokens), "e", "e" * (i + 1)]) for i in range(len(labels))
        ],
        "label": labels,
    }
    roles = ["tokens", "label"] + ["id"] * draw(st.booleans())
    return {role: columns[role] for role in draw(st.permutations(roles))}


def assert_reads_back(path, columns, **options):
    ids = columns.get("id") or [f"t-{i}" for i in range(len(columns["label"]))]
    for read, role in (read_transcripts, "tokens"), (read_labels, "label"):
        expected = list(zip(ids, columns[role], strict=True))
        assert list(read(path, **options).items()) == expected


@seeded
@given(
    draw_columns(),
    st.sampled_from([None, *NAMES]),
    st.sampled_from([("t.csv", ","), ("t.csv", ";"), ("t.tsv", "\t"), ("t.txt", "\t")]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_readers_invert_csv_module(write_file, columns, names, file, quoting, newline):
    (name, delimiter), text = file, StringIO()
    writer = csv.writer(
        text, delimiter=delimiter, quoting=quoting, lineterminator=newline
    )
    writer.writerows([[names[role] for role in columns]] if names else [])
    writer.writerows(zip(*columns.values(), strict=True))
    assert_reads_back(write_file(name, text.getvalue()), columns)


@seeded
@given(draw_columns(), st.sampled_from(NAMES), st.sampled_from(",\t"), st.booleans())
def test_readers_invert_pandas(write_file, columns, names, delimiter, index):
    frame = pd.DataFrame(columns).rename(columns=names)
    path = write_file("t.csv", frame.to_csv(sep=delimiter, index=index))
    row_ids = {"id": list(map(str, frame.index))} if index else {}
    assert_reads_back(path, row_ids | columns)


@seeded
@given(
    draw_columns(),
    st.sampled_from(NAMES[:2]),
    st.sampled_from(",;\t"),
    st.sampled_from([[], [["My corpus, 2nd export"], []], [["By:", "Ana"], []]]),
    st.integers(0, 2),
    st.sampled_from(["utf-8-sig", "utf-16"]),
)
def test_readers_invert_spreadsheet_export(
    write_file, columns, names, delimiter, title, padding, encoding
):
    rows = [
        *title,
        [names[x] for x in columns],
        *zip(*columns.values(), strict=True),
        [],
    ]
    width, text = len(columns) + padding, StringIO()
    padded = ([*row, *[""] * width][:width] for row in rows)
    csv.writer(text, delimiter=delimiter).writerows(padded)
    path = write_file("t.csv", text.getvalue().encode(encoding))
    assert_reads_back(path, columns, encoding=encoding)


@seeded
@given(draw_columns(), st.sampled_from([None, *NAMES]))
def test_readers_keep_literal_quotes_in_tsv(write_file, columns, names):
    rows = [[names[x] for x in columns]] if names else []
    rows += zip(*columns.values(), strict=True)
    assert_reads_back(write_file("t.tsv", "\n".join(map("\t".join, rows))), columns)


@seeded
@given(
    st.lists(st.lists(st.sampled_from(TOKENS), max_size=6), min_size=1, max_size=6),
    st.sampled_from([" ", "\t", "  "]),
)
def test_read_transcripts_keeps_punctuation_in_kaldi_text(write_file, rows, separator):
    expected = {f"u{i}": " ".join(["a", "b", *x, "c", "d"]) for i, x in enumerate(rows)}
    text = "".join(f"{key}{separator}{value}\n" for key, value in expected.items())
    assert read_transcripts(write_file("text", text)) == expected


PAIR = {"u1": "a b", "u2": "c d e"}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.txt", "u1|a b\nu2|c d e\n", PAIR),
        ("t.txt", "u1, a b\nu2, c d e\n", PAIR),
        ("t.txt", "id lang phones\nu1 en a b\nu2 fr c d e\n", PAIR),
        ("t.txt", "u1\ten\ta b\nu2\tfr\tc d e\n", PAIR),
        ("t.txt", "en\tu1\ta b\nfr\tu2\tc d e\n", PAIR),
        ("t.txt", "u1\ta\tb\nu2\tc\td\te\n", PAIR),
        ("t.txt", "# by hand\nu1\ta b\nu2\tc d e\nu3\n", PAIR | {"u3": ""}),
        ("t.txt", "one\ta b\ntwo\tc d\n", {"one": "a b", "two": "c d"}),
        ("t.txt", "a b,en\na c,fr\n", {"t-0": "a b", "t-1": "a c"}),
        ("t.txt", "u1 12 5 ; 7 3\nu2 9 2\nu3\n", {"u1": "12 7", "u2": "9", "u3": ""}),
        ("t.tsv", "clip 1\ta b\nclip 2\tc d\n", {"clip 1": "a b", "clip 2": "c d"}),
        ("t.tsv", "u1\ta b c d\tSwiss German\n", {"u1": "a b c d"}),
        ("t.csv", "id,phones\nu1,a\nu2,\n", {"u1": "a", "u2": ""}),
        ("t.csv", "0,1\nu1,a b\nu2,c d e\n", PAIR),
        ("t.csv", "text\na b\nc\n", {"t-0": "a b", "t-1": "c"}),
        ("t.csv", "id,start,end,text\nu1,0,1.5,a b\nu2,2,3,c d e\n", PAIR),
        ("t.txt", '0.0\t0.1\t"a\n\\\t9\t99\n0.1\t0.2\t\n0.2\t0.3\tb\n', {"t": '"a b'}),
        ("t.txt", "0,5 0,7 b\n0 0,5 a\n", {"t": "a b"}),
        ("t.lab", "0 0.5 a\n0.5 0.6\n0.6 1 b\n", {"t": "a b"}),
        ("t.csv", "phone,start,end\na,0,1\nb,1,2\n", {"t": "a b"}),
        ("t.txt", "0 0.5 a ab\n0.5 1 b\n", {"t": "a b"}),
        ("t.txt", "u\nv\nw\nx\ten\ta b\n", dict.fromkeys("uvw", "") | {"x": "a b"}),
        ("t.tsv", "\tfr\na b\ten\nb a\ten\n", {"t-0": "", "t-1": "a b", "t-2": "b a"}),
        ("t.txt", "von bis Laut\n0 0.5 a\n0.5 1 b\n", {"t": "a b"}),
        ("t.txt", "u 0 0.5 a\nu 0.5 1 b\nv 0 1 c\n", {"u": "a b", "v": "c"}),
    ],
)
def test_read_transcripts_detects_layout(write_file, name, text, expected):
    assert read_transcripts(write_file(name, text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u1\ten\tabc\nu2\tfr\tdef\n", "Set tokens_column.*format='kaldi'"),
        ("u1,en\nu2,fr\nu3,en\n", "Set tokens_column"),
        ("u1\ta b\tc d\nu2\tb a\td c\n", "Set tokens_column"),
        ("u1 | a b | en\nu2 | b c | fr\n", "two ways. Set delimiter"),
        ("u1\ta b\nc d\nu3\te f\n", "line 2: this row has 1 column"),
        ('id\tphones\nu1\t"a\nb"\n', "line 3: this row has 1 column"),
        ("u1\ta b\nid\tphones\nu2\tb c\n", "line 2: this header has rows above"),
        ("My corpus\t\nu1\ta b\nu2\tb c\n", "line 1.*title or an utterance"),
        ("abc\tUS English\ndef\tUK English\nghi\tUS English\n", "Set tokens_column"),
        ("u1\ta b\nu1\tb c\nu2\tc d\n", "line 2.*also in"),
        ("u1 é\n".encode("cp1252"), "line 1: this is not UTF-8.*set encoding"),
        ("u1 a\n".encode("utf-16"), "set encoding"),
    ],
)
def test_read_transcripts_rejects_ambiguous_table(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_transcripts(write_file("t.txt", text))


def test_read_transcripts_accepts_long_cell(write_file):
    text = "a " * 200_000 + "b"
    assert read_transcripts(write_file("t.csv", f"id,text\nu,{text}\n")) == {"u": text}


def test_read_labels_accepts_common_voice(write_file):
    path = write_file(
        "validated.tsv",
        "client_id\tpath\tsentence_id\tsentence\taccents\tlocale\tsegment\n"
        's\ta.mp3\tq\t"Oui.\tParis,Lyon\tfr\t\n'
        's\tb.mp3\tr\tSi."\t\tit\tBenchmark\n'
        "s\tc.mp3\tr\tNo\tRoma\tit\t\n",
    )
    assert read_labels(path) == {"a.mp3": "fr", "b.mp3": "it", "c.mp3": "it"}
    with pytest.raises(ValueError, match=r"line 3.*1 of 3 rows.*missing='drop'"):
        read_labels(path, column="accents")
    accents = read_labels(path, column="Accents", missing="drop")
    assert accents == {"a.mp3": "Paris,Lyon", "c.mp3": "Roma"}


@pytest.mark.parametrize("name", [None, "language"])
def test_read_labels_inverts_pandas_series(write_file, name):
    labels = {"anna": "en", "jan": "cs"}
    assert (
        read_labels(write_file("l.csv", pd.Series(labels, name=name).to_csv()))
        == labels
    )


def test_read_labels_normalizes_ids_and_labels(write_file):
    text = unicodedata.normalize("NFD", "é1,español\n") + "é2\u200b,\u200eespañol\xa0\n"
    assert read_labels(write_file("l.csv", text)) == {"é1": "español", "é2": "español"}


@pytest.mark.parametrize(
    ("label", "message"),
    [("EN", "'EN' and 'en' differ"), ("en.", "'en' and 'en.'"), ("#N/A", "'#N/A', a")],
)
def test_read_labels_rejects_variant_or_missing_label(write_file, label, message):
    with pytest.raises(ValueError, match=f"line 2, utterance 'u2'.*{message}"):
        read_labels(write_file("utt2lang", f"u1 en\nu2 {label}\n"))


def test_read_labels_accepts_speakers_that_differ_in_case(write_file):
    assert read_labels(write_file("utt2spk", "u1 a\nu2 A\n")) == {"u1": "a", "u2": "A"}


@pytest.mark.parametrize(
    "text",
    [
        "AY, AA\nEY, EH\n",
        "from;to\nAY;AA\nEY;EH\n",
        "# vowels\nAY AA  # as in eye\n# others\n#note\nEY\tEH\n",
        '# Merge these, for now\n"AY","AA",\n"EY","EH",\n',
    ],
)
def test_read_token_map_accepts_comments_and_delimiters(write_file, text):
    assert read_token_map(write_file("map", text)) == {"AY": "AA", "EY": "EH"}


def test_read_token_map_keeps_punctuation_tokens(write_file):
    expected = {"#": "sil", ",": "sil", '"a': "a", "#1": ";"}
    text = "".join(f"{old} {new}\n" for old, new in expected.items())
    assert read_token_map(write_file("map", text)) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("layout", ["long_textgrid", "short_textgrid"])
def test_read_transcripts_selects_textgrid_tier(write_file, layout, encoding):
    grid, path = textgrid.Textgrid(), write_file("u.TextGrid", "")
    grid.addTier(textgrid.IntervalTier("words", [(0.5, 1, "chat")], 0, 1))
    grid.addTier(
        textgrid.IntervalTier("phones", [(0.5, 0.7, "ʃ"), (0.7, 1, '"a')], 0, 1)
    )
    grid.save(str(path), layout, includeBlankSpaces=True)
    text = path.read_text("utf-8")
    path.write_text(text, encoding)
    assert read_transcripts(path) == {"u": 'ʃ "a'}
    assert read_transcripts(path, tier="words") == {"u": "chat"}
    with pytest.raises(ValueError, match=r"set tier .*\['words', 'phones'\]"):
        read_transcripts(path, tier="other")
    path.write_text(text[: text.index("ʃ") + 3], encoding)
    with pytest.raises(ValueError, match="truncated"):
        read_transcripts(path)


def test_detect_format_distinguishes_numeric_labels_from_counts(write_file):
    assert detect_format(write_file("a.txt", "a\t3\na b\t2\n")) == FileFormat.COUNTS
    table = write_file("a.txt", "a b c d e f g h\t0\nb a\t1\n")
    assert detect_format(table) == FileFormat.TRANSCRIPTS


@pytest.mark.parametrize("read", [read_transcripts, read_labels, read_symbols])
def test_reader_applies_limits_while_reading(write_file, monkeypatch, read):
    monkeypatch.setattr(_files, "MAX_LINE_LENGTH", 100_000)
    monkeypatch.setattr(_files, "MIN_LENGTH_FOR_EXPANSION_LIMIT", 100_000)
    with pytest.raises(ValueError, match="line 2: the line is longer than 100,000"):
        read(write_file("long", "a 1\n" + "a" * 100_001))
    with pytest.raises(ValueError, match="expands to over"):
        read(write_file("repeated.gz", gzip.compress(b"a 1\n" * 99_000)))
    assert read(
        write_file(
            "blank.gz", gzip.compress(b"\n" * (_files.BLOCK_LENGTH + 1) * 64 + b"a 1\n")
        )
    )
