"""Tiny Whisper checkpoints with random weights, and signals that they can classify."""

import numpy as np
import torch
from wav2vec2_checkpoint import transformers, update_json

LANGUAGE_CODES = ["de", "en", "es", "fr"]
TINY_CONFIG = {
    "bos_token_id": 0,
    "d_model": 16,
    "decoder_attention_heads": 2,
    "decoder_ffn_dim": 32,
    "decoder_layers": 2,
    "decoder_start_token_id": 1,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
    "encoder_layers": 3,
    "eos_token_id": 0,
    "init_std": 0.2,
    "pad_token_id": 0,
    "vocab_size": 2 + len(LANGUAGE_CODES),
}


def save_whisper(directory, *, seed=0, kind="multilingual", **settings):
    """Save a "multilingual", "english" or "encoder" model, and return ``directory``."""
    config = transformers.WhisperConfig(**TINY_CONFIG | settings)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        model = transformers.WhisperForConditionalGeneration(config)
        for parameter in model.parameters():
            if parameter.ndim == 1:  # Initially, biases are 0 and scales are 1.
                parameter += 0.1 * torch.randn_like(parameter)
    (model.get_encoder() if kind == "encoder" else model).save_pretrained(directory)
    if kind == "multilingual":
        tokens = {f"<|{code}|>": i for i, code in enumerate(LANGUAGE_CODES, 2)}
        update_json(directory / "generation_config.json", lang_to_id=tokens)
    return directory


def synthesize_tones(class_indices, seconds=0.5, seed=0):
    """Return (samples, rate) pairs of noisy beeps, whose pitch depends on the class."""
    rng, recordings = np.random.default_rng(seed), []
    for index, duration in np.broadcast(class_indices, seconds):
        times = np.arange(round(duration * 16_000)) / 16_000
        envelope = np.sin(2 * np.pi * 5 * times + rng.uniform(0, 6)) > 0
        tone = 0.3 * envelope * np.sin(2 * np.pi * 400 * (1 + index) * times)
        recordings.append((tone + rng.normal(0, 0.01, len(times)), 16_000))
    return recordings
