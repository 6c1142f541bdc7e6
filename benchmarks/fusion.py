"""Fuse the phones and the words' characters of the Arabic dialect corpus."""

import numpy as np
from harness import (
    format_percentages,
    format_target,
    make_parser,
    print_header,
    print_row,
)
from sklearn.model_selection import StratifiedKFold

from sklearn_phonotactic import FusionClassifier, PhonotacticClassifier, metrics
from sklearn_phonotactic.datasets import fetch_arabic_dialects
from sklearn_phonotactic.io import read_transcripts

TARGET_ACCURACY = 0.58


def load_streams(data_directory, subset):
    """Return a dict of phones and words for each utterance, and the dialects."""
    corpus = fetch_arabic_dialects(subset=subset, data_home=data_directory)
    directory = data_directory / "arabic-dialects" / f"{subset}.IS2016"
    words = {  # An id is unique only within a dialect.
        dialect: read_transcripts(directory / f"{dialect}.words", format="kaldi")
        for dialect in np.unique(corpus.target)
    }
    keys = zip(corpus.target, corpus.ids, corpus.data, strict=True)
    rows = [{"phones": x, "words": words[label][key]} for label, key, x in keys]
    return np.array(rows), corpus.target


def make_fusion():
    """Return the fusion of both streams, at the defaults."""
    return FusionClassifier(
        [
            ("phones", PhonotacticClassifier(), "phones"),
            ("characters", PhonotacticClassifier(analyzer="char"), "words"),
        ]
    )


def score_systems(X_train, y_train, X):
    """Return the log-likelihoods of each member alone, and of the fusion."""
    model, scores = make_fusion().fit(X_train, y_train), {}
    for name, _, column in model.estimators:
        member = model.named_estimators_[name]
        scores[name] = member.predict_log_likelihood([row[column] for row in X])
    return scores | {"fusion": model.predict_log_likelihood(X)}


def compute_accuracy(y, scores):
    """Return the fraction of rows whose highest score is the true dialect's."""
    return np.mean(np.unique(y)[scores.argmax(axis=1)] == y)


def print_results(y, scores):
    """Print the accuracy, the mean confidence and Cllr of each system."""
    print_header(f"System, on {len(y):,} utterances", "Accuracy", "Confidence", "Cllr")
    for name, values in scores.items():
        accuracy = compute_accuracy(y, values)
        cells = format_percentages([accuracy, np.exp(values).max(axis=1).mean()])
        print_row(name, *cells, f"{metrics.cllr(y, values):.3f}")


def run_development(data_directory):
    """Hold out the last third of each dialect's training utterances."""
    X, y = load_streams(data_directory, "train")
    *_, (train, test) = StratifiedKFold(3).split(X, y)
    print_results(y[test], score_systems(X[train], y[train], X[test]))


def run_test(data_directory):
    """Train on the official training set, and score every test utterance."""
    X, y = load_streams(data_directory, "test")
    scores = score_systems(*load_streams(data_directory, "train"), X)
    print_results(y, scores)
    is_met = compute_accuracy(y, scores["fusion"]) >= TARGET_ACCURACY
    print(f"\nTarget: {format_target(f'{TARGET_ACCURACY:.0%}', is_met)}")


if __name__ == "__main__":
    parts = {"development": run_development, "test": run_test}
    args = make_parser(__doc__, parts=parts).parse_args()
    for part in args.parts or parts:
        parts[part](args.data_directory)
