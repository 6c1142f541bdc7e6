"""Compare settings of CTC lattices on wav2vec2-base-960h: memory, accuracy, counts."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from harness import (
    format_percentages,
    make_parser,
    print_header,
    print_row,
    run_in_subprocess,
)
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import (
    RepeatedStratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import (
    CountDamper,
    Lattice,
    NgramCountVectorizer,
    PhonotacticClassifier,
)
from sklearn_phonotactic._utils.atomic import open_atomic
from sklearn_phonotactic.audio._checkpoints import locate_checkpoint
from sklearn_phonotactic.audio._ctc_recognizer import read_vocabulary
from sklearn_phonotactic.audio._windows import SAMPLE_RATE, iter_windows
lazy from sklearn_phonotactic.audio._wav2vec2 import load_ctc_network

CHECKPOINT = "facebook/wav2vec2-base-960h"
CLIP_SECONDS, CLIPS_PER_LANGUAGE = 6, 25
SAMPLE_STEP = 13  # The costly comparisons use every 13th clip.
# Pairs of beam and lattice_scale. A beam of 0 gives the best path.
SETTINGS = (0, 1), (2, 0.25), (3, 0.25), (3, 0.5), (4, 0.5), (10, 0.25), (10, 1)


def select_clips(data_directory):
    """Return rows of folds 1 and 2, each from a different video."""
    rows_by_language = defaultdict(dict)
    with (data_directory / "speech/voxlingua-13.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if row["fold"] != "0" and float(row["seconds"]) >= CLIP_SECONDS:
                rows_by_language[row["label"]].setdefault(row["speaker"], row)
    return [
        row
        for _, rows in sorted(rows_by_language.items())
        for row in list(rows.values())[:CLIPS_PER_LANGUAGE]
    ]


def save_logits(data_directory, audio_directory, logits_path):
    """Encode the start of each clip, and a sample of the clips with ``int8``."""
    rows, checkpoint = select_clips(data_directory), locate_checkpoint(CHECKPOINT, None)
    paths = [audio_directory / row["path"] for row in rows]
    clips = [
        window.samples[: CLIP_SECONDS * SAMPLE_RATE]
        for window in iter_windows(paths, None, 100)
    ]

    def compute_logits(clips, int8):
        network = load_ctc_network(checkpoint, "cpu", int8)
        return np.array([network.compute_logits([clip])[0] for clip in clips])

    logits = compute_logits(clips, False)
    with open_atomic(logits_path) as file:
        np.savez(
            file,
            logits=logits,
            int8_logits=compute_logits(clips[::SAMPLE_STEP], True),
            tokens=read_vocabulary(checkpoint, logits.shape[2]),
            labels=[row["label"] for row in rows],
        )


def build_lattices(logits, tokens, beam):
    """Return a lattice for each matrix in ``logits``."""
    return [Lattice.from_ctc(frames, tokens.tolist(), beam=beam) for frames in logits]


def fit_estimator(estimator, logits, tokens, beam):
    """Build lattices, and fit them with alternating labels."""
    estimator.fit(build_lattices(logits, tokens, beam), np.arange(len(logits)) % 2)


def compare_memory(data):
    """Print the peak memory of a process that builds lattices and fits them."""
    logits, tokens = data["logits"], data["tokens"]
    sample = logits[:: len(logits) // 6][:6]
    vectorizer, classifier = NgramCountVectorizer((1, 4)), PhonotacticClassifier()
    print_header("Speech", "Estimator, on orders 1–4", "beam", "Peak GB")
    for name, inputs, estimators, beams in (
        ("6 clips, 36 s", sample, [vectorizer, classifier], [10, 3]),
        ("1 clip, 36 s", [np.concatenate(sample)], [vectorizer], [10, 3]),
        ("325 clips, 32 min", logits, [vectorizer, classifier], [3]),
        ("1 clip, 32 min", [np.concatenate(logits)], [vectorizer], [3]),
    ):
        for estimator in estimators:
            for beam in beams:
                _, peak = run_in_subprocess(
                    fit_estimator, estimator, inputs, tokens, beam
                )
                print_row(name, type(estimator).__name__, beam, f"{peak:.2f}")


def compare_accuracy(data):
    """Print cross-validated accuracy on 1–3-grams, which fit in memory at any beam."""
    y, splitter = data["labels"], RepeatedStratifiedKFold(n_repeats=2, random_state=0)
    ridge = make_pipeline(CountDamper(), RidgeClassifier(tol=0.01))
    print_header("beam", "lattice_scale", "Arcs a second", "Ridge", "Classifier")
    for beam, scale in SETTINGS:
        X = build_lattices(data["logits"], data["tokens"], beam)
        vectorizer = NgramCountVectorizer(boundaries=True, lattice_scale=scale)
        counts = vectorizer.fit_transform(X)
        y_pred = cross_val_predict(PhonotacticClassifier(n_components=50), counts, y)
        ridge_scores = cross_val_score(ridge, counts, y, cv=splitter)
        arc_rate = np.mean([len(lattice.labels) for lattice in X]) / CLIP_SECONDS
        accuracies = format_percentages([ridge_scores.mean(), np.mean(y_pred == y)])
        print_row(beam, scale, f"{arc_rate:.0f}", *accuracies)


def compare_counts(data):
    """Print the total absolute error of the counts, as a percentage of their sum.

    The reference is the float64 expectation under the model's unpruned posteriors.
    """
    logits, tokens = data["logits"][::SAMPLE_STEP], data["tokens"]
    vectorizer = NgramCountVectorizer(lattice_scale=1, dtype=float)
    exact = vectorizer.fit_transform(build_lattices(logits, tokens, np.inf)).toarray()
    orders = (vectorizer.ngrams_ >= 0).sum(axis=1)
    vocabulary = vectorizer.get_feature_names_out()
    print_header("Logits", "beam", "lattice_scale", "Unigrams", "Bigrams", "Trigrams")
    for name, inputs, settings in (
        ("float32", logits, SETTINGS),
        ("int8", data["int8_logits"], [(0, 1), (3, 0.25), (10, 1)]),
    ):
        for beam, scale in settings:
            vectorizer = NgramCountVectorizer(
                vocabulary=vocabulary, lattice_scale=scale
            )
            counts = vectorizer.fit_transform(build_lattices(inputs, tokens, beam))
            errors = np.bincount(orders, abs(counts.toarray() - exact).sum(axis=0))
            totals = np.bincount(orders, exact.sum(axis=0))
            print_row(name, beam, scale, *format_percentages(errors[1:] / totals[1:]))
    is_changed = logits.argmax(axis=2) != data["int8_logits"].argmax(axis=2)
    print(f"\nint8 changes the best label of {is_changed.mean():.1%} of the frames.")


def compare_precision(data):
    """Print the percentage of the counts that the float32 threshold drops."""
    logits, tokens = data["logits"][::SAMPLE_STEP], data["tokens"]
    print_header("Speech", "beam", "Bigrams", "Trigrams", "4-grams")
    for name, inputs, beam in (
        ("25 clips", logits, 3),
        ("25 clips", logits, 5),
        ("1 clip, 32 min", [np.concatenate(data["logits"])], 3),
    ):
        X, totals = build_lattices(inputs, tokens, beam), []
        for dtype in np.float32, np.float64:
            vectorizer = NgramCountVectorizer((2, 4), dtype=dtype)
            sums = vectorizer.fit_transform(X).astype(float).sum(axis=0)
            totals.append(np.bincount((vectorizer.ngrams_ >= 0).sum(axis=1), sums)[2:])
        print_row(name, beam, *format_percentages(1 - totals[0] / totals[1], 3))


PARTS = {
    "memory": compare_memory,
    "accuracy": compare_accuracy,
    "counts": compare_counts,
    "precision": compare_precision,
}

if __name__ == "__main__":
    parser = make_parser(__doc__, parts=PARTS)
    parser.add_argument("--audio", type=Path, help="the voxlingua-13 recordings")
    parser.add_argument("--logits", type=Path, required=True, help="a cache, as .npz")
    args = parser.parse_args()
    if not args.logits.exists():
        if not args.audio:
            parser.error(f"{args.logits} does not exist. Pass --audio to compute it.")
        save_logits(args.data_directory, args.audio, args.logits)
    with np.load(args.logits) as arrays:
        for part in args.parts or PARTS:
            PARTS[part](dict(arrays))
