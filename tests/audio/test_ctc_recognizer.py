"""`CTCRecognizer` on a tiny random checkpoint."""

import json
import pickle
import subprocess
import sys
from shutil import copytree

import numpy as np
import pytest
import transformers
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from wav2vec2_checkpoint import TOKENS, run_transformers, update_json

from sklearn_phonotactic import (
    CTCRecognizer,
    Lattice,
    MMINgramClassifier,
    NgramCountVectorizer,
    SnGMTransformer,
)
from sklearn_phonotactic.audio._windows import iter_windows

NOISE = np.random.default_rng(0).normal(0, 0.1, 56_000).astype(np.float32)
RECORDINGS = [(NOISE, 16_000)]


@pytest.fixture
def directory(ctc_checkpoint, tmp_path):
    return copytree(ctc_checkpoint, tmp_path / "copy")


def test_transform_equals_greedy_decoding_of_transformers(ctc_checkpoint):
    labels = run_transformers(ctc_checkpoint, NOISE).logits[0].argmax(-1)
    assert TOKENS.index("<pad>") in labels
    expected = transformers.AutoTokenizer.from_pretrained(ctc_checkpoint).decode(labels)
    [actual] = CTCRecognizer(ctc_checkpoint).transform(RECORDINGS)
    assert len(expected) > 50
    assert actual.replace(" ", "").replace("|", " ").strip() == expected


@pytest.mark.parametrize("parameters", [{}, {"beam": 1}])
def test_transform_to_lattice_equals_from_ctc(ctc_checkpoint, parameters):
    logits = run_transformers(ctc_checkpoint, NOISE).logits[0]
    expected = Lattice.from_ctc(logits.numpy(), TOKENS, **parameters)
    model = CTCRecognizer(ctc_checkpoint, output="lattice", **parameters)
    counts = NgramCountVectorizer().fit_transform(
        [expected, *model.transform(RECORDINGS)]
    )
    assert_allclose(*counts.toarray(), atol=1e-3)


def test_transform_of_long_recording_joins_its_windows(ctc_checkpoint):
    model = CTCRecognizer(ctc_checkpoint, window_seconds=1, batch_size=2)
    windows = [(w.samples, 16_000) for w in iter_windows(RECORDINGS, None, 1)]
    expected = " ".join(model.transform(windows))
    assert len(windows) > 3
    assert model.transform(RECORDINGS) == [expected]
    [lattice] = model.set_params(output="lattice").transform(RECORDINGS)
    assert lattice.best_path() == expected.split()


def test_transform_without_signal_returns_empty_utterances(ctc_checkpoint):
    X = [(samples, 16_000) for samples in (NOISE[:0], NOISE[:99], 0 * NOISE, NOISE)]
    model = CTCRecognizer(ctc_checkpoint)
    assert list(map(bool, model.transform(X))) == [False, False, False, True]
    lattices = model.set_params(output="lattice").transform(X)
    assert [bool(x.best_path()) for x in lattices] == [False, False, False, True]


def test_transform_selects_channel(ctc_checkpoint):
    stereo = [(np.column_stack([NOISE[::-1], NOISE]), 16_000)]
    expected = CTCRecognizer(ctc_checkpoint).transform(RECORDINGS)
    assert CTCRecognizer(ctc_checkpoint, channel=1).transform(stereo) == expected


@pytest.mark.parametrize("output", ["string", "lattice"])
@pytest.mark.parametrize(
    "steps",
    [
        [MMINgramClassifier(2, cv=2)],
        [NgramCountVectorizer((1, 2)), SnGMTransformer(2), LogisticRegression()],
    ],
    ids=["MMI", "SnGM"],
)
def test_pipeline_separates_tones_after_pickling(ctc_checkpoint, output, steps):
    y, times = [0, 1] * 6, np.arange(8000) / 16_000
    X = [
        (np.sin(2 * np.pi * (110, 3010)[label] * times) / 2 + noise / 20, 16_000)
        for label, noise in zip(y, np.resize(NOISE, (12, 8000)), strict=True)
    ]
    model = make_pipeline(CTCRecognizer(ctc_checkpoint, output=output), *steps)
    assert len(pickle.dumps(model.fit(X[:8], y[:8])[0])) < 1000
    assert pickle.loads(pickle.dumps(model)).predict(X[8:]).tolist() == y[8:]


def test_transform_reads_nested_added_and_unnamed_tokens(ctc_checkpoint, directory):
    vocabulary = {"<s>": 0, " ": 1, "<pad>": 4, "C": 5, "D": 6, "<unk>": 7}
    (directory / "vocab.json").write_text(json.dumps({"abk": {}, "eng": vocabulary}))
    update_json(
        directory / "tokenizer_config.json",
        target_lang="eng",
        added_tokens_decoder={"2": {"content": "A"}},
    )
    [text] = CTCRecognizer(ctc_checkpoint).transform(RECORDINGS)
    assert {"|", "A", "B"} <= set(text.split())
    expected = text.replace("|", "<space>").replace("B", "<3>")
    assert CTCRecognizer(directory).transform(RECORDINGS) == [expected]


def test_transform_without_vocabulary_reports_file(directory):
    (directory / "vocab.json").unlink()
    with pytest.raises(ValueError, match=r"vocab\.json: the file must exist"):
        CTCRecognizer(directory).transform(RECORDINGS)


def test_transform_without_blank_reports_setting(directory):
    update_json(directory / "config.json", pad_token_id=None)
    with pytest.raises(ValueError, match="pad_token_id must be"):
        CTCRecognizer(directory).transform(RECORDINGS)


@pytest.mark.parametrize(
    ("name", "value"), [("output", "text"), ("beam", -1), ("window_seconds", 0)]
)
def test_transform_rejects_invalid_parameter(ctc_checkpoint, name, value):
    with pytest.raises(ValueError, match=f"'{name}' parameter"):
        CTCRecognizer(ctc_checkpoint, **{name: value}).transform(RECORDINGS)


def test_transform_without_torch_reports_extra(ctc_checkpoint):
    code = """
import sys
from sklearn_phonotactic import CTCRecognizer
model = CTCRecognizer(sys.argv[1]).fit()
assert not {"torch", "transformers"} & set(sys.modules)
sys.modules["torch"] = None
model.transform([])
"""
    command = [sys.executable, "-c", code, ctc_checkpoint]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stderr.endswith('pip install ".[speech]"\n')
