"""Files whose format or columns resemble those of another kind of file."""

from itertools import product

import pytest
from praatio import textgrid

from sklearn_phonotactic.io import read_labels, read_ngram_counts, read_transcripts
from sklearn_phonotactic.io._labels import read_token_map

ACCENTS = ["United States English", "India and South Asia (India, Pakistan)"]


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write_text


@pytest.mark.parametrize(
    "text",
    [
        "u1 a b\t\nu2 c d\t\n",
        "\tu1 a b\n\tu2 c d\n",
        "u1\t\nu2\t\n",
        "u1\ta b\nu2 c d\nu3\te f\n",
        "u1\tyes\nu2\tno\nu3\tyes\nu4\tyes\n",
        "1.1 world\n1.2 land\n1.10 mountain\n",
        "".join(
            f"u{i} {a.title()} {b} {c}.\n"
            for i, (a, b, c) in enumerate(product(["one", "two", "six"], repeat=3))
        ),
    ],
)
def test_read_transcripts_splits_kaldi_text_at_white_space(write_file, text):
    rows = map(str.split, text.splitlines())
    expected = {key: " ".join(tokens) for key, *tokens in rows}
    assert read_transcripts(write_file("text", text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "1\t2.5\ta b\n2\t3.25\tc d\n",  # Not a start and an end.
        "1\t100\ta b\n2\t100\tc d\n",  # Not HTK.
        "1\tAna\t0.0\t1.5\ta b\n2\tAna\t1.5\t2.5\tc d\n",  # Not CTM.
        "recording_id,utt_id,start,end,text\nr,1,0.0,1.5,a b\nr,2,1.5,2.5,c d\n",
        "id,notes,said\n1,the tape is very noisy,a b\n2,,c d\n",
        "| id | text |\n|---|:---:|\n| 1 | a b |\n| 2 | c d |\n",
    ],
)
def test_read_transcripts_ignores_other_columns(write_file, text):
    assert read_transcripts(write_file("t.txt", text)) == {"1": "a b", "2": "c d"}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.tsv", "a b\t1\nc d\t0\ne f\t1\n", {"t-0": "1", "t-1": "0", "t-2": "1"}),
        ("t.csv", "name,lang\nmy clip,de\nhis,en\n", {"my clip": "de", "his": "en"}),
        ("t.csv", "a.wav,en\nb.wav,fr\n", {"a.wav": "en", "b.wav": "fr"}),
        ("t.txt", "item\tarea\na.wav\tx\nb.wav\tx\n", {"a.wav": "x", "b.wav": "x"}),
        (
            "t.tsv",
            "en\tu1\nen\tu2\nfr\tu3\nfr\tu4\n",
            {"u1": "en", "u2": "en", "u3": "fr", "u4": "fr"},
        ),
        (
            "t.tsv",
            "path\tlocale\tsegment\na.mp3\ten\tBenchmark\nb.mp3\ten\t\n",
            {"a.mp3": "en", "b.mp3": "en"},
        ),
    ],
)
def test_read_labels_finds_ids(write_file, name, text, expected):
    assert read_labels(write_file(name, text)) == expected


@pytest.mark.parametrize("row", ["w{0} a\t{1}\n", "{0}\tw{0}\t{1}\n"])
def test_read_transcripts_does_not_take_long_labels_for_tokens(write_file, row):
    path = write_file(
        "t.tsv", "".join(row.format(i, ACCENTS[i % 2]) for i in range(12))
    )
    with pytest.raises(ValueError, match="Set tokens_column"):
        read_transcripts(path)


def test_read_transcripts_numbers_lines_without_ids(write_file):
    lines = ["a b c", "a c", "a a b", "b c a", "a b b"]
    path = write_file("t.txt", "\n".join(lines))
    with pytest.raises(ValueError, match=r"start with tokens.*format='table'"):
        read_transcripts(path)
    for options in {"format": "table"}, {"tokens_column": 0}:
        assert list(read_transcripts(path, **options).values()) == lines


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# vowels\nAY AA\n", {"AY": "AA"}),
        ("# ----\nAY AA\n", {"AY": "AA"}),
        ('"AY"\t"AA"\n"EY"\t"EH"\n', {"AY": "AA", "EY": "EH"}),
        ("# pause\nsp pause\n", {"#": "pause", "sp": "pause"}),
        ("#\tpause\nAY AA\n", {"#": "pause", "AY": "AA"}),
    ],
)
def test_read_token_map_distinguishes_comments_and_quotes(write_file, text, expected):
    assert read_token_map(write_file("map", text)) == expected


@pytest.mark.parametrize("header", ["tmin,tmax,text,tier", "Begin,End,Label,Type"])
def test_read_transcripts_selects_tier_of_timed_table(write_file, header):
    rows = "0.0,0.5,hi,words\n0.0,0.2,h,phones\n0.2,0.5,ay,phones\n"
    path = write_file("u.csv", f"{header}\n{rows}")
    assert read_transcripts(path) == {"u": "h ay"}
    assert read_transcripts(path, tier="words") == {"u": "hi"}


def test_read_transcripts_accepts_textgrid_time_with_exponent(tmp_path):
    grid, path = textgrid.Textgrid(), tmp_path / "u.TextGrid"
    grid.addTier(textgrid.IntervalTier("phones", [(0, 1e-5, "b"), (1e-5, 1, "a")]))
    grid.save(str(path), "long_textgrid", True)
    assert "1e-05" in path.read_text()
    assert read_transcripts(path) == {"u": "b a"}


def test_read_token_map_rejects_file_without_entries(write_file):
    with pytest.raises(ValueError, match="lists no token"):
        read_token_map(write_file("map", "# vowels\n"))


def test_read_ngram_counts_rejects_unmatched_token_map(write_file):
    path = write_file("u.counts", "ay\t2\naa\t1\n")
    with pytest.raises(ValueError, match=r"token_map matches no token.*'ay' for 'AY'"):
        read_ngram_counts(path, token_map={"AY": "aa"})
    _, counts = read_ngram_counts(path, token_map={"AY": "aa"}, min_known=0)
    read_ngram_counts(path, token_map={"AY": "aa"}, layout=counts.layout)


def test_read_transcripts_never_takes_long_labels_for_single_word_tokens(write_file):
    words = ["uno", "dos", "tres", "cuatro", "cinco", "seis"]
    rows = [f"{word}\t{ACCENTS[index % 2]}\n" for index, word in enumerate(words)]
    with pytest.raises(ValueError, match="tokens_column"):
        read_transcripts(write_file("words.tsv", "".join(rows)))
