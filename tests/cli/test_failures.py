"""Errors are raised early, print one line, and leave existing files unchanged."""

import errno
import os
import pickle
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import joblib
import pytest
import skops.io

from sklearn_phonotactic import PhonotacticClassifier
from sklearn_phonotactic._cli.parser import build_parser
from sklearn_phonotactic._utils.errors import MemoryEstimateError

TRAIN = "train train.txt -l train.lang"
COMMAND = [sys.executable, "-m", "sklearn_phonotactic"]


@pytest.fixture
def _forbid_training(corpus_directory, monkeypatch):
    monkeypatch.setattr(
        PhonotacticClassifier, "fit", lambda *a, **k: pytest.fail("fit")
    )


def test_help_does_not_import_numpy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "train", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "examples:" in result.stdout
    assert "numpy" not in result.stderr


@pytest.mark.parametrize(
    "name", ["", "demo", "train", "predict", "evaluate", "extract", "tokenize"]
)
def test_help_examples_parse(run_cli, name):
    examples = run_cli(f"{name} --help").out.split("examples:\n")[1].splitlines()
    assert examples
    for example in examples:
        build_parser().parse_args(example.split()[1:])


@pytest.mark.parametrize(
    "command",
    ["", "fit", TRAIN, f"{TRAIN} -o m --set x", f"{TRAIN} -o m -j 0", f"{TRAIN} -o ''"],
)
def test_invalid_usage_exits_with_status_2(get_error, command):
    assert "--help" in get_error(command, 2)


@pytest.mark.usefixtures("_forbid_training")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o nowhere/m", "Cannot write nowhere/m: No such file"),
        ("-o .", "Is a directory"),
        ("-o train.txt", "would overwrite the input"),
        ("-o ../work/train.lang", "would overwrite the input"),
        ("-o m --set prior=1", "Try priors"),
        ("-o m --set lattice_scale=big", "'lattice_scale' parameter"),
        ("-o m --set priors=[1,2]", "priors must be 3"),
        ("-o m --groups nothing", "nothing: No such file"),
        ("-o m --dev test.txt", "--dev-labels"),
        ("-o m --segments test.txt", "needs one wav.scp"),
        ("-o m --lm-scale 0", "--lm-scale is for lattices"),
        ("-o m --front-end gmm", "--front-end is for audio"),
        ("-o m --cache cache", "--cache does not apply to a model of transcripts"),
        ("-o m --symbols test.lang", "expected a symbol"),
        ("-o m --token-map test.txt", "test.txt, line 1"),
    ],
)
def test_train_rejects_invalid_options_before_fit(get_error, options, message):
    before = sorted(Path().iterdir())
    assert message in get_error(f"{TRAIN} {options}")
    assert sorted(Path().iterdir()) == before


@pytest.mark.usefixtures("_forbid_training")
def test_train_reports_missing_extra_before_fit(get_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "skops.io", None)
    assert ".[skops]" in get_error(f"{TRAIN} -o m.skops")


def test_output_that_is_same_file_as_model_is_rejected(get_error):
    os.link("model", "alias")
    assert "overwrite" in get_error("extract model test.txt -o alias")
    assert "overwrite" in get_error(
        "evaluate model test.txt -l test.lang --report model"
    )


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (OSError(errno.ENOSPC, "No space left"), 1, "model: No space left"),
        (MemoryError("Unable to allocate 9 GB"), 1, "Out of memory"),
        (MemoryEstimateError("This fit needs 9 GB"), 1, "This fit needs 9 GB"),
        (KeyError("a\nb"), 1, "--traceback"),
    ],
)
def test_train_failing_to_save_keeps_existing_model(
    get_error, monkeypatch, error, status, message
):
    def dump_partially(model, file):
        file.write(b"half")
        raise error

    monkeypatch.setattr(PhonotacticClassifier, "fit", lambda *a, **k: None)
    monkeypatch.setattr(joblib, "dump", dump_partially)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in get_error(f"{TRAIN} -o model", status)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_predict_into_closed_pipe_exits_silently(run_cli):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [*COMMAND, "predict", "model", "-", "-q"],
        input=Path("test.txt").read_bytes(),
        stdout=writer,
        stderr=subprocess.PIPE,
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_predict_loads_skops_file_only_with_trusted_types(run_cli, get_error):
    run_cli(f"{TRAIN} -o m.skops")
    assert (
        run_cli("predict m.skops test.txt").out == run_cli("predict model test.txt").out
    )
    Path("m.skops").rename("m.joblib")
    assert "name it *.skops" in get_error("predict m.joblib test.txt")

    skops.io.dump(joblib.load("model").set_params(priors=Fraction), "m.skops")
    assert "['fractions.Fraction']" in get_error("predict m.skops test.txt")
    Path("model").rename("pickle.SKOPS")
    assert "cannot be loaded as a skops" in get_error("predict pickle.SKOPS test.txt")


def test_predict_rejects_invalid_model_files(get_error):
    assert "MODEL comes before INPUT" in get_error("predict test.txt model")
    Path("truncated").write_bytes(Path("model").read_bytes()[:999])
    assert "cannot be loaded" in get_error("predict truncated test.txt")
    Path("list").write_bytes(pickle.dumps([]))
    assert "holds a list" in get_error("predict list test.txt")
    joblib.dump(PhonotacticClassifier(), "unfitted")
    assert "before it was fitted" in get_error("predict unfitted test.txt")
    assert r"\x1b[2J\nx" in get_error("predict '\x1b[2J\nx' test.txt")


@pytest.mark.parametrize("command", ["predict", "extract", "evaluate -l test.lang"])
def test_inventory_error_names_utterance_id(get_error, command):
    lines = Path("test.txt").read_text().splitlines()
    utterance_id, tokens = lines[3].split(maxsplit=1)
    lines[3] = f"{utterance_id} {tokens.upper()}"
    Path("test.txt").write_text("\n".join(lines))
    assert f"Utterance {utterance_id!r}: " in get_error(f"{command} model test.txt")
