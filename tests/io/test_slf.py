import gzip
import re
import tracemalloc
from collections import Counter
from math import exp, log
from pathlib import Path

import numpy as np
import pytest

from sklearn_phonotactic import NgramCountVectorizer
from sklearn_phonotactic._utils.errors import FileError, Parameter, render_message
from sklearn_phonotactic.io import _lattices, read_lattices

FORMATS = Path(__file__).parents[3] / "shared/data/formats"
requires_samples = pytest.mark.skipif(not FORMATS.exists(), reason="no sample files")

ON_LINKS = """VERSION=1.0
UTTERANCE=one
N=3 L=3
I=0 t=0.00
I=1 t=0.10
I=2 t=0.20
J=0 S=0 E=1 W=p a=-1.5 l=-1
J=1 S=0 E=1 W=b a=-1 l=-0.5
J=2 S=1 E=2 W=a a=-3 l=0.25
"""
ON_NODES = """VERSION=1.0
UTTERANCE=one
N=4 L=4
I=0 W=!NULL
I=1 W=p
I=2 W=b
I=3 W=a
J=0 S=0 E=1 a=-1.5 l=-1
J=1 S=0 E=2 a=-1 l=-0.5
J=2 S=1 E=3 a=-3 l=0.25
J=3 S=2 E=3 a=-3 l=0.25
"""
PATHS = {"p a": -5.25, "b a": -4.25}
POSTERIORS = """# Nodes are numbered backwards.
VERSION=1.0
start=3
end=0
lmscale=9 wdpenalty=-4
N=4\tL=5
I=0 W=c
I=1 W=b
I=2 W=a
I=3 W=!SENT_START
J=0 S=1 E=0 a=-19 p=0.9
J=1 S=2 E=1 a=-17 p=0.2
J=2 S=2 E=0 a=-16 p=1e-01
J=3 S=3 E=2 a=-18 p=0.3
J=4 S=3 E=1 a=-90 p=0.7
"""


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, name="file.slf", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return dict(read_lattices(tmp_path / name, **options))

    return write_and_read


def score_paths(lattices):
    """Return the score of each path of the only lattice, by enumeration."""
    (lattice,) = lattices.values()
    prefixes = {0: [((), 0.0)]}
    for source, target, label, score in zip(
        lattice.sources, lattice.targets, lattice.labels, lattice.scores(), strict=True
    ):
        token = (lattice.tokens[label],) if label >= 0 else ()
        extended = [(path + token, total + score) for path, total in prefixes[source]]
        prefixes.setdefault(target, []).extend(extended)
    return pytest.approx({" ".join(p): s for p, s in prefixes[lattice.targets[-1]]})


def count_ngrams(lattice, order=1):
    vectorizer = NgramCountVectorizer((1, order), lattice_scale=1, dtype=np.float64)
    row = vectorizer.fit_transform([lattice]).toarray()[0]
    return dict(zip(vectorizer.get_feature_names_out(), row, strict=True))


def add_header(fields, text=ON_LINKS):
    return text.replace("\nN=", f"\n{fields}\nN=")


def expand_names(text):
    names = {"N": "NODES", "L": "LINKS", "S": "START", "E": "END", "W": "WORD"}
    names |= {"t": "time", "a": "acoustic", "l": "language"}
    return re.sub(r"\b(\w)=", lambda m: names.get(m[1], m[1]) + "=", text)


def reorder_body(text):
    lines = text.splitlines(keepends=True)
    return "".join(lines[:3] + lines[:2:-1])


VARIANTS = {
    "plain": str,
    "long names": expand_names,
    "short header": lambda t: t.replace("VERSION", "V").replace("UTTERANCE", "U"),
    "one header line": lambda t: t.replace("\n", " ", 2),
    "fields reversed": lambda t: "".join(
        " ".join(line.split()[::-1]) + "\n" for line in t.splitlines()
    ),
    "links first": reorder_body,
    "windows": lambda t: "\ufeff" + t.replace("\n", " \r\n").replace(" ", "\t "),
    "no last newline": str.rstrip,
    "comments": lambda t: "# it's N=9\n\n" + t.replace("\n", ' # a=9\n\n#J=7 "\n'),
    "other fields": lambda t: (
        add_header('lmname="my lm # N=2" vocab=my\\ words tscale=0.01 dir=f', t)
        .replace(" a=", " v=1 d=:p,0.1,-3: alpha=7 p=0.5 x1=-9 a=")
        .replace("J=1", "note=x\nJ=1")
    ),
    "n for l": lambda t: t.replace(" l=", " n="),
    "terminator": lambda t: t + ".\n",
    "gaps": lambda t: re.sub(r"\b([ISE])=(\d)", r"\1=\g<2>00000001", t),
    "exponents": lambda t: t.replace("a=-1.5", "a=-15E-01").replace("=0.25", "=+.25"),
    "gzip": lambda t: gzip.compress(t.encode()),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("text", [ON_LINKS, ON_NODES], ids=["links", "nodes"])
def test_read_slf_syntax_variants_give_same_paths(read_text, text, variant):
    lattices = read_text(VARIANTS[variant](text))
    assert list(lattices) == ["one"]
    assert score_paths(lattices) == PATHS


def test_read_slf_accepts_missing_node_lines(read_text):
    assert score_paths(read_text(re.sub("I=.*\n", "", ON_LINKS))) == PATHS


def test_read_slf_counts_word_on_link_and_node_once(read_text):
    assert score_paths(read_text(ON_LINKS.replace("I=2", "I=2 W=a"))) == PATHS


def test_read_slf_keeps_start_word_and_node_scores(read_text):
    text = ON_NODES.replace("W=!NULL", "W=s a=-10").replace("W=p", "W=p a=-9 r=-1")
    assert score_paths(read_text(text)) == {"s p a": -16.25, "s b a": -14.25}
    assert score_paths(read_text("N=1 L=0\nI=0 W=s\n")) == {"s": 0}
    assert score_paths(read_text("N=1 L=0\n")) == {"": 0}


def test_read_slf_drops_nodes_outside_start_and_end(read_text):
    assert score_paths(read_text(add_header("start=1", ON_NODES))) == {"p a": -2.75}
    assert score_paths(read_text(add_header("end=2", ON_NODES))) == {"b": -1.5}
    assert (
        score_paths(read_text(ON_LINKS.replace("N=3 L=3", "N=4 L=3\nI=3 W=x"))) == PATHS
    )


def test_read_slf_divides_weights_by_lmscale(read_text):
    text = add_header("lmscale=10 acscale=2\nwdpenalty=-5 prscale=20")
    lattices = read_text(text.replace("W=b", "W=!NULL").replace("W=p", "W=p r=-0.5"))
    assert score_paths(lattices) == {
        "p a": (2 * -4.5 + 10 * -0.75 + 20 * -0.5 - 10) / 10,
        "a": (2 * -4 + 10 * -0.25 - 5) / 10,
    }
    lattice = lattices["one"]
    assert (lattice.acoustic_scale, lattice.lm_scale) == (0.2, 1)
    assert lattice.insertion_penalty == -0.5
    assert set(lattice.acoustic) == {0, -1.5, -1, -3}
    weights = {"acoustic_scale": 1, "insertion_penalty": 0}
    assert score_paths(read_text(text, **weights)) == PATHS


def test_read_slf_zero_lmscale_disables_only_language_scores(read_text):
    text = add_header("lmscale=0 acscale=2 wdpenalty=-1").replace("W=p", "W=p r=-7")
    assert score_paths(read_text(text)) == {"p a": -18, "b a": -10}


def test_read_slf_converts_scores_to_natural_log(read_text):
    assert score_paths(read_text(add_header("base=10"))) == {
        path: score * log(10) for path, score in PATHS.items()
    }
    linear = re.sub(r"( [al]=)(\S+)", lambda m: f"{m[1]}{exp(float(m[2]))}", ON_LINKS)
    assert score_paths(read_text(add_header("base=0", linear))) == PATHS
    text = "base=0 N=2 L=2\nJ=0 S=0 E=1 W=a a=0.5\nJ=1 S=0 E=1 W=b a=0\n"
    assert score_paths(read_text(text)) == {"a": log(0.5)}


def test_read_slf_uses_p_as_posteriors(read_text):
    (lattice,) = read_text(POSTERIORS).values()
    expected = {"!SENT_START": 1, "a": 0.3, "b": 0.9, "c": 1}
    assert count_ngrams(lattice) == pytest.approx(expected)
    assert (lattice.acoustic_scale, lattice.acoustic.min()) == (0, -90)
    impossible = re.sub(r"p=(0.2|1e-01|0.3)", "p=0", POSTERIORS)
    assert score_paths(read_text(impossible)) == {"!SENT_START b c": 0}


@pytest.mark.parametrize(
    ("value", "word"),
    [
        ('"a"', "a"),
        ("'a\"'", 'a"'),
        (r'"a\"b"', 'a"b'),
        (r"\'EM", "'EM"),
        ("'em", "'em"),
        ('"a', '"a'),
        ("I'M", "I'M"),
        (r"\303\251", "é"),
        ("t͡ʃ", "t͡ʃ"),
        ("r\\\\", "r\\"),
        ("r\\", "r\\"),
        ("#1", "#1"),
        ("n=", "n="),
        ("<s>", "<s>"),
        ("007", "007"),
        ("a-long-word-indeed", "a-long-word-indeed"),
    ],
)
def test_read_slf_decodes_quoted_and_escaped_words(read_text, value, word):
    lattices = read_text(ON_LINKS.replace("W=b", f"W={value}"))
    assert lattices["one"].best_path() == [word, "a"]


def test_read_slf_maps_integer_words_with_symbols(read_text):
    text = ON_LINKS.replace("W=p", "W=0").replace("W=b", "W=7").replace("W=a", "W=</s>")
    assert score_paths(read_text(text, symbols={7: "b"})) == {
        "</s>": -5.25,
        "b </s>": -4.25,
    }
    with pytest.raises(ValueError, match=r"line 8.*'7' is not in the symbol table"):
        read_text(text, symbols={0: "<eps>"})
    with pytest.raises(FileError, match="not integers") as error:
        read_text(ON_LINKS, symbols={7: "b"})
    fields = []
    render_message(error.value.message, fields.append)
    assert Parameter("symbols") in fields


@pytest.mark.parametrize(
    ("value", "file", "utterance"),
    [
        ("", "a.1.lat.gz", "a.1"),
        ("x.plp", "a.lat", "x"),
        ("x.WAV", "a.lat", "x"),
        ("x.own", "x.lat", "x"),
        ("/data/x.1.own", "a.lat", "x.1"),
        (r"C:\data\x.mfc", "a.lat", "x"),
        (r"C:\\data\\x.mfc", "a.lat", "x"),
        ('"my data/x y.mfc"', "a.lat", "x y"),
        (r"\303\251.mfc", "a.lat", "é"),
        ("call.left", "a.lat", "call.left"),
        ("data/x_1.50", "a.lat", "x_1.50"),
        ("x.wav", "x.wav.lat", "x.wav"),
    ],
)
def test_read_slf_derives_id_from_utterance_or_file(read_text, value, file, utterance):
    assert list(read_text(ON_LINKS.replace("=one", f"={value}"), file)) == [utterance]


@pytest.mark.parametrize("block_bytes", [40, 97, 500, 1 << 20])
def test_read_slf_concatenation_equals_separate_reads(
    read_text, monkeypatch, block_bytes
):
    texts = [
        ON_LINKS,
        add_header("base=10 lmscale=3", ON_NODES).replace("one", "two") + ".\n",
        POSTERIORS,
        "UTTERANCE=three\nVERSION=1.0\nN=1 L=0\nI=0 W=x\n",
        "\ufeff" + expand_names(ON_LINKS).replace("one", "four"),
    ]
    separate = [read_text(text) for text in texts]
    monkeypatch.setattr(_lattices, "BLOCK_BYTES", block_bytes)
    combined = read_text("".join(texts))
    assert list(combined) == ["one", "two", "file", "three", "four"]
    for lattices, item in zip(separate, combined.items(), strict=True):
        assert score_paths(lattices) == score_paths(dict([item])).expected
    with pytest.raises(ValueError, match="line 50, utterance 'four': node '5'"):
        read_text("".join(texts).replace("END=2", "END=5"))


@pytest.mark.parametrize(
    "invalid_text",
    ["VERSION=1.0\n", "x=1\n", ON_LINKS[:-8], ON_LINKS[: ON_LINKS.index("J=2")]],
)
def test_read_slf_directory_equals_separate_reads(read_text, tmp_path, invalid_text):
    texts = {"a": POSTERIORS + ON_NODES, "c": "N=1 L=0\nI=0 W=x\n", "d": POSTERIORS}
    separate = {}
    for name, text in texts.items():
        separate |= read_text(text, f"{name}.slf")
    combined = dict(read_lattices(tmp_path))
    assert list(combined) == list(separate) == ["a", "one", "c", "d"]
    for name, lattice in combined.items():
        assert (
            score_paths({name: lattice}) == score_paths({name: separate[name]}).expected
        )
    (tmp_path / "e.slf").write_text("#\n" + ON_LINKS)
    with pytest.raises(ValueError, match=r"e\.slf, line 2, .*also in .*a\.slf"):
        dict(read_lattices(tmp_path))
    (tmp_path / "b.slf").write_text(invalid_text)
    with pytest.raises(ValueError, match=r"b\.slf, line \d,"):
        dict(read_lattices(tmp_path))


@pytest.mark.parametrize(
    ("old", "new", "line", "problem"),
    [
        ("S=0 E=1 W=b", "S=1 E=0 W=b", 7, "cycle"),
        ("S=0 E=1 W=b", "S=1 E=1 W=b", 8, "cycle"),
        ("N=3", "start=2 end=0 N=3", 1, "no path"),
        ("a=-3", "a=-inf", 1, "no path"),
        ("S=0 E=1 W=b", "S=0 E=3 W=b", 8, "node '3' is not defined"),
        ("N=3", "start=7 N=3", 3, "node '7' is not defined"),
        ("I=2", "I=1", 5, "defined twice"),
        ("S=1 E=2", "S=0 E=2", 1, "could be the end"),
        ("S=1 E=2", "S=2 E=1", 1, "could be the start"),
        ("S=1", "S=-1", 9, "not an integer"),
        ("S=1 ", "", 9, "no S="),
        ("J=2 ", "", 9, "one link with J="),
        ("\nJ=2", " J=2", 8, "its own line"),
        ("N=3 L=3", "", 1, "no N= and L="),
        ("N=3 L=3", "N=3 L=3\nN=3 L=3", 4, "twice"),
        ("L=3", "L=2", 1, "2 links, but 3 and 3 follow"),
        ("N=3", "N=4", 1, "declares 4 nodes"),
        ("L=3", "L=1000000000", 3, "over 10,000,000 arcs"),
        ("a=-3", "a=-3,5", 9, "not a number"),
        ("a=-3", "a=nan", 9, "NaN"),
        ("a=-3", "a=-3 a=-4", 9, "repeats"),
        ("a=-3", "a~1234", 9, "not a field"),
        ("W=a", 'W="a b"', 9, "not one token"),
        ("W=a", "W=", 9, "not one token"),
        ("W=a", r"W=\351", 9, "UTF-8"),
        ("I=2", "I=2 W=e", 9, "different words"),
        ("N=3", "SUBLAT=digits\nN=3", 3, "sub-lattices"),
        ("I=2", "I=2 L=digits", 6, "sub-lattices"),
        ("N=3", "dir=b N=3", 3, "forward"),
        ("N=3", "base=1 N=3", 1, "base="),
        ("N=3", "base=0 N=3", 7, "negative"),
        ("N=3", "lmscale=-1 N=3", 1, "not negative"),
        ("N=3", "lmscale=1e-300 N=3", 1, "finite"),
        (" l=", " p=", 7, "not a posterior"),
        (" l=", " p=1 x=", 7, "not posteriors"),
        (" l=0.25\n", "", 9, "truncated"),
    ],
)
def test_read_slf_error_reports_line_number(read_text, old, new, line, problem):
    pattern = rf"file\.slf, line {line}, utterance 'one': .*{problem}"
    with pytest.raises(ValueError, match=pattern):
        read_text(ON_LINKS.replace(old, new))


def test_read_slf_rejects_empty_lattice(read_text):
    with pytest.raises(ValueError, match="no path"):
        read_text("N=0 L=0\n")


def test_read_slf_rejects_truncation_before_last_value(read_text):
    for size in range(ON_NODES.rindex("=") + 2):
        with pytest.raises(ValueError, match=r"file\.slf"):
            read_text(ON_NODES[:size])


def test_read_slf_large_node_ids_use_little_memory(read_text):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="declares 1,000,000,000 nodes"):
            read_text(ON_LINKS.replace("N=3", "N=1000000000"))
        assert score_paths(
            read_text("N=1000000000 L=1\nJ=0 S=999999999 E=0 W=a\n")
        ) == {"a": 0}
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@requires_samples
@pytest.mark.parametrize("words", ["links", "nodes"])
def test_read_slf_matches_kaldi_archive_and_posteriors(words):
    directory = FORMATS / "kaldi-phone-lattices"
    archive = dict(
        read_lattices(directory / "compact.txt", symbols=directory / "phones.txt")
    )
    table = (directory / "phones.txt").read_text().split()
    names = dict(zip(table[1::2], table[::2], strict=True))
    expected = {utterance: Counter() for utterance in archive}
    for row in map(str.split, (directory / "arc-post.txt").read_text().splitlines()):
        if row[4] != "0":
            expected[row[0]][names[row[4]]] += float(row[3])
    lattices = dict(read_lattices(directory / f"slf-words-on-{words}"))
    assert lattices.keys() == archive.keys()
    for utterance, lattice in lattices.items():
        archive_counts = count_ngrams(archive[utterance], 3)
        assert count_ngrams(lattice, 3) == pytest.approx(archive_counts, abs=1e-3)
        differences = Counter(count_ngrams(lattice))
        differences.subtract(expected[utterance])
        assert max(map(abs, differences.values())) < 1e-3


@requires_samples
def test_read_slf_counts_match_pocketsphinx_posteriors():
    files = list((FORMATS / "pocketsphinx").glob("*.slf"))
    for file, (utterance, lattice) in zip(files, read_lattices(files), strict=True):
        text = file.read_text()
        words = dict(re.findall(r"I=(\d+).*W=(\S+)", text))
        expected = Counter({"!SENT_START": 1})
        for node, posterior in re.findall(r"E=(\d+).*p=(\S+)", text):
            expected[words[node]] += float(posterior)
        del expected["!NULL"]
        expected.subtract(count_ngrams(lattice))
        assert utterance == file.stem
        assert max(map(abs, expected.values())) < 5e-3


@requires_samples
def test_read_slf_keeps_links_and_scale_of_htk_samples():
    files = list((FORMATS / "slf-htk-ami").glob("*.gz"))
    for file, (utterance, lattice) in zip(files, read_lattices(files), strict=True):
        n_links = gzip.decompress(file.read_bytes()).count(b"\nJ=")
        assert file.name == f"{utterance}.lat.gz"
        assert (len(lattice.labels), lattice.acoustic_scale) == (n_links + 2, 1 / 14)
        assert count_ngrams(lattice)["</s>"] == pytest.approx(1)
        assert not any("\\" in token for token in lattice.tokens)
