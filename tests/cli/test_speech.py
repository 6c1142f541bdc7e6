"""End-to-end language identification from synthesized speech, with no mocks."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose

from sklearn_phonotactic import io
from sklearn_phonotactic._cli.main import main
from sklearn_phonotactic.audio._networks import WindowEncoder

pytestmark = pytest.mark.skipif(
    not shutil.which("espeak-ng"), reason="espeak-ng is not installed."
)

CHECKPOINT = "--checkpoint openai/whisper-tiny"
SENTENCES = {
    "en": [
        "The weather was rather cold this Thursday morning.",
        "She thought that the children would walk through the woods.",
        "We have been waiting for the early train to the north.",
        "His brother works with three other writers in the church.",
        "Nothing is worth more than a warm house in winter.",
        "They will bring the first birds over the river.",
        "Which of these things would you rather throw away?",
        "My mother heard the thunder while she was working.",
    ],
    "es": [
        "La casa de mi abuela está cerca de la plaza.",
        "Mañana vamos a comer pescado con patatas.",
        "Los estudiantes cantan una canción muy bonita.",
        "El camino al pueblo pasa por las montañas.",
        "Todos los sábados compramos naranjas y tomates.",
        "Mi hermana trabaja en una escuela pequeña.",
        "Esta semana estamos buscando otro apartamento.",
        "La pelota estaba debajo de la mesa de la cocina.",
    ],
}
TRAINING_SENTENCE_COUNT = 6
EXPECTED = {"en6": "en", "en7": "en", "es6": "es", "es7": "es"}


@pytest.fixture(scope="module")
def speech_directory(tmp_path_factory):
    """Train and test corpora in one voice, so only phones distinguish the languages."""
    directory = tmp_path_factory.mktemp("speech")
    for language, sentences in SENTENCES.items():
        for index, sentence in enumerate(sentences):
            subset = "train" if index < TRAINING_SENTENCE_COUNT else "test"
            path = directory / subset / language / f"{language}{index}.wav"
            path.parent.mkdir(exist_ok=True, parents=True)
            command = ["espeak-ng", "-v", language, "-w", path, "--stdin"]
            subprocess.run(command, input=sentence.encode(), check=True)
    return directory


@pytest.fixture(autouse=True)
def _copy_speech(run_cli, speech_directory):
    shutil.copytree(speech_directory, ".", dirs_exist_ok=True)


@pytest.fixture(scope="module")
def encoder_model(speech_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("encoder")
    model, cache = directory / "model.skops", directory / "cache"
    options = f"{CHECKPOINT} -q -j 1 --device cpu --cache".split()
    command = ["train", speech_directory / "train", "-o", model, *options, cache]
    assert main(list(map(str, command))) == 0
    return model


def get_languages(result):
    return {row[0]: row[1] for row in result.rows[1:]}


@pytest.fixture
def encoded_windows(monkeypatch):
    """Each window that is passed to the encoder."""
    encode, windows = WindowEncoder.__call__, []
    monkeypatch.setattr(
        WindowEncoder, "__call__", lambda self, x: windows.extend(x) or encode(self, x)
    )
    return windows


def test_evaluate_encodes_each_recording_once(run_cli, encoder_model, encoded_windows):
    result = run_cli(f"evaluate {encoder_model} test --json --report report.html")
    assert json.loads(result.out)["accuracy"] == 1
    assert len(encoded_windows) == len(EXPECTED)


def test_default_model_predicts_in_command_and_in_python(
    run_cli, encoder_model, encoded_windows
):
    Path("test/broken.wav").write_bytes(b"RIFF" + bytes(99))
    run_cli(f"predict {encoder_model} test --scores llr --explain 2 -o out.jsonl", 1)
    broken, *records = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert len(encoded_windows) == len(EXPECTED)
    assert "broken.wav" in broken["error"]
    assert {record["id"]: record["language"] for record in records} == EXPECTED
    path, record = records[0]["path"], records[0]
    assert record["duration"] == pytest.approx(soundfile.info(path).duration, abs=0.02)

    model = io.load_model(encoder_model)
    assert (model.device, model.n_jobs, model.verbose) == (None, None, 0)
    assert_allclose(model.predict_llr([path])[0], [*record["llr"].values()], atol=0.3)
    assert len(model.explain([path], 2)[0]) == len(record["ngrams"]) == 2
    assert any(encoder_model.with_name("cache").iterdir())


def test_tokenize_with_encoder_model_saves_units_for_train(run_cli, encoder_model):
    run_cli(f"tokenize {encoder_model} test -o units.tsv")
    (expected,) = io.load_model(encoder_model).tokenize(["test/en/en6.wav"])
    table = pd.read_csv("units.tsv", sep="\t", index_col="id")
    assert table["language"].to_dict() == EXPECTED
    assert (
        len(set(map(str, expected)) ^ set(table["tokens"]["en6"].split()))
        < len(expected) / 2
    )
    run_cli("train units.tsv -o new --set systems=bayes")
    assert get_languages(run_cli("predict new units.tsv")) == EXPECTED


def test_pretrained_accepts_codes_and_names(run_cli, get_error):
    command = f"pretrained test {CHECKPOINT}"
    result = run_cli(f"predict {command} --candidates en,Spanish")
    assert list(get_languages(result).values()) == ["en", "en", "Spanish", "Spanish"]
    Path("test/en").rename("test/English")
    result = run_cli(f"evaluate {command} --candidates en,Spanish --json")
    assert json.loads(result.out)["accuracy"] == 1
    assert "Klingon" in get_error(f"predict {command} --candidates en,Klingon")
    assert "no n-gram system" in get_error(f"predict {command} --explain 3")


def test_phones_model_identifies_language_of_held_out_speech(run_cli):
    run_cli("train train --front-end phones -o speech.joblib -j 1")
    run_cli("tokenize --front-end phones test -o phones.tsv -j 1")
    assert get_languages(run_cli("predict speech.joblib phones.tsv")) == EXPECTED

    command = [sys.executable, "-m", "sklearn_phonotactic", "predict", "speech.joblib"]
    audio = Path("test/es/es7.wav").read_bytes()
    output = subprocess.check_output([*command, "-", "-j", "1"], input=audio)
    assert output.splitlines()[1].split()[1] == b"es"
