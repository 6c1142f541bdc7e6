"""The alternatives to `SpokenLanguageClassifier`, on the same checkpoint."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory

import numpy as np
import torch
from joblib import Memory, cpu_count
from speech_corpora import SAMPLE_RATE, load_samples
lazy import ctranslate2
lazy from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from sklearn_phonotactic import SpeechEncoder
from sklearn_phonotactic.audio._languages import UNKNOWN_LANGUAGE, match_languages
from sklearn_phonotactic.audio._windows import FRAME_SAMPLES

WHISPER_SAMPLES = 30 * SAMPLE_RATE


class WhisperBaselines:
    """Whisper's language logits and mean last layer, in float32, on the first 30 s.

    With ``is_padded``, transformers runs on 30 s as usual. Otherwise the package's
    network runs on the real length, which takes a third of the time or less.
    """

    def __init__(self, checkpoint, cache_directory, *, is_padded):
        self.checkpoint, self.is_padded = checkpoint, is_padded
        self.memory = Memory(cache_directory, verbose=0)
        self.encoder = SpeechEncoder(checkpoint, int8=False)
        self.files = self.encoder._locate_checkpoint()
        self.tokens = self.files.read_language_tokens()

    def compute_outputs(self, recordings):
        """Return the logits and the means, each with a row per recording."""
        run = self._load_padded() if self.is_padded else self._load_unpadded()
        compute_cached = self.memory.cache(_call_function, ignore=["function"])

        def process_recording(recording):
            samples = load_samples(recording)[:WHISPER_SAMPLES]
            key = self.checkpoint, self.is_padded, hashlib.sha256(samples).hexdigest()
            return compute_cached(key, lambda: run(samples))

        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        with ThreadPoolExecutor(cpu_count()) as executor:
            outputs = list(executor.map(process_recording, recordings))
        torch.set_num_threads(thread_count)
        return tuple(map(np.array, zip(*outputs, strict=True)))

    def detect_languages(self, logits, classes):
        """Return the best of the classes that Whisper knows."""
        columns = match_languages(classes.tolist(), list(self.tokens))
        scores = np.where(columns == UNKNOWN_LANGUAGE, -np.inf, logits[:, columns])
        return classes[scores.argmax(axis=1)]

    def _load_padded(self):
        model = WhisperForConditionalGeneration.from_pretrained(self.checkpoint)
        extractor = WhisperFeatureExtractor.from_pretrained(self.checkpoint)
        prompt = torch.tensor([[model.config.decoder_start_token_id]])

        @torch.inference_mode()
        def run_model(samples):
            inputs = extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            output = model(**inputs, decoder_input_ids=prompt)
            frames = output.encoder_last_hidden_state[
                0, : len(samples) // FRAME_SAMPLES
            ]
            logits = output.logits[0, 0, list(self.tokens.values())]
            return logits.numpy(), frames.mean(dim=0).numpy()

        return run_model

    def _load_unpadded(self):
        layers = self.files.read_json("config.json")["encoder_layers"]
        self.encoder.set_params(layers=layers)
        encode = self.encoder._make_window_encoder(with_statistics=True)

        def run_model(samples):
            (arrays,) = encode([samples])
            return arrays["logits"], arrays["frames"].mean(axis=0, dtype=np.float32)

        return run_model


def _call_function(key, function):
    return function()


def load_ctranslate2_detectors(checkpoint):
    """Return functions from files to languages: serial, and with a worker per core."""
    extractor = WhisperFeatureExtractor.from_pretrained(checkpoint)
    with TemporaryDirectory() as directory:
        converter = ctranslate2.converters.TransformersConverter(checkpoint)
        converter.convert(directory, quantization="int8", force=True)

        def make_detector(worker_count):
            model = ctranslate2.models.Whisper(
                directory,
                compute_type="int8",
                inter_threads=worker_count,
                intra_threads=cpu_count() // worker_count,
            )

            def detect_language(path):
                inputs = extractor(load_samples(path), sampling_rate=SAMPLE_RATE)
                features = np.ascontiguousarray(inputs.input_features)
                view = ctranslate2.StorageView.from_array(features)
                return model.detect_language(view)[0][0][0].strip("<|>")

            def detect_languages(paths):
                with ThreadPoolExecutor(worker_count) as executor:
                    return list(executor.map(detect_language, paths))

            return detect_languages

        return make_detector(1), make_detector(cpu_count())
