"""The commands take tokens, labels and groups from tables."""

import json
import unicodedata
from pathlib import Path

import joblib
import numpy as np
import pytest
import soundfile

from sklearn_phonotactic import PhoneRecognizer, PhonotacticClassifier, io


def write_table(path, subset, row, header="", encoding="utf-8"):
    """Write a subset, with ``row`` as the format of each line."""
    aligned = io.align(
        io.read_transcripts(f"{subset}.txt"), io.read_labels(f"{subset}.lang")
    )
    lines = (
        row.format(id=i, text=x, label=y) for i, x, y in zip(*aligned, strict=True)
    )
    Path(path).write_text(header + "\n".join(lines), encoding)


@pytest.fixture
def fit_calls(corpus_directory, monkeypatch):
    calls = []
    monkeypatch.setattr(
        PhonotacticClassifier, "fit", lambda self, *a, **k: calls.append((a, k))
    )
    return calls


@pytest.mark.parametrize(
    ("row", "header"),
    [
        ("{text}\t{label}", ""),
        ("{text}\t{label}", "Satz\tMundart\n"),
        ("{label},{text}", "Dialect,Text\n"),
        ("{id}\t{label}\t{text}", ""),
        ("{text}\t{label}\t{id}", ""),
    ],
)
def test_commands_take_tokens_and_labels_from_one_table(
    run_cli, fit_calls, row, header
):
    write_table("data.tsv", "test", row, header)
    expected = run_cli("evaluate model test.txt -l test.lang --json").out
    assert run_cli("evaluate model data.tsv --json").out == expected
    assert run_cli("evaluate model data.tsv -l data.tsv --json").out == expected
    rows = run_cli("predict model test.txt").rows
    assert [x[1:] for x in run_cli("predict model data.tsv").rows] == [
        x[1:] for x in rows
    ]
    run_cli("train data.tsv --dev data.tsv -o new")
    (((X, y), dev),) = fit_calls
    assert X == dev["X_dev"] == list(io.read_transcripts("test.txt").values())
    assert y.tolist() == list(io.read_labels("test.lang").values())


def test_train_takes_groups_from_input_table(run_cli, fit_calls):
    write_table("data.csv", "train", "{text},{label}-voice,{label}")
    run_cli("train data.csv --groups-column 1 -o new")
    (((_, y, groups), _),) = fit_calls
    assert (y[0], groups[0]) == ("cs", "cs-voice")


@pytest.mark.parametrize("row", ["{id} {text}", "{id}\t{text}"])
def test_evaluate_without_label_column_names_labels_option(get_error, row):
    write_table("data", "test", row)
    assert "Pass --labels FILE" in get_error("evaluate model data")


@pytest.mark.parametrize("row", ["{id} {label} {text}", "{id}\t{text} {label}"])
def test_evaluate_rejects_labels_among_tokens(get_error, row):
    write_table("data", "test", row)
    assert "look like labels" in get_error("predict model data")
    command = "evaluate model data -l test.lang --format kaldi"
    assert "its own label" in get_error(command)


def test_encoding_error_names_option_of_that_file(run_cli, get_error):
    write_table("labels.csv", "test", "{id},{label}", encoding="utf-16")
    write_table("text", "test", "{id} {text}", encoding="utf-16")
    assert "set --encoding" in get_error("evaluate model test.txt -l labels.csv")
    run_cli("evaluate model test.txt -l labels.csv --encoding utf-16")
    assert "set --input-encoding" in get_error("evaluate model text -l test.lang")
    run_cli("evaluate model text -l test.lang --input-encoding utf-16")
    run_cli("predict model text --encoding utf-16")
    assert "--encoding x is not" in get_error("predict model text --encoding x")


def test_evaluate_compares_spellings_with_model(run_cli, get_error):
    labels = Path("test.lang").read_text()
    Path("upper").write_text(labels.replace(" fr", " FR"))
    error = get_error("evaluate model test.txt -l upper --drop-others")
    assert "'FR' and 'fr' differ only in case" in error
    model = joblib.load("model")
    model.classes_ = np.array(["cs", "es", unicodedata.normalize("NFD", "fré")])
    joblib.dump(model, "model")
    Path("composed").write_text(labels.replace(" fr", " fré"), "utf-8")
    result = run_cli("evaluate model test.txt -l composed --json")
    assert json.loads(result.out)["accuracy"] == 1


def test_quiet_command_mentions_skipped_input(run_cli):
    Path("texts").mkdir()
    Path("test.txt").copy("texts/a")
    Path("test.txt").copy("texts/.b")
    labels = Path("test.lang").read_text()
    Path("some").write_text(labels.replace("cstest0 cs", "cstest0 #N/A"))
    result = run_cli("evaluate model texts -l some --missing drop -q")
    assert "hidden name: texts/.b" in result.err
    assert "without a label or group: cstest0" in result.err


def test_train_checks_all_recordings_before_decoding(run_cli, monkeypatch):
    monkeypatch.setattr(PhoneRecognizer, "transform", lambda *a: pytest.fail("decoded"))
    Path("clips").mkdir()
    for number in range(4):
        soundfile.write(f"clips/{number}.wav", np.zeros(800), 8000)
    for name in "1.wav", "3.wav", "notes.txt":
        Path("clips", name).write_text("not audio")
    Path("labels").write_text("0 cs\n1 cs\n2 es\n3 es\n")
    result = run_cli("train clips --front-end phones -l labels -o new -q", 1)
    skipped, error = result.err.splitlines()
    assert "clips/notes.txt" in skipped
    assert all(text in error for text in ("2 recordings", "1.wav", "3.wav"))


def test_ids_of_subdirectory_match_table_of_corpus(run_cli, get_error):
    rows = []
    for key, text in io.read_transcripts("test.txt").items():
        path = Path("corpus", key[:2], f"{key[-1]}.lab")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace(" ", "\n"))
        rows.append(f"{key[:2]}\\{key[-1]}.wav,{key[:2]}\n")
    Path("all.csv").write_text("".join(rows))
    command = "evaluate model corpus/es -l all.csv --extra drop --json"
    assert json.loads(run_cli(command).out)["accuracy"] == 1
    Path("all.csv").write_text("".join(rows[:9]))  # Only cs has a file 4.
    assert "no value for 1 id ('4')" in get_error(command)


def test_evaluate_accepts_input_as_labels_under_another_path(run_cli):
    rows = (line.split(" ", 1) for line in Path("test.txt").read_text().splitlines())
    path = Path("test.tsv").absolute()
    path.write_text("".join(f"{text}\t{key[:2]}\n" for key, text in rows))
    expected = run_cli("evaluate model test.txt -l test.lang").out
    assert run_cli(f"evaluate model test.tsv -l {path}").out == expected


def test_predict_with_transcript_format_skips_audio_files(run_cli):
    Path("aligned").mkdir()
    Path("aligned/one.lab").write_text("0 900 a\n900 1800 b\n")
    Path("aligned/one.wav").write_bytes(b"RIFF")
    result = run_cli("predict model aligned --format htk -q")
    assert [row[0] for row in result.rows] == ["id", "one"]
    assert "Skipped 1 file with an audio suffix: aligned/one.wav" in result.err
