"""The wav2vec2 networks against transformers, on tiny random checkpoints."""

from concurrent.futures import ThreadPoolExecutor
from shutil import copytree

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from wav2vec2_checkpoint import run_transformers, save_checkpoint, update_json

from sklearn_phonotactic.audio._checkpoints import locate_checkpoint
from sklearn_phonotactic.audio._int8 import supports_int8
from sklearn_phonotactic.audio._wav2vec2 import MODEL_TYPES, CTCNetwork, Wav2Vec2Network

rng = np.random.default_rng(0)
WINDOWS = [rng.normal(0.1, 0.2, n).astype("f4") for n in (5000, 1600, 8000, 5000)]
LAYER_NORM = {"feat_extract_norm": "layer", "do_stable_layer_norm": True}
ARCHITECTURES = [
    *((model_type, {}) for model_type in MODEL_TYPES),
    ("wav2vec2", LAYER_NORM | {"adapter_attn_dim": 4}),  # MMS
    ("wav2vec2", LAYER_NORM | {"add_adapter": True, "num_adapter_layers": 1}),
    ("hubert", LAYER_NORM | {"do_normalize": False}),
]


def load_network(directory, network_class=CTCNetwork, int8=False):
    return network_class(locate_checkpoint(directory, None), "cpu", int8)


@pytest.fixture
def directory(ctc_checkpoint, tmp_path):
    return copytree(ctc_checkpoint, tmp_path / "copy")


@pytest.mark.parametrize(("model_type", "settings"), ARCHITECTURES)
def test_batched_outputs_equal_transformers_on_one_window(
    tmp_path, model_type, settings
):
    save_checkpoint(tmp_path, model_type, **settings)
    expected = run_transformers(tmp_path, WINDOWS[3])
    logits = load_network(tmp_path).compute_logits(WINDOWS)[3]
    assert_allclose(logits, expected.logits[0], atol=1e-4)
    encoder = load_network(tmp_path, Wav2Vec2Network)
    states = torch.stack(encoder.compute_states(WINDOWS)[3])
    assert states.shape[::2] == (encoder.layer_count, encoder.width)
    assert_allclose(states, torch.cat(expected.hidden_states[1:]), atol=1e-4)
    if supports_int8("cpu"):
        errors = load_network(tmp_path, int8=True).compute_logits(WINDOWS)[3] - logits
        assert 0 < np.linalg.norm(errors) < 0.05 * np.linalg.norm(logits)


@pytest.mark.parametrize("model_type", ["wav2vec2", "wav2vec2-conformer"])
def test_compute_states_is_thread_safe(tmp_path, model_type):
    network = load_network(save_checkpoint(tmp_path, model_type), Wav2Vec2Network, True)

    def compute_states(window):
        return torch.stack(network.compute_states([window])[0])

    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(compute_states, WINDOWS * 5))
    for window, result in zip(WINDOWS * 5, results, strict=True):
        assert_allclose(result, compute_states(window), atol=1e-4)


def test_loading_ignores_settings_that_select_code_or_files(directory):
    expected = load_network(directory).compute_logits(WINDOWS)[0]
    (directory / "custom.py").write_text("raise SystemExit")
    update_json(directory / "adapter_config.json", base_model_name_or_path="/absent")
    update_json(
        directory / "config.json",
        _attn_implementation="absent",
        attn_implementation="absent",
        auto_map={"AutoConfig": "custom.Config", "AutoModelForCTC": "custom.Model"},
        dtype="float16",
        quantization_config={"quant_method": "fp8"},
        return_dict=False,
        transformers_weights="absent.safetensors",
    )
    network = load_network(directory)
    assert not network._model.use_kernels
    assert_array_equal(network.compute_logits(WINDOWS)[0], expected)


def test_loading_prints_nothing_and_restores_verbosity(ctc_checkpoint, capfd):
    verbosity = transformers.logging.get_verbosity()
    capfd.readouterr()
    load_network(ctc_checkpoint, Wav2Vec2Network)  # The head's weights are unused.
    assert capfd.readouterr() == ("", "")
    assert transformers.logging.get_verbosity() == verbosity


def test_checkpoint_without_head_loads_only_as_encoder(tmp_path):
    save_checkpoint(tmp_path, has_head=False)
    assert load_network(tmp_path, Wav2Vec2Network).layer_count == 2
    with pytest.raises(ValueError, match="no CTC head"):
        load_network(tmp_path)


@pytest.mark.parametrize(
    ("filename", "settings", "message"),
    [
        ("config.json", {"model_type": "whisper"}, "'whisper', which is not in the"),
        ("config.json", {"num_hidden_layers": 3}, r"layers\.2.*are missing"),
        ("config.json", {"vocab_size": 9}, "lm_head.*shape"),
        ("config.json", {"hidden_size": "16"}, r"config\.json: .*hidden_size"),
        ("processor_config.json", {"feature_extractor": {"sampling_rate": 8}}, "is 8"),
    ],
)
def test_loading_invalid_settings_reports_cause(directory, filename, settings, message):
    update_json(directory / filename, **settings)
    with pytest.raises(ValueError, match=message):
        load_network(directory)


def test_loading_truncated_weights_reports_file(directory):
    path = directory / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"model\.safetensors: invalid"):
        load_network(directory)
