"""The commands read every input format."""

import gzip
from collections import Counter
from pathlib import Path

import joblib
import numpy as np
import pytest
import soundfile
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import NgramCountVectorizer, PhoneRecognizer, io

PHONE_IDS = {phone: number for number, phone in enumerate("abcdef", 1)}


def write_lines(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def read_utterances(subset):
    return [(k, v.split()) for k, v in io.read_transcripts(f"{subset}.txt").items()]


def write_symbols():
    write_lines("phones.txt", ["<eps> 0", *(f"{p} {n}" for p, n in PHONE_IDS.items())])
    return "--symbols phones.txt"


def write_htk(subset):
    for name, phones in read_utterances(subset):
        write_lines(f"{subset}/{name}.rec", phones)
    return subset


def write_plain(subset):
    for name, phones in read_utterances(subset):
        write_lines(f"{subset}/{name}.txt", [" ".join(phones)])
    return f"{subset} --format plain"


def write_ctm(subset):
    rows = (
        f"{k} A {t}.0 1.0 {p}"
        for k, v in read_utterances(subset)
        for t, p in enumerate(v)
    )
    write_lines(subset, rows)
    return subset


def write_csv(subset):
    write_lines(
        "t.csv",
        ["id,tokens", *(f"{k},{' '.join(v)}" for k, v in read_utterances(subset))],
    )
    return "t.csv --tokens-column tokens"


def write_integers(subset):
    rows = ([k, *(str(PHONE_IDS[p]) for p in v)] for k, v in read_utterances(subset))
    write_lines(subset, map(" ".join, rows))
    return f"{subset} {write_symbols()}"


def write_kaldi_lattices(subset):
    text = ""
    for name, phones in read_utterances(subset):
        arcs = (f"{t}\t{t + 1}\t{PHONE_IDS[p]}\t1,2,\n" for t, p in enumerate(phones))
        text += f"{name}\n{''.join(arcs)}{len(phones)}\n\n"
    Path(f"{subset}.1.gz").write_bytes(gzip.compress(text.encode()))
    return f"{subset}.1.gz {write_symbols()} --acoustic-scale 0.1"


def write_slf(subset):
    for name, phones in read_utterances(subset):
        nodes = (f"I={t}" for t in range(len(phones) + 1))
        links = (f"J={t} S={t} E={t + 1} W={p} a=-1" for t, p in enumerate(phones))
        write_lines(f"{subset}/{name}", ["VERSION=1.0", "N=41 L=40", *nodes, *links])
    return subset


def write_count_files(subset):
    for name, phones in read_utterances(subset):
        v = ["<s>", *phones, "</s>"]
        counts = Counter(
            " ".join(v[t : t + n]) for n in (1, 2, 3, 4) for t in range(len(v) - n + 1)
        )
        write_lines(f"{subset}/{name}.txt", (f"{g}\t{n}" for g, n in counts.items()))
    return subset


def write_saved_counts(subset):
    count = NgramCountVectorizer((1, 4), boundaries=True).fit_transform
    for parity in 0, 1:
        ids, X = zip(*read_utterances(subset)[parity::2], strict=True)
        io.save_counts(f"{subset}{parity}.npz", count(X), ids)
    return f"{subset}0.npz {subset}1.npz"


@pytest.mark.parametrize(
    "write_input",
    [
        write_htk,
        write_plain,
        write_ctm,
        write_csv,
        write_integers,
        write_kaldi_lattices,
        write_slf,
        write_count_files,
        write_saved_counts,
    ],
)
def test_predict_gives_same_labels_for_every_format(run_cli, write_input):
    expected = run_cli("predict model test.txt").rows
    rows = run_cli(f"predict model {write_input('test')}").rows
    assert sorted(row[:2] for row in rows) == sorted(row[:2] for row in expected)


@pytest.mark.parametrize(
    "write_input", [write_kaldi_lattices, write_count_files, write_saved_counts]
)
def test_train_accepts_lattices_and_counts(run_cli, write_input):
    write_lines("fewer.lang", Path("train.lang").read_text().splitlines()[1:])
    run_cli(f"train {write_input('train')} -l fewer.lang --missing drop -o new")
    test = write_input("test")
    assert (
        '"accuracy": 1.0'
        in run_cli(f"evaluate new {test} -l test.lang --json").out[:50]
    )
    assert len(run_cli(f"extract new {test}").rows) == 16


def write_audio(path, level):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.full((4000, 2), [level / 100, 0]), 8000)


def test_train_on_audio_saves_recognizer_with_its_parameters(
    run_cli, get_error, monkeypatch
):
    # The mock returns the transcript whose index is the recording's amplitude.
    texts = list(io.read_transcripts("train.txt").values())
    calls = []

    def transform(self, X):
        calls.append((self.sample_rate, self.channel, X[0]))
        paths = (x.path if isinstance(x, io.AudioSegment) else x for x in X)
        return [texts[round(100 * soundfile.read(p)[0][0, 0])] for p in paths]

    monkeypatch.setattr(PhoneRecognizer, "transform", transform)
    names = [(f"{x}/{n}.wav", x) for x in ("cs", "es") for n in range(10)]
    for level, (name, _) in enumerate(names):
        write_audio(f"clips/{name}", level)
    write_lines("clips/README", ["Some notes"])
    write_lines("clips.csv", ["path,language", *(f"clips/{n},{x}" for n, x in names)])
    command = "train clips -l clips.csv -o a.skops --channel 0"
    assert "--format audio" in get_error(command)
    run_cli(f"{command} --front-end phones --set phones__sample_rate=16000")

    assert run_cli("predict a.skops clips/es/3.wav").rows[1][:2] == ["3", "es"]
    assert calls[-1][:2] == (16000, 0)
    write_lines("wav.scp", ["call clips/cs/1.wav"])
    write_lines("segments", ["start call 0 0.25"])
    rows = run_cli("predict a.skops wav.scp --segments segments --channel 1").rows
    assert rows[1][:2] == ["start", "cs"]
    assert (calls[-1][1], calls[-1][2].end) == (1, 0.25)

    assert "trained on audio" in get_error("predict a.skops test.txt")
    assert "trained on tokens" in get_error("predict model wav.scp")
    assert "overwrite the input" in get_error(
        "extract a.skops wav.scp -o clips/cs/1.wav"
    )
    write_lines("wav.scp", ["call clips/cs/1.wav", "missing missing.wav"])
    write_lines("utt2lang", ["call cs", "missing es"])
    calls.clear()
    error = get_error("evaluate a.skops wav.scp -l utt2lang")
    assert "missing.wav: No such file" in error
    assert not calls


def test_predict_on_silence_returns_priors(run_cli):
    joblib.dump(make_pipeline(PhoneRecognizer(), joblib.load("model")), "audio_model")
    write_audio("silence.flac", 0)
    assert run_cli("predict audio_model silence.flac -j 1").rows[1][::2] == [
        "silence",
        "0.3333",
    ]
    result = run_cli("predict audio_model silence.flac -j 1 --channel 2", 1)
    assert "no --channel 2" in result.out


def test_ambiguous_table_error_names_option(run_cli, get_error):
    rows = [line.split() for line in Path("test.lang").read_text().splitlines()]
    write_lines("wide.csv", ["one,two,three", *(f"v,{name},{x}" for name, x in rows)])
    command = "evaluate model test.txt -l wide.csv"
    assert "Set --column" in get_error(command)
    run_cli(f"{command} --id-column two --column 2")
    command = "train test.txt -l test.lang -o new --groups wide.csv"
    assert "Set --groups-column" in get_error(command)

    write_lines("short.csv", ["one,two", "anna,cs", "jan,es"])
    assert "--header or --no-header" in get_error(
        "evaluate model test.txt -l short.csv"
    )
    assert "--groups-header or --no-groups-header" in get_error(
        "train test.txt -l test.lang -o new --groups short.csv"
    )


def test_unmatched_ids_error_names_table_and_options(run_cli, get_error):
    lines = Path("test.lang").read_text().splitlines()
    write_lines("some", [*lines[1:], "extra1 cs"])
    line = get_error("evaluate model test.txt -l some")
    assert "some has no value for 1 id ('cstest0')" in line
    assert "--extra drop" in line
    run_cli("evaluate model test.txt -l some --missing drop --extra drop")


def test_predict_rejects_unknown_inventory_unless_min_known_is_zero(run_cli, get_error):
    write_lines("other", ["one " + "XX YY ZZ " * 10])
    assert "--min-known 0" in get_error("predict model other")
    run_cli("predict model other --min-known 0")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (
            "u\ta\tb\n",
            "",
            "from 0. If each line is an id and its tokens, pass --format",
        ),
        ("<eps> 0\n", "", "as --symbols FILE."),
        ("a b\n", "--format htk", "pass --format plain."),
        ("a,b\n", "--tokens-column c", "--tokens-column c does not select"),
        ("a,b\n", "--tokens-column b --delimiter ab", "--delimiter must be one"),
        ("u a b\n", "--format npz", "--format counts"),
        ("u a b\n", "--format counts", "--format kaldi"),
    ],
)
def test_reader_error_names_options(get_error, content, options, expected):
    Path("input").write_text(content)
    assert expected in get_error(f"predict model input {options}")


def test_error_keeps_file_content_that_resembles_a_parameter(get_error):
    write_lines("labels", [*Path("test.lang").read_text().splitlines(), "format=1 cs"])
    assert "('format=1')" in get_error("evaluate model test.txt -l labels")


@pytest.mark.parametrize("empty_count", [1, 60])
def test_predict_detects_archive_that_starts_with_empty_lattices(run_cli, empty_count):
    empty_entries = "".join(f"empty{index} \n\n" for index in range(empty_count))
    Path("archive").write_text(f"{empty_entries}full \n0\t1\ta\n1\t2\tb\n2\n\n")
    _, *rows = run_cli("predict model archive").rows
    assert (len(rows), rows[-1][0]) == (empty_count + 1, "full")
