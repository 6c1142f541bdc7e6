"""Files from released versions must keep opening. Never rewrite those files."""

import shutil
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_phonotactic import SnGMTransformer, io
from sklearn_phonotactic._cli.main import main

DIRECTORIES = sorted(Path(__file__).parent.glob("saved/*/workflows*"))


@pytest.fixture(params=DIRECTORIES, ids=lambda path: f"{path.parent.name}/{path.name}")
def directory(request):
    return request.param


@pytest.fixture
def expected(directory):
    with np.load(directory / "expected.npz") as arrays:
        return dict(arrays)


def load_model(path):
    if path.suffix == ".skops":
        return skops.io.load(path, skops.io.get_untrusted_types(file=path))
    return joblib.load(path)


@pytest.mark.parametrize(
    ("filename", "key"),
    [
        ("pipeline.joblib", "pipeline"),
        ("pipeline.skops", "pipeline"),
        ("search.joblib", "search"),
        ("train-text.skops", "train_text"),
    ],
)
def test_saved_model_reproduces_probabilities(directory, expected, filename, key):
    model = load_model(directory / filename)
    assert_allclose(model.predict_proba(expected["X_test"]), expected[key], atol=5e-3)


def test_saved_search_scores_and_refits_with_its_scorer(directory, expected):
    search, X, y = (
        joblib.load(directory / "search.joblib"),
        expected["X"],
        expected["y"],
    )
    assert search.score(X, y) == pytest.approx(expected["search_score"], abs=0.01)
    assert clone(search).fit(X, y).best_params_ == search.best_params_


def test_saved_audio_model_decodes_and_classifies(directory, expected):
    model = joblib.load(directory / "train-audio.joblib")
    probabilities = model[-1].predict_proba(expected["X_test"])
    assert_allclose(probabilities, expected["train_audio"], atol=5e-3)
    assert_allclose(model.predict_proba([(np.zeros(9), 8000)]), [[0.5, 0.5]])


@pytest.mark.parametrize(
    ("filename", "key"),
    [("train-text.skops", "train_text"), ("search.joblib", "search")],
)
def test_predict_command_accepts_saved_model(
    directory, expected, filename, key, tmp_path, capsys
):
    lines = [f"u{index} {text}\n" for index, text in enumerate(expected["X_test"])]
    (tmp_path / "text").write_text("".join(lines))
    assert main(["predict", str(directory / filename), str(tmp_path / "text")]) == 0
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()[1:]]
    labels = np.unique(expected["y"])[expected[key].argmax(axis=1)]
    assert [row[1] for row in rows] == labels.tolist()


def test_load_counts_restores_values_layout_and_ids(directory, expected):
    ids, counts = io.load_counts(directory / "counts.npz")
    assert ids == [f"u{index}" for index in range(len(expected["X"]))]
    assert_array_equal(counts.toarray(), expected["counts"])
    assert counts.layout.names() == expected["names"].tolist()


def test_pickled_inputs_keep_their_state(directory, expected):
    counts, lattice, segment = joblib.load(directory / "inputs.joblib")
    assert_array_equal(counts.toarray(), expected["counts"])
    assert counts[:2].layout.names() == expected["names"].tolist()
    assert_allclose(lattice.posteriors(), expected["posteriors"])
    assert segment == io.AudioSegment("call.sph", 1.5, 3, channel=1)


def test_fit_resumes_from_saved_checkpoint(directory, expected, tmp_path):
    checkpoint = shutil.copy(directory / "checkpoint.npz", tmp_path)
    counts = io.load_counts(directory / "counts.npz")[1]
    # A fit that ignored the file would follow this seed to another loss curve.
    model = SnGMTransformer(3, random_state=1).fit(counts, checkpoint=checkpoint)
    assert_allclose(model.loss_curve_, expected["loss_curve"], rtol=1e-9)
    assert_allclose(model.components_, expected["components"], atol=1e-4)
