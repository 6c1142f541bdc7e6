"""Tiny checkpoints of the wav2vec2 family, with random weights."""

import json

import torch

from sklearn_phonotactic.audio._wav2vec2 import transformers  # With no warning.

TOKENS = ["<s>", "|", "A", "B", "<pad>", "C", "D", "<unk>"]
TINY_CONFIG = {
    "conv_dim": (8, 8, 8),
    "conv_kernel": (10, 8, 8),
    "conv_stride": (5, 8, 8),
    "hidden_size": 16,
    "initializer_range": 0.1,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_conv_pos_embedding_groups": 2,
    "num_conv_pos_embeddings": 4,
    "num_hidden_layers": 2,
    "pad_token_id": TOKENS.index("<pad>"),
    "vocab_size": len(TOKENS),
}


def save_checkpoint(
    directory, model_type="wav2vec2", has_head=True, do_normalize=True, **settings
):
    """Save a model and its processor with transformers, and return ``directory``."""
    config = transformers.AutoConfig.for_model(model_type, **TINY_CONFIG | settings)
    auto_class = transformers.AutoModelForCTC if has_head else transformers.AutoModel
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        auto_class.from_config(config).save_pretrained(directory)
    vocabulary_path = directory / "vocab.json"
    vocabulary_path.write_text(json.dumps({t: i for i, t in enumerate(TOKENS)}))
    transformers.Wav2Vec2Processor(
        transformers.Wav2Vec2FeatureExtractor(do_normalize=do_normalize),
        transformers.Wav2Vec2CTCTokenizer(str(vocabulary_path)),
    ).save_pretrained(directory)
    return directory


def run_transformers(directory, samples):
    """Return the output of transformers' own feature extractor and model."""
    extractor = transformers.AutoFeatureExtractor.from_pretrained(directory)
    model = transformers.AutoModelForCTC.from_pretrained(directory, use_kernels=False)
    inputs = extractor(samples, sampling_rate=16_000, return_tensors="pt")
    with torch.inference_mode():
        return model(**inputs, output_hidden_states=True)


def update_json(path, **settings):
    """Add ``settings`` to a JSON file, which is created if it is absent."""
    content = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(content | settings))
