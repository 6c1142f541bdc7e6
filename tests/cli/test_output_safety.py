"""Tables open as text in a spreadsheet, and one bad file does not stop a command."""

import csv
import io
import json
import os
import wave
from fractions import Fraction
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import soundfile
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    GMMTokenizer,
    MFCCExtractor,
    NgramCountVectorizer,
    ScoreCalibrator,
    SnGMTransformer,
)
from sklearn_phonotactic._cli import decoding
from sklearn_phonotactic._cli.terminal import print_aligned, print_table

ESCAPED_IDS = {
    "=1+1": "'=1+1",
    "@SUM(A1)": "'@SUM(A1)",
    "-1": "'-1",
    "+x": "'+x",
    "'=x": "''=x",
    '"q': '"q',
    'z"': 'z"',
    "a-b": "a-b",
}


def parse_table(text):
    rows = list(csv.reader(io.StringIO(text), csv.excel_tab, strict=True))
    frame = pd.read_csv(io.StringIO(text), sep="\t", dtype=str, na_filter=False)
    assert [list(frame), *frame.to_numpy().tolist()] == rows
    return rows


@pytest.mark.parametrize("command", ["predict --scores llr", "extract"])
def test_table_escapes_ids_but_not_numbers(run_cli, command):
    Path("text").write_text("".join(f"{key} a b c a\n" for key in ESCAPED_IDS))
    _, *rows = parse_table(run_cli(f"{command} model text").out)
    assert [row[0] for row in rows] == list(ESCAPED_IDS.values())
    assert min(float(cell) for row in rows for cell in row[2:]) < 0
    lines = run_cli(f"{command} model text --json").out.splitlines()
    assert [json.loads(line)["id"] for line in lines] == list(ESCAPED_IDS)


@pytest.mark.parametrize("print_rows", [print_table, print_aligned])
def test_printed_cell_is_never_formula_or_row_break(capsys, print_rows):
    cells = ["\t=1", "\r=1", " =1", "a\nb", "\x1b[2J", "a\u2028b", '"', *ESCAPED_IDS]
    print_rows([["id", "count"], *([cell, 1] for cell in cells)])
    _, *rows = parse_table(capsys.readouterr().out)
    assert len(rows) == len(cells)
    assert all(row[0].isprintable() and row[0].strip()[0] not in "=+-@" for row in rows)


def test_predict_loads_unlisted_type_only_with_allow_pickle(run_cli, get_error):
    model = joblib.load("model")
    model.note = Fraction(1, 2)
    joblib.dump(model, "custom")
    error = get_error("predict custom test.txt")
    assert "fractions.Fraction" in error
    assert error.endswith("pass --allow-pickle.")
    expected = run_cli("predict model test.txt").out
    assert run_cli("predict custom test.txt --allow-pickle").out == expected


def write_noise(path, seed):
    samples = np.random.default_rng(seed).integers(-999, 999, 4000, dtype=np.int16)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())


@pytest.fixture(scope="module")
def audio_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audio")
    paths = [directory / f"{seed}.wav" for seed in range(8)]
    for seed, path in enumerate(paths):
        write_noise(path, seed)
    model = make_pipeline(
        MFCCExtractor(),
        GMMTokenizer(4, random_state=0),
        NgramCountVectorizer(),
        SnGMTransformer(2, random_state=0),
        ScoreCalibrator(),
    )
    joblib.dump(model.fit(paths, ["cs", "fr"] * 4), directory / "model")
    return directory / "model"


@pytest.fixture
def _recordings(run_cli, monkeypatch):
    """Write clips/a.wav to e.wav, of which a.wav and d.wav are unreadable."""
    monkeypatch.setattr(decoding, "RECORDINGS_PER_CORE", 1)
    Path("clips").mkdir()
    for seed, name in enumerate("bcde"):
        write_noise(f"clips/{name}.wav", seed)
    Path("clips/a.wav").write_bytes(b"RIFF" + bytes(99))
    os.truncate("clips/d.wav", 5000)


@pytest.mark.usefixtures("_recordings")
@pytest.mark.parametrize("command", ["predict --scores probabilities", "extract"])
def test_unreadable_recording_gets_error_row(run_cli, audio_model, command):
    command = f"{command} {audio_model}"
    expected = run_cli(f"{command} clips/b.wav clips/c.wav clips/e.wav").rows
    result = run_cli(f"{command} clips", 1)
    assert "2 of 5 recordings" in result.err
    header, *rows = parse_table(result.out)
    assert header == [*expected[0], "error"]
    assert [rows[i] for i in (1, 2, 4)] == [[*row, ""] for row in expected[1:]]
    for key, *cells, error in rows[0], rows[3]:
        assert f"{key}.wav" in error
        assert not any(cells)

    lines = run_cli(f"{command} clips --json", 1).out.splitlines()
    records = list(map(json.loads, lines))
    assert [record.get("error", "") for record in records] == [r[-1] for r in rows]
    assert list(records[0]) == [*records[1], "error"]


@pytest.mark.usefixtures("_recordings")
def test_predict_without_readable_recording_keeps_columns(run_cli, audio_model):
    header, _ = run_cli(f"predict {audio_model} clips/a.wav --scores llr", 1).rows
    assert header == ["id", "language", "probability", "llr(cs)", "llr(fr)", "error"]


@pytest.mark.usefixtures("_recordings")
def test_predict_gives_error_row_for_missing_listed_file(run_cli, audio_model):
    Path("wav.scp").write_text("u1 absent.wav\nu2 clips/b.wav\n")
    _, first, second = run_cli(f"predict {audio_model} wav.scp", 1).rows
    assert "absent.wav: No such file" in first[-1]
    assert second[1] in ("cs", "fr")


@pytest.mark.usefixtures("_recordings")
@pytest.mark.parametrize("batch_size", [1, 9])
def test_predict_finds_error_that_header_check_misses(
    run_cli, audio_model, monkeypatch, batch_size
):
    expected = run_cli(f"predict {audio_model} clips", 1).rows
    monkeypatch.setattr(decoding, "check_recording", lambda x, channel: None)
    monkeypatch.setattr(decoding, "RECORDINGS_PER_CORE", batch_size)
    rows = run_cli(f"predict {audio_model} clips", 1).rows
    assert [row[:-1] for row in rows] == [row[:-1] for row in expected]
    assert "d.wav" in rows[4][-1]


@pytest.mark.usefixtures("_recordings")
def test_extract_to_file_names_skipped_recordings(run_cli, audio_model):
    assert "d.wav" in run_cli(f"extract {audio_model} clips -o out.ark -q", 1).err
    run_cli(f"extract {audio_model} clips/a.wav -o out.ark", 1)
    assert [line[0] for line in Path("out.ark").read_text().splitlines()] == list("bce")


@pytest.mark.usefixtures("_recordings")
def test_predict_transforms_each_readable_file_once(run_cli, audio_model, monkeypatch):
    transform, recordings = MFCCExtractor.transform, []

    def record_input(self, X):
        recordings.extend(X)
        return transform(self, X)

    monkeypatch.setattr(MFCCExtractor, "transform", record_input)
    run_cli(f"predict {audio_model} clips/a.wav clips/b.wav clips/c.wav", 1)
    assert len(recordings) == 2


@pytest.mark.usefixtures("_recordings")
@pytest.mark.parametrize(("suffix", "delimiter"), [("CSV", ","), ("tsv.gz", "\t")])
def test_predict_writes_table_with_path_and_duration(
    run_cli, audio_model, suffix, delimiter
):
    Path("clips/b.wav").rename("=1+1, \xe9.wav")
    command = f"predict {audio_model} '=1+1, \xe9.wav' clips/a.wav --scores llr"
    header, expected, _ = run_cli(command, 1).rows
    assert not run_cli(f"{command} -o out.{suffix}", 1).out
    table = pd.read_csv(f"out.{suffix}", sep=delimiter)
    assert list(table) == ["id", "path", "duration", *header[1:]]
    assert table.iloc[0, :4].tolist() == [
        "'=1+1, \xe9",
        "'=1+1, \xe9.wav",
        0.5,
        expected[1],
    ]
    assert table.iloc[0, 4:7].tolist() == list(map(float, expected[2:5]))
    assert table["path"][1] == "clips/a.wav"
    assert table.iloc[1, 2:7].isna().all()


@pytest.mark.parametrize("suffix", ["wav", "mp3"])
def test_predict_writes_json_lines_with_segment_durations(run_cli, audio_model, suffix):
    soundfile.write(
        f"call.{suffix}", np.random.default_rng(0).normal(0, 0.1, 16000), 8000
    )
    Path("wav.scp").write_text(f"call call.{suffix}\n")
    Path("segments").write_text("=a call 0.25 1\nb call 0.5 -1\n")
    run_cli(f"predict {audio_model} wav.scp --segments segments -o out.jsonl")
    table = pd.read_json("out.jsonl", lines=True)
    assert table["id"].tolist() == ["=a", "b"]
    assert table["duration"].tolist() == pytest.approx([0.75, 1.5], abs=0.01)
    assert Path(table["path"][0]).samefile(f"call.{suffix}")


def test_predict_output_for_transcripts_equals_printed_table(run_cli):
    run_cli("predict model test.txt -o out.tsv")
    assert Path("out.tsv").read_text() == run_cli("predict model test.txt").out


def test_predict_rejects_output_that_is_input_or_has_unknown_suffix(get_error):
    Path("test.tsv").write_text("u1\ta b c\n")
    assert "overwrite the input" in get_error("predict model test.tsv -o test.tsv")
    assert ".jsonl" in get_error("predict model test.txt -o out.xlsx")


def test_predict_with_audio_model_skips_other_files(run_cli, audio_model):
    Path("archive").mkdir()
    write_noise(Path("archive/one.wav"), 0)
    Path("archive/README.txt").write_text("Tapes of 1972\n")
    result = run_cli(f"predict {audio_model} archive -q")
    assert [row[0] for row in result.rows] == ["id", "one"]
    assert "archive/README.txt" in result.err
