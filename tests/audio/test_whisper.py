"""Whisper's features, encoder and language logits, against transformers."""

import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file
from wav2vec2_checkpoint import transformers
from whisper_checkpoint import save_whisper, synthesize_tones

from sklearn_phonotactic.audio._checkpoints import locate_checkpoint
from sklearn_phonotactic.audio._log_mel import compute_log_mel, make_mel_filters
from sklearn_phonotactic.audio._whisper import WhisperNetwork

((SAMPLES, _),) = synthesize_tones([0], 30)
SAMPLES = SAMPLES.astype(np.float32)


def extract_features(n_mels):
    extractor = transformers.WhisperFeatureExtractor(n_mels)
    return extractor(SAMPLES, sampling_rate=16_000, return_tensors="pt").input_features


def load_network(name):
    return WhisperNetwork(locate_checkpoint(name, None), "cpu", int8=False)


@pytest.mark.parametrize("n_mels", [80, 128])
def test_filters_and_log_mel_match_transformers(n_mels):
    filters = make_mel_filters(n_mels)
    expected = transformers.WhisperFeatureExtractor(n_mels).mel_filters
    assert_allclose(filters.T, expected, atol=1e-7)
    features = compute_log_mel(torch.tensor(SAMPLES), filters)
    assert_allclose(features.T, extract_features(n_mels)[0], atol=1e-4)


@pytest.mark.parametrize("is_pretrained", [True, False])
def test_states_and_statistics_match_transformers(is_pretrained, tmp_path):
    name = "openai/whisper-tiny"
    if not is_pretrained:
        name = save_whisper(tmp_path, num_mel_bins=128)
    checkpoint, network = locate_checkpoint(name, None), load_network(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        checkpoint.directory
    )
    encoder, decoder, recorded = model.get_encoder(), model.get_decoder(), {}
    pooled_layer = encoder.layers[round(len(encoder.layers) * 2 / 3) - 1]
    attention_outputs = [layer.encoder_attn.out_proj for layer in decoder.layers]
    for module in encoder.layer_norm, pooled_layer.fc2, *attention_outputs:
        module.register_forward_pre_hook(lambda m, x: recorded.update({m: x[0][0]}))
    with torch.inference_mode():
        expected = model(
            extract_features(model.config.num_mel_bins),
            decoder_input_ids=torch.tensor([[model.config.decoder_start_token_id]]),
            output_hidden_states=True,
        )

    layers = list(range(1, network.layer_count + 1))
    (output,) = network.encode_windows([SAMPLES], layers, with_statistics=True)
    states = [x[0] for x in expected.encoder_hidden_states[1:-1]]
    for actual, reference in zip(
        output.states, [*states, recorded[encoder.layer_norm]], strict=True
    ):
        assert (actual - reference).norm() < 1e-3 * reference.norm()
    logits = expected.logits[0, 0, list(checkpoint.read_language_tokens().values())]
    contexts = [recorded[module][0] for module in attention_outputs]
    statistics = {
        "activations": recorded[pooled_layer.fc2].mean(dim=0),
        "attention": torch.cat([*contexts, expected.decoder_hidden_states[-1][0, 0]]),
        "logits": logits - logits.mean(),
    }
    torch.testing.assert_close(output.statistics, statistics, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("with_statistics", [False, True])
def test_packed_batch_matches_single_windows(whisper_checkpoint, with_statistics):
    network = load_network(whisper_checkpoint)
    windows = [SAMPLES[:length] for length in (1600, 479_999, 16_001, 1600)]
    batch = network.encode_windows(windows, [2, 1], with_statistics=with_statistics)
    assert [len(output.states[0]) for output in batch] == [5, 1500, 51, 5]
    for window, actual in zip(windows, batch, strict=True):
        (expected,) = network.encode_windows(
            [window], [2, 1], with_statistics=with_statistics
        )
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def test_invalid_weights_error_names_file(whisper_checkpoint, tmp_path):
    path = shutil.copytree(whisper_checkpoint, tmp_path / "copy") / "model.safetensors"
    tensors = load_file(whisper_checkpoint / path.name)
    del tensors["model.encoder.conv2.weight"]
    save_file(tensors, path)
    with pytest.raises(ValueError, match=r"safetensors: .* encoder\.conv2\.weight"):
        load_network(path.parent)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="invalid safetensors file"):
        load_network(path.parent)
