"""Corpus directories, the choice of a front end, and the tokenize command."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose
from sklearn.pipeline import Pipeline

from sklearn_phonotactic import PhonotacticClassifier, io
from sklearn_phonotactic._cli.commands import train

GMM = "--front-end gmm --set gmm__n_components=8 --set n_components=2 -j 1"
FREQUENCIES = {"down": [2000, 900, 300], "up": [300, 900, 2000]}


@pytest.fixture(autouse=True)
def _write_corpus(run_cli):
    """Write tone sequences as corpus/LANGUAGE/SPEAKER/N.wav."""
    rng = np.random.default_rng(0)
    for language, frequencies in FREQUENCIES.items():
        for index in range(4):
            path = Path("corpus", language, f"speaker {index % 2}", f"{index}.wav")
            path.parent.mkdir(parents=True, exist_ok=True)
            hertz = np.repeat(frequencies * 4, rng.integers(700, 900, 12))
            tones = np.sin(hertz.cumsum() * 2 * np.pi / 8000) / 2
            soundfile.write(path, rng.normal(tones, 0.01), 8000)


@pytest.fixture
def fitted_groups(monkeypatch):
    """The groups of each call of fit."""
    fit, calls = PhonotacticClassifier.fit, []

    def record_groups(self, X, y, groups=None, **kwargs):
        calls.append(None if groups is None else list(groups))
        return fit(self, X, y, groups, **kwargs)

    monkeypatch.setattr(PhonotacticClassifier, "fit", record_groups)
    return calls


@pytest.mark.filterwarnings("default:Skipped the subdirectories")
@pytest.mark.parametrize("filename", ["gmm.joblib", "gmm.skops"])
def test_train_on_directory_saves_pipeline_with_llr_and_explain(
    run_cli, fitted_groups, filename
):
    Path("corpus/empty").mkdir()
    for name in "README.txt", "up/._0.wav":
        Path("corpus", name).write_text("not audio")
    error = run_cli(f"train corpus {GMM} -o {filename} -q").err
    assert all(name in error for name in ("README.txt", "._0.wav", "files: empty"))
    assert fitted_groups == [(["speaker 0"] * 2 + ["speaker 1"] * 2) * 2]
    result = run_cli(f"evaluate {filename} corpus --json")
    assert json.loads(result.out)["accuracy"] == 1

    model, path = io.load_model(filename), "corpus/up/speaker 0/0.wav"
    command = f"predict {filename} '{path}' --scores llr --explain 2 --json"
    record = json.loads(run_cli(command).out)
    assert isinstance(model, Pipeline)
    assert model["gmm"].n_jobs is model["classifier"].n_jobs is None
    assert_allclose(model.predict_llr([path]), [list(record["llr"].values())])
    assert list(map(list, model.explain([path], n=2)[0])) == record["ngrams"]
    assert model.extract_ivectors([path]).shape == (1, 2)
    assert model.predict_log_likelihood([path]).argmax() == 1
    assert not hasattr(model[:-1], "predict_llr")


def test_groups_and_dev_options_override_speaker_subdirectories(run_cli, fitted_groups):
    rows = (f"{x},{x.stem}\n" for x in Path("corpus").rglob("*.wav"))
    Path("groups.csv").write_text("path,speaker\n" + "".join(rows))
    run_cli(f"train corpus {GMM} --groups groups.csv -o new")
    run_cli(f"train corpus {GMM} --dev corpus -o new")
    assert fitted_groups == [list("02130213"), None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("corpus --set phones__output=lattice", "--front-end phones"),
        ("corpus --ignore SIL", "--ignore does not apply to --front-end encoder"),
        ("corpus --min-known 0", "--min-known does not apply"),
        ("corpus --analyzer char", "--analyzer is for transcripts"),
        ("corpus --front-end gmm --checkpoint a/b", "--checkpoint does not apply"),
        ("corpus --front-end gmm --lattice-scale 1", "--lattice-scale does not apply"),
        ("corpus --front-end phones --cache cache", "--cache does not apply"),
        ("corpus --cache model/cache", "model is not a writable directory"),
        ("corpus --column language", "--column describes a table"),
        ("corpus/up corpus/down", "one directory with a subdirectory for each"),
        ("'corpus/up/speaker 0'", "no recording is in a subdirectory"),
    ],
)
def test_train_rejects_arguments_before_decoding(
    get_error, monkeypatch, arguments, message
):
    monkeypatch.setattr(train, "check_recordings", lambda *_: pytest.fail("decoded"))
    assert message in get_error(f"train {arguments} -o new")


def test_missing_speech_extra_error_gives_command_and_choices(get_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    error = get_error("train corpus -o new")
    assert all(x in error for x in (".[speech]", "end gmm", "end phones"))
    assert ".[speech]" in get_error("predict pretrained corpus")


def test_file_named_pretrained_is_loaded_with_warning(run_cli):
    shutil.copy("model", "pretrained")
    expected = run_cli("predict ./pretrained test.txt -q")
    result = run_cli("predict pretrained test.txt -q")
    assert (result.out, expected.err) == (expected.out, "")
    assert "Using the file ./pretrained" in result.err


def test_commands_import_no_speech_module_for_transcripts():
    code = "import sys; from sklearn_phonotactic._cli.main import main; "
    code += "assert not main('predict model test.txt'.split()); "
    code += "import sklearn_phonotactic._cli.commands.train; "
    code += "assert not {'torch', 'transformers', 'langcodes'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_ctc_model_finds_moved_checkpoint_through_option(run_cli, ctc_checkpoint):
    shutil.copytree(ctc_checkpoint, "weights")
    options = "--front-end ctc --checkpoint weights -j 1"
    run_cli(f"train corpus {options} --set systems=bayes -o ctc")
    run_cli(f"tokenize corpus {options} -o expected.tsv")
    assert joblib.load("ctc")[0].checkpoint == str(Path("weights").absolute())
    Path("weights").rename("moved")
    run_cli("tokenize ctc corpus --checkpoint moved -j 1 -o actual.tsv")
    assert all((transcripts := io.read_transcripts("actual.tsv")).values())
    assert transcripts == io.read_transcripts("expected.tsv")


def test_tokenize_saves_table_that_other_commands_read(run_cli, fitted_groups):
    run_cli(f"train corpus {GMM} -o gmm")
    expected = run_cli("predict gmm corpus --json").out
    Path("corpus/up/broken.wav").write_bytes(b"RIFF" + bytes(99))
    assert "broken.wav" in run_cli("tokenize gmm corpus -o tokens.csv -q", 1).err
    table = pd.read_csv("tokens.csv")
    assert list(table) == ["id", "language", "speaker", "tokens"]
    (tokens,) = joblib.load("gmm")[:-1].transform([f"corpus/{table['id'][7]}.wav"])
    assert table["tokens"][7].split() == list(map(str, tokens))
    assert run_cli("predict gmm tokens.csv --json").out == expected

    run_cli("train tokens.csv --groups-column speaker --set systems=bayes -o new")
    assert fitted_groups[0] == fitted_groups[1]
    assert json.loads(run_cli("evaluate new tokens.csv --json").out)["accuracy"] == 1
    run_cli("tokenize gmm 'corpus/up/speaker 0' -o unlabeled")
    assert [row[1] for row in run_cli("predict new unlabeled").rows[1:]] == ["up"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("corpus", "Pass a MODEL before INPUT"),
        ("model corpus --min-known 0", "--min-known does not apply"),
        ("model corpus --device nowhere", "device='nowhere'"),
        ("model corpus", "no front end"),
        ("pretrained corpus", "has no tokens"),
        ("model corpus --set a=1", "--set needs --front-end"),
        ("--front-end gmm corpus", "learns its tokens"),
        ("--front-end phones test.txt", "--front-end is for audio"),
        ("--front-end phones corpus --device cpu", "--device does not apply"),
        ("--front-end phones corpus --set phones__output=lattice", "makes lattices"),
    ],
)
def test_tokenize_rejects_arguments(get_error, arguments, message):
    assert message in get_error(f"tokenize {arguments} -o tokens.tsv")


def test_train_with_char_analyzer_counts_characters(run_cli):
    for subset in "train", "test":
        texts = io.read_transcripts(f"{subset}.txt")
        rows = (f"{x.replace(' ', '')},{key[:2]}\n" for key, x in texts.items())
        Path(f"{subset}.csv").write_text("text,language\n" + "".join(rows))
    run_cli("train train.csv --analyzer char --set systems=bayes -o new")
    assert json.loads(run_cli("evaluate new test.csv --json").out)["accuracy"] == 1
