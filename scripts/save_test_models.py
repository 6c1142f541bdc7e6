"""Save a small model of each estimator that has no fixture in the current format.

Usage: python scripts/save_test_models.py
"""

from pathlib import Path

import joblib
import numpy as np
from scipy.sparse import issparse
from scipy.special import softmax

from sklearn_phonotactic import (
    CountDamper,
    CTCRecognizer,
    FusionClassifier,
    GMMTokenizer,
    KMeansTokenizer,
    LengthNormalizer,
    LikelihoodPipeline,
    MFCCExtractor,
    MMIBigramClassifier,
    MMINgramClassifier,
    NgramCountVectorizer,
    PhoneRecognizer,
    PhonotacticClassifier,
    ScoreCalibrator,
    SMMTransformer,
    SnGMTransformer,
    SpeechEncoder,
    SpokenLanguageClassifier,
)
from sklearn_phonotactic._base import FORMAT_VERSION
from sklearn_phonotactic._utils.atomic import open_atomic
from sklearn_phonotactic.datasets import load_prompts

SAVED_DIRECTORY = Path(__file__).parents[1] / "tests/saved"
OUTPUT_DIRECTORY = SAVED_DIRECTORY / f"format-{FORMAT_VERSION}"


def call_method(model, method, X):
    """Return a method's output as one array. A tuple X is unpacked as arguments."""
    output = getattr(model, method)(*X if isinstance(X, tuple) else [X])
    if isinstance(output, list):
        is_text = isinstance(output[0], str)
        return np.array(output) if is_text else np.concatenate(output)
    return output.toarray() if issparse(output) else output


def save_record(model, **inputs):
    """Save a fitted model with the output of each method in ``inputs``."""
    calls = {method: (X, call_method(model, method, X)) for method, X in inputs.items()}
    record = {
        "model": model,
        "parameters": model.get_params(),
        "attributes": [name for name in vars(model) if name.endswith("_")],
        "calls": calls,
    }
    if hasattr(model, "get_feature_names_out") and hasattr(model, "transform"):
        record["names"] = model.get_feature_names_out().tolist()
    path = OUTPUT_DIRECTORY / f"{type(model).__name__}.joblib"
    if not path.exists():
        with open_atomic(path) as file:
            joblib.dump(record, file, compress=9)


def save_ivector_models():
    """Fit on the bundled prompts."""
    phones = load_prompts(min_seconds=3).data
    X_train, X_test = phones[::10], [*phones[1::150], ""]
    vectorizer = NgramCountVectorizer(
        token_map={"ZH": "SH"}, ignore=["SIL"], boundaries=True, max_features=150
    )
    counts = vectorizer.fit_transform(X_train)
    save_record(vectorizer, transform=X_test)
    test_counts = vectorizer.transform(X_test).toarray()
    save_record(CountDamper().fit(counts), transform=test_counts)
    for transformer_class in SnGMTransformer, SMMTransformer:
        # A tight tolerance makes the output independent of the solver.
        model = transformer_class(3).fit(counts).set_params(tol=1e-5)
        ivectors = model.transform(test_counts)
        save_record(
            model,
            transform=test_counts,
            score_samples=test_counts,
            inverse_transform=ivectors,
        )
    save_record(LengthNormalizer().fit(model.transform(counts)), transform=ivectors)


def save_calibrator():
    """Fit on synthetic scores."""
    rng, labels = np.random.default_rng(0), np.arange(120) % 4
    lengths = rng.uniform(3, 30, len(labels))
    scores = rng.normal(np.tile(np.eye(4, 3), 2)[labels])
    scores[:, 3:] = softmax(scores[:, 3:], axis=1)
    calibrator = ScoreCalibrator(
        2, score_type=["log", "probability"], priors=[4, 3, 2, 1], out_of_set=3
    )
    test_scores = scores[:5], [0, 1, 10, 20, 99]
    save_record(
        calibrator.fit(scores, labels, lengths),
        predict_proba=test_scores,
        predict_llr=test_scores,
    )


def save_classifiers():
    """Fit on the bundled prompts."""
    phones, languages = load_prompts(min_seconds=3, return_X_y=True)
    X_test = [*phones[1::150], ""]
    prefixes = [text[:60].rpartition(" ")[0] for text in phones[::20]]
    classifier = PhonotacticClassifier(max_features=300, n_components=3, ignore=["SIL"])
    classifier.fit(prefixes, languages[::20]).steps_["subspace"].set_params(tol=1e-5)
    save_record(
        classifier, predict_proba=X_test, predict_llr=X_test, extract_ivectors=X_test
    )
    for model in (
        MMIBigramClassifier(),
        MMINgramClassifier(ignore=["SIL"], priors=[1, 2, 3, 4, 5]),
    ):
        model.fit(prefixes, languages[::20])
        save_record(
            model,
            predict_proba=X_test,
            predict_llr=X_test,
            sequence_log_likelihood=X_test,
        )
    save_record(LikelihoodPipeline([("classifier", classifier)]), predict_llr=X_test)


def save_fusion():
    """Fit on the bundled prompts, with a member of each kind."""
    phones, languages = load_prompts(min_seconds=3, return_X_y=True)
    prefixes = [text[:60].rpartition(" ")[0] for text in phones[::20]]
    class_indices = np.unique(languages[::20], return_inverse=True)[1]
    scores = np.random.default_rng(0).normal(np.eye(5)[class_indices])
    characters = PhonotacticClassifier(
        systems="bayes", analyzer="char", max_features=300
    )
    model = FusionClassifier(
        [
            ("characters", characters, "phones"),
            ("bigram", MMIBigramClassifier(max_iter=0), "phones"),
            ("scores", "precomputed", "scores"),
        ]
    ).fit({"phones": prefixes, "scores": softmax(scores, axis=1)}, languages[::20])
    X_test = {"phones": [*phones[1:3], ""], "scores": softmax(scores[:3], axis=1)}
    save_record(model, predict_proba=X_test, predict_llr=X_test)


def save_audio_models():
    """Fit on a chirp in noise."""
    noise = np.random.default_rng(0).normal(0, 300, 4000)
    chirp = 9000 * np.sin(np.arange(4000) ** 2 / 3000)
    audio = [((chirp + noise).astype(np.int16), 8000)]
    extractor = MFCCExtractor(4, shifted_deltas=(1, 3, 2), normalize="mean")
    save_record(extractor, transform=audio)
    features = extractor.transform(audio)
    save_record(GMMTokenizer(4, merge_repeats=True).fit(features), transform=features)
    # Its output depends on pocketsphinx's model, so only silence is recorded.
    save_record(PhoneRecognizer(channel=0, n_jobs=1), transform=[(np.zeros(9), 8000)])
    save_record(CTCRecognizer(output="lattice"))  # Any output would need a download.


def save_speech_models():
    """Fit on chirps in noise, in float32, whose output varies little by processor."""
    rates = np.array([[6000], [900], [5000], [800], [4000]])
    chirps = 9000 * np.sin(np.arange(1600) ** 2 / rates)
    signals = np.random.default_rng(0).normal(chirps, 300).astype(np.int16)
    audio = [(samples, 8000) for samples in signals]
    settings = {"checkpoint": "openai/whisper-tiny", "int8": False, "device": "cpu"}
    save_record(SpeechEncoder(**settings).fit(), transform=audio[:1])
    frames = list(np.random.default_rng(0).normal(size=(2, 20, 3)))
    save_record(KMeansTokenizer(4).fit(frames), transform=frames)
    model = SpokenLanguageClassifier(**settings).fit(audio[:4], ["de", "fr"] * 2)
    X_test = [audio[4], (np.zeros(9), 8000)]
    save_record(model, predict_proba=X_test, predict_llr=X_test, tokenize=X_test)


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    save_ivector_models()
    save_calibrator()
    save_classifiers()
    save_fusion()
    save_audio_models()
    save_speech_models()
