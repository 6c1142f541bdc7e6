"""Transcripts, labels and audio lists: valid, malformed and corrupt files."""

import gzip
import random
from pathlib import Path

import pytest

from sklearn_phonotactic.io import (
    AudioSegment,
    align,
    read_audio_list,
    read_labels,
    read_transcripts,
)

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="The corpora are absent.")

MLF = r"""#!MLF!#
"*/one.rec"
0 100000 ay -1.5 ice
100000 200000 "'s" -2
200000 300000 \303\251
300000 400000 35 -0.5
///
0 400000 other
.
"/data/two.1.lab"
.
"C:\data\three.lab"
'em
r\
"a
nan
.
"""
CTM = r""";; a comment
call A 0.50 0.1 c;tag 0.9
call B 0.00 0.1 @
call A 0.00 0.1 a\;b;;tag NA lex speaker
call A * * <ALT_BEGIN>
call A 0.20 0.1 um
call A * * <ALT>
call A * * <ALT_BEGIN>
call A 0.20 0.1 uh
call A * * <ALT_END>
call A 0.25 0.1 er
call A * * <ALT_END>
call A * * <ALT_BEGIN>
call A * * @
call A * * <ALT_END>
solo A 10 1 ;
"""
EXPECTED_MLF = {"one": "ay 's é 35", "two.1": "", "three": "'em r\\ \"a nan"}
EXPECTED_CTM = {"call-A": "a;b um c", "call-B": "@", "solo-A": ";"}
LABELS = {"u1": "en", "u2": "id"}


def read_segments(path):
    scp = path.with_name("wav.scp")
    scp.write_text("r /a.wav\n")
    return read_audio_list(scp, segments=path)


WAV = Path("/a.wav").absolute()
VALID_FILES = [
    (read_transcripts, "text", "u1 a  t͡ʃ\nu2\n", {"u1": "a t͡ʃ", "u2": ""}),
    (read_transcripts, "text", "1 35 51 16 58 8\n", {"1": "35 51 16 58 8"}),
    (read_transcripts, "text", "u1 the file text |\n", {"u1": "the file text |"}),
    (read_transcripts, "all.mlf", MLF, EXPECTED_MLF),
    (read_transcripts, "all", MLF, EXPECTED_MLF),
    (read_transcripts, "all.ctm", CTM, EXPECTED_CTM),
    (read_transcripts, "all", CTM, EXPECTED_CTM),
    (read_transcripts, "ctm", "u 1 10.0 1 b\nu 1 9.0 1 a\n", {"u": "a b"}),
    (read_transcripts, "u.rec", "000 100 a -1.5\n100 200 b -2\n", {"u": "a b"}),
    (read_transcripts, "u.PHN", "0 3050 h#\n3050 4559 sh\n", {"u": "h# sh"}),
    (read_transcripts, "u.lab", "0 a\n100 b -2\n", {"u": "a b"}),
    (read_transcripts, "u.lab", "a -1\n7\n", {"u": "a 7"}),
    (read_transcripts, "u.lab", "", {"u": ""}),
    (read_labels, "utt2lang", "u1 en\nu2 id\n", LABELS),
    (read_labels, "utt2lang", "# a note\nutt lang\nu1 en\nu2 id\n", LABELS),
    (read_labels, "utt2lang", "a id\nb en\n", {"a": "id", "b": "en"}),
    (read_labels, "utt2dur", "a 1.50\nb 2\n", {"a": "1.50", "b": "2"}),
    (read_labels, "l.csv", "u1,en\nu2,id\n", LABELS),
    (read_labels, "l.csv", "Language,Utt_ID,\nen,u1,\n,,\nid,u2,\n", LABELS),
    (read_labels, "l.csv", ",id,lang\n0,u1,en\n1,u2,id\n", LABELS),
    (read_labels, "l.csv", "id,Sprache\nu1,en\nid,Sprache\nu2,id\n", LABELS),
    (read_labels, "l.txt", "file;dur;label\nu1;1,5;en\nu2;2;id\n", LABELS),
    (read_labels, "l.csv", 'sep=;\n"u1";"en"\n"u2";"id"\n', LABELS),
    (read_labels, "l.csv", 'id,note,label\nu1,"a,\nb",en\nu2,,id\n', LABELS),
    (read_labels, "l.tsv", "id\tnote\tlabel\nu1\t\ten\nu2\tx\tid\n", LABELS),
    (read_labels, "l.csv", "u1,speaker\nu2,music\n", {"u1": "speaker", "u2": "music"}),
    (read_audio_list, "wav.scp", "r /a.wav\n", {"r": WAV}),
    (
        read_segments,
        "segments",
        "a r 0 1.5\nb r 1.5 -1 1\n",
        {"a": AudioSegment(WAV, 0, 1.5), "b": AudioSegment(WAV, 1.5, None, 1)},
    ),
]
ENCODERS = {
    "clean": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": lambda text: text.replace(" ", "\t").replace("#\ta\t", "# a ").encode(),
    "blanks": lambda text: f"\n{text}".replace("\n", " \n\n").encode(),
    "no_final_newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize(("read", "name", "text", "expected"), VALID_FILES)
def test_reader_result_is_independent_of_encoding(
    write_file, read, name, text, expected, encoding
):
    path = write_file(name + ".gz" * (encoding == "gzip"), ENCODERS[encoding](text))
    # A few rows with a tab between all tokens could as well be a table.
    is_ambiguous = (name, encoding) == ("text", "tabs")
    actual = read(path, format="kaldi") if is_ambiguous else read(path)
    assert list(actual.items()) == list(expected.items())


BAD_TRANSCRIPTS = [
    ("text", "", "no utterances"),
    ("text", "u a\n\nu b\n", r"line 3, utterance 'u'.*also in .*text, line 1"),
    ("text", b"u a\nv \xe9\n", "line 2: this is not UTF-8"),
    ("u.wav", b"RIFF\x24\0\0\0WAVE", "not UTF-8"),
    ("u.lat", "# x\nVERSION=1.0\nN=2 L=1\n", "line 2: .* HTK lattice"),
    ("u.rec", "base=10\nN=2 L=1\n", "HTK lattice"),
    ("text", "u\n0 1 a 1.5,2,3_4\n1\n", "line 2: .* Kaldi lattice"),
    ("text", "u\n0 1 a\n1\n", "Kaldi lattice"),
    ("text", "u  [ 1.5 2 ]\n", "vector archive"),
    ("text", '{"id": "u", "text": "a"}\n', "JSON"),
    ("utt2lang", "u en\n", "another kind of table"),
    ("wav.scp", "u a.wav\n", "another kind of table"),
    ("a.mlf", "", "starts with #!MLF!#"),
    ("a.mlf", '#!MLF!#\n"u.lab"\na\n', "line 2, utterance 'u': no line with '.'"),
    ("a.mlf", '#!MLF!#\n"u.lab"\na\n"v.lab"\nb\n.\n', "line 4.*starts inside"),
    ("a.mlf", '#!MLF!#\n"*" -> "directory"\n', "pointers"),
    ("a.mlf", '#!MLF!#\n"*/u?.lab"\n.\n', "many utterances"),
    ("a.mlf", '#!MLF!#\n"*.lab"\n.\n', "many utterances"),
    ("a.mlf", "#!MLF!#\n0 1 a\n.\n", "expected a name"),
    ("a.mlf", '#!MLF!#\n"x/u.lab"\n.\n"y/u.lab"\n.\n', "line 4.*also in.*line 2"),
    ("u.rec", "0 100 a\n100 200\n", "line 2.*same times"),
    ("u.lab", "#\n0.1 121 a\n", "header"),
    ("u.lab", '0 100 "a b"\n', "has a space"),
    ("u.lab", "\\351\n", "octal"),
    ("u.lab", "a b c\n", "format='plain'"),
    ("a.ctm", "u A 0.0 0.1\n", "line 1: a CTM line"),
    ("a.ctm", "u A 0.0 0.1 new york\n", "a CTM line"),
    ("a.ctm", "u A 0,5 0,1 a\n", "like 1.25"),
    ("a.ctm", "u A nan 1 a\n", "like 1.25"),
    ("a.ctm", "u A * * <ALT_BEGIN>\n", "no <ALT_END>"),
    ("a.ctm", "u A * * <ALT>\n", "no <ALT_BEGIN>"),
    ("a.ctm", "u A 0 1 a\nu A-A 0 1 a\nu-A A 0 1 a\n", "also in"),
]
BAD_LABELS = [
    ("l.csv", "Aufnahme,Sprache\nu1,en\nu2,fr\n", "line 1.*header=True"),
    ("l.txt", "Aufnahme\tSprache\nu1\ten\nu2\tfr\n", "header=True"),
    ("l.csv", "id,language,dialect\nu1,ar,EGY\n", "Set column"),
    ("l.csv", "a,b,label\nx,u,EGY\nx,v,GLF\n", "Set id_column"),
    ("l.csv", "u1,x,en\nu2,x,fr\n", "Set column"),
    ("l.csv", "id,label\nu1,\n", "line 2, utterance 'u1': the label is empty"),
    ("l.csv", "id,label\n,en\n", "the id is empty"),
    ("l.csv", "id,label\nu1,en,us\n", "3 columns"),
    ("l.csv", "My labels\nu1,en\nu2,fr\n", "title"),
    ("l.csv", 'id,label\nu1,"en\nu2,fr\n', "line 2.*quotes"),
    ("l.csv", "u1,a;en\nu2,b;fr\n", "Set delimiter"),
    ("l.csv", "id,label\n", "no utterances"),
    ("utt2lang", "a,1 en\nb,2 fr\n", "two ways"),
    ("utt2lang", "u1 en\nu2\n", "the label is empty"),
    ("utt2lang", "u1 en\nu1 en\n", "line 2.*also in.*line 1"),
    ("text", "u1 a b c\nu2 a b\n", "columns"),
]
BAD_AUDIO_LISTS = [
    ("wav.scp", "r\n", "then an audio file"),
    ("wav.scp", "r -\n", "then an audio file"),
    ("wav.scp", "r wav.ark:17\n", "wav-copy"),
    ("wav.scp", "r a.wav\nr b.wav\n", "also in"),
]
BAD_SEGMENTS = [
    ("segments", "a s 0 1\n", "line 1, utterance 'a': the recording 's' is not in"),
    ("segments", "a r 2 1\n", "end after its start"),
    ("segments", "a r -1 1\n", "0 s or later"),
    ("segments", "a r 0 1e999\n", "end after its start"),
    ("segments", "a r 0,5 1\n", "such as 1.25"),
    ("segments", "a r 0 1 A\n", "channel from 0"),
]


@pytest.mark.parametrize(
    ("read", "name", "content", "message"),
    [(read_transcripts, *case) for case in BAD_TRANSCRIPTS]
    + [(read_labels, *case) for case in BAD_LABELS]
    + [(read_audio_list, *case) for case in BAD_AUDIO_LISTS]
    + [(read_segments, *case) for case in BAD_SEGMENTS],
)
def test_reader_error_reports_path_and_cause(write_file, read, name, content, message):
    path = write_file(name, content)
    with pytest.raises(ValueError, match=message) as error:
        read(path)
    assert str(error.value).startswith(str(path))


@pytest.mark.parametrize(("read", "name", "text"), [case[:3] for case in VALID_FILES])
def test_reader_on_corrupt_file_raises_only_value_error_with_path(
    write_file, read, name, text
):
    rng, messages = random.Random(0), []
    fragments = [bytes([c]) for c in b"\n\r\t \"'\\,;.*-|#/0\0\xff\x1c"]
    fragments += [
        b"",
        b"///",
        b"1e999",
        b"\\040",
        "²\xa0".encode(),
        *text.encode().split(),
    ]
    for _ in range(60):
        content = bytearray(ENCODERS[rng.choice(list(ENCODERS))](text))
        for _ in range(rng.randint(1, 4)):
            offset = rng.randint(0, len(content))
            content[offset : offset + rng.choice([0, 0, 1, 3, 999])] = rng.choice(
                fragments
            )
        path = write_file(name, content)
        try:
            read(path)
        except ValueError as error:
            messages.append(str(error))
    assert all(message.startswith(str(path)) for message in messages)


def test_read_transcripts_accepts_directories_and_lists(write_file, tmp_path):
    write_file("recs/b.rec.gz", gzip.compress(b"0 1 b\n"))
    write_file("recs/.hidden", b"\0")
    first, text = write_file("recs/a.lab", "a\n"), write_file("text", "c c\n")
    actual = read_transcripts(iter([tmp_path / "recs", str(text)]))
    assert list(actual.items()) == [("a", "a"), ("b", "b"), ("c", "c")]
    with pytest.raises(ValueError, match=r"a\.rec, utterance 'a'.*also in .*a\.lab"):
        read_transcripts([first, write_file("a.rec", "a\n")])
    write_file("recs/notes.txt", "Decoded on Monday\n")
    with pytest.raises(ValueError, match=r"notes\.txt.*Glob"):
        read_transcripts(tmp_path / "recs")


def test_read_transcripts_separates_ctm_channels_across_files(write_file):
    files = [
        write_file(f"{channel}.ctm", f"call {channel} 0 1 {channel}\n")
        for channel in "AB"
    ]
    assert read_transcripts(files) == {"call-A": "A", "call-B": "B"}


def test_read_transcripts_accepts_concatenated_mlf_files(write_file):
    joined = "".join(f'\ufeff#!MLF!#\n"{name}.lab"\na\n.\n' for name in "uv")
    assert read_transcripts(write_file("all.mlf", joined)) == {"u": "a", "v": "a"}


def test_read_transcripts_format_overrides_detection(write_file):
    path = write_file("u.lab", "a b\nc\n")
    assert read_transcripts(path, format="plain") == {"u": "a b c"}
    assert read_transcripts(path, format="kaldi") == {"a": "b", "c": ""}
    with pytest.raises(ValueError, match="format must be"):
        read_transcripts(path, format="slf")


def test_read_labels_selects_columns_by_name_or_index(write_file):
    path = write_file("l.txt", "x:y:z\nu:Ana:British English\n")
    options = {"delimiter": ":", "id_column": 0}
    assert read_labels(path, column="z", **options) == {"u": "British English"}
    assert read_labels(path, column=1, header=True, **options) == {"u": "Ana"}
    assert list(read_labels(path, column=-1, header=False, **options)) == ["x", "u"]
    with pytest.raises(ValueError, match=r"column='w' .* \['x', 'y', 'z'\]"):
        read_labels(path, column="w", **options)
    with pytest.raises(ValueError, match="header must be"):
        read_labels(path, header=0)  # To pandas this means True.


def test_read_audio_list_rejects_command_without_running_it(write_file, tmp_path):
    with pytest.raises(ValueError, match=r"line 1, utterance 'r'.*never run"):
        read_audio_list(write_file("wav.scp", f"r touch {tmp_path / 'ran'} |\n"))
    assert not (tmp_path / "ran").exists()


def test_read_audio_list_resolves_paths_from_working_directory(
    write_file, tmp_path, monkeypatch
):
    path = write_file("data/wav.scp", "r my audio/a  b.wav\n")
    monkeypatch.chdir(tmp_path)
    assert read_audio_list(path) == {"r": Path.cwd() / "my audio" / "a  b.wav"}


@needs_data
def test_read_transcripts_agrees_across_formats_of_real_corpora():
    corpus, formats = DATA / "six-languages", DATA / "formats"
    for subset in "train", "test":
        text = read_transcripts(corpus / subset / "text")
        align(text, *map(read_labels, (corpus / subset).glob("utt2*")))
    mlf = read_transcripts(corpus / "mlf")
    assert mlf == {name: text[name] for name in mlf}
    for directory, first, second in [
        ("kaldi-phone-lattices", "phones.int.ctm", "best-path.int.txt"),
        ("rec-phnrec", "8580.rec", "test"),
        ("sph-ctm-kaldi-lhotse", "supervision.ctm", "supervision_with_scores.ctm"),
    ]:
        expected = read_transcripts(formats / directory / second)
        assert read_transcripts(formats / directory / first) == expected
    calls = read_transcripts(formats / "ctm-sctk" / "lvc_hyp.ctm")
    assert list(calls) == ["2347-A", "2347-B", "3129-A", "3129-B"]
    assert calls["2347-A"].startswith("THEY PRIDE ABOUT A;S FAR")
    with pytest.raises(ValueError, match="tokens_column"):
        read_transcripts(corpus / "test" / "audio.tsv")
