"""SpeechEncoder's parameters and cache, on tiny random checkpoints."""

import errno
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from wav2vec2_checkpoint import run_transformers
from whisper_checkpoint import save_whisper, synthesize_tones

from sklearn_phonotactic import SpeechEncoder, SpokenLanguageClassifier
from sklearn_phonotactic.audio._speech_encoder import REQUIRED_MODULES

X = synthesize_tones([0, 1, 2], [0.1, 2.5, 0.51])


@pytest.fixture
def encoder(whisper_checkpoint):
    return SpeechEncoder(whisper_checkpoint, int8=False, n_jobs=1)


def encode_all(encoder, **parameters):
    return np.concatenate(clone(encoder).set_params(**parameters).transform(X))


def test_transform_returns_50_normalized_frames_per_second(encoder):
    no_signal = [(np.zeros(8000), 8000), (np.zeros(0), 8000), (X[0][0][:800], 16_000)]
    utterances = encoder.set_params(window_seconds=1).transform(iter(X + no_signal))
    assert [x.shape for x in utterances] == [(n, 16) for n in (5, 125, 26, 0, 0, 0)]
    assert {x.dtype for x in utterances} == {np.dtype(np.float16)}
    assert_allclose(utterances[1].mean(axis=1), 0, atol=0.01)
    assert_allclose(utterances[1].std(axis=1), 1, atol=0.01)


@pytest.mark.parametrize("layers", [[3, 1], range(3, 0, -2), np.array([3, 1])])
def test_layers_are_concatenated_in_given_order(encoder, layers):
    expected = np.hstack([encode_all(encoder, layers=layer) for layer in (3, 1)])
    assert_array_equal(encode_all(encoder, layers=layers), expected)


@pytest.mark.parametrize("layers", [0, 4, [], [1, -1], [1.5], [[1]], "1", True])
def test_invalid_layers_are_rejected(encoder, layers):
    with pytest.raises(ValueError, match="layers"):
        encode_all(encoder, layers=layers)


@pytest.mark.parametrize("int8", [False, True])
def test_output_is_independent_of_batch_size(encoder, int8):
    expected = encode_all(encoder.set_params(int8=int8))
    assert_allclose(
        encode_all(encoder, batch_size=2), expected, atol=0.1 if int8 else 5e-3
    )


def test_channel_selects_one_column_of_samples(encoder):
    stereo = np.column_stack([np.zeros(len(X[1][0])), X[1][0]]), 16_000
    expected = encoder.transform(X[1:2])
    assert_array_equal(encoder.set_params(channel=1).transform([stereo]), expected)


def test_wav2vec2_frames_match_transformers(ctc_checkpoint):
    (frames,) = SpeechEncoder(ctc_checkpoint, layers=1, int8=False).transform(X[1:2])
    states = run_transformers(ctc_checkpoint, X[1][0]).hidden_states[1][0]
    assert_allclose(frames, torch.layer_norm(states, [16]), atol=0.01)


def test_encoder_saved_alone_gives_same_frames(encoder, tmp_path):
    directory = save_whisper(tmp_path, kind="encoder")
    assert_array_equal(encode_all(encoder, checkpoint=directory), encode_all(encoder))


def test_missing_device_is_an_error_except_after_fit(encoder):
    loaded = pickle.loads(pickle.dumps(encoder.fit())).set_params(device="cuda:99")
    assert_array_equal(loaded.transform(X)[0], encoder.transform(X)[0])
    for method in loaded.fit, clone(loaded).transform:
        with pytest.raises(ValueError, match="device='cuda:99'"):
            method(X)


def test_cache_key_depends_on_audio_layers_and_weights(
    encoder, network_inputs, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    expected = encode_all(encoder.set_params(cache_directory="~/cache"))
    assert_array_equal(encode_all(encoder, batch_size=2), expected)
    assert len(network_inputs) == len(list(tmp_path.glob("cache/*/*"))) == 3
    encode_all(encoder, layers=1)
    encode_all(encoder, checkpoint=save_whisper(tmp_path / "other", seed=1))
    encoder.transform([X[0], (X[0][0] / 2, 16_000)])
    assert len(network_inputs) == 10


def test_damaged_cache_entry_is_encoded_again(encoder, network_inputs, tmp_path):
    (expected,) = encoder.set_params(cache_directory=tmp_path).transform(X[:1])
    (path,) = tmp_path.glob("*/*")
    content = path.read_bytes()
    np.savez(path, other=expected)
    variants = [b"", content[:-30], path.read_bytes()]
    for index in range(0, len(content), 7):
        variants.append(bytearray(content))
        variants[-1][index] ^= 0x41
    for variant in variants:
        path.write_bytes(variant)
        assert_array_equal(encoder.transform(X[:1])[0], expected)
    path.write_bytes(b"")
    network_inputs.clear()
    encoder.transform([X[0], X[0]])
    assert len(network_inputs) == 1


def test_read_only_cache_is_read_and_warns_once(
    encoder, network_inputs, tmp_path, monkeypatch
):
    def raise_read_only(*args, **kwargs):
        raise OSError(errno.EROFS, "Read-only file system")

    expected = encode_all(encoder)
    encoder.set_params(cache_directory=tmp_path).transform(X[:1])
    network_inputs.clear()
    monkeypatch.setattr(Path, "mkdir", raise_read_only)  # root ignores permissions.
    with pytest.warns(UserWarning, match="not writable: Read-only") as records:
        assert_array_equal(encode_all(encoder), expected)
    assert (len(records), len(network_inputs)) == (1, 2)


@pytest.mark.parametrize("module", REQUIRED_MODULES)
def test_missing_dependency_error_names_extra(encoder, module, monkeypatch):
    pretrained = SpokenLanguageClassifier.from_pretrained(checkpoint=encoder.checkpoint)
    monkeypatch.setitem(sys.modules, module, None)
    for function in (
        encoder.fit,
        encoder.transform,
        pretrained.predict,
        lambda X: clone(pretrained).fit(X, [0, 1, 2]),
    ):
        with pytest.raises(ImportError, match=rf"{module} is not .*\[speech\]"):
            function(X)


def test_pretrained_model_with_codes_does_not_import_transformers(whisper_checkpoint):
    code = """
import sys
from sklearn_phonotactic import SpokenLanguageClassifier as Classifier
model = Classifier.from_pretrained(["en", "deu"], checkpoint=sys.argv[1])
model.predict([([0, 0.1, 0.2] * 900, 16_000)])
assert "transformers" not in sys.modules
"""
    command = [sys.executable, "-W", "error", "-c", code, whisper_checkpoint]
    subprocess.run(command, check=True)
