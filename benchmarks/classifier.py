"""Compare `PhonotacticClassifier` at its defaults with tuned baselines.

Requires fasttext, and Django 5.2 for the part "text".
"""

import numpy as np
from baselines import FastTextClassifier
from corpora import (
    DURATIONS,
    load_all_durations,
    load_arabic,
    load_six_language_lattices,
    load_six_languages,
    load_translations,
)
from harness import (
    format_percentages,
    make_parser,
    measure_seconds,
    print_header,
    print_row,
    print_speedup,
    print_speedup_header,
)
from pipelines import make_tfidf_svm
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sklearn_phonotactic import PhonotacticClassifier, ScoreCalibrator
from sklearn_phonotactic.metrics import cavg

CLASSIFIER_NAME = "`PhonotacticClassifier()`"
C_GRID = {"linearsvc__C": [0.1, 0.3, 1, 3]}
SVM_GRID = C_GRID | {"tfidftransformer__sublinear_tf": [False, True]}
VECTORIZER_GRID = {
    "ngramcountvectorizer__ngram_range": [(1, 3), (1, 4)],
    "ngramcountvectorizer__boundaries": [False, True],
}
FASTTEXT_GRID = {"order": [3, 4], "n_epochs": [25, 100], "learning_rate": [0.3, 1]}
BASELINES = {
    "TF-IDF SVM, 1–3-grams": (make_tfidf_svm(), SVM_GRID),
    "TF-IDF SVM, counting tuned too": (make_tfidf_svm(), SVM_GRID | VECTORIZER_GRID),
    "fastText": (FastTextClassifier(), FASTTEXT_GRID),
}


def tune_baseline(model, grid, train_set, dev_set=None):
    """Search ``grid`` on ``dev_set``, or else by 3-fold cross-validation, and refit."""
    (X, y), cv = train_set, StratifiedKFold(3)
    if dev_set:
        X_dev, y_dev = dev_set
        cv = PredefinedSplit([-1] * len(y) + [0] * len(y_dev))
        X, y = [*X, *X_dev], np.concatenate([y, y_dev])
    search = GridSearchCV(
        model, grid, scoring="balanced_accuracy", cv=cv, refit=False, n_jobs=-1
    )
    return clone(model).set_params(**search.fit(X, y).best_params_).fit(*train_set)


def evaluate_arabic(data_directory):
    """Print the accuracy on the test set."""
    print_header("System", "Arabic")
    train_set, test_set = (load_arabic(data_directory, s) for s in ("train", "test"))
    for name, baseline in BASELINES.items():
        accuracy = tune_baseline(*baseline, train_set).score(*test_set)
        print_row(name, *format_percentages([accuracy]))
    accuracy = PhonotacticClassifier().fit(*train_set).score(*test_set)
    print_row(CLASSIFIER_NAME, *format_percentages([accuracy]))


def evaluate_six_languages(data_directory):
    """Print Cavg after length-dependent calibration on the development set."""

    def load_subsets(load_corpus):
        dev_set = load_all_durations(load_corpus, data_directory, "dev")
        test_sets = [load_corpus(data_directory, "test", s) for s in DURATIONS]
        return load_corpus(data_directory, "train"), dev_set, test_sets

    def compute_scores(model, X):
        return {"X": model.decision_function(X), "lengths": [len(x.split()) for x in X]}

    print_header("System", "30 s", "10 s", "3 s")
    train_set, (X_dev, y_dev), test_sets = load_subsets(load_six_languages)
    for name, baseline in BASELINES.items():
        model = tune_baseline(*baseline, train_set, (X_dev, y_dev))
        calibrator = ScoreCalibrator().fit(y=y_dev, **compute_scores(model, X_dev))
        costs = [
            cavg(y, calibrator.predict_llr(**compute_scores(model, X)))
            for X, y in test_sets
        ]
        print_row(name, *format_percentages(costs, digits=2))
    for name, load_corpus in (
        (CLASSIFIER_NAME, load_six_languages),
        ("The same on lattices", load_six_language_lattices),
    ):
        train_set, (X_dev, y_dev), test_sets = load_subsets(load_corpus)
        model = PhonotacticClassifier().fit(*train_set, X_dev=X_dev, y_dev=y_dev)
        costs = [cavg(y, model.predict_llr(X)) for X, y in test_sets]
        print_row(name, *format_percentages(costs, digits=2))


def evaluate_text(_data_directory):
    """Print the balanced accuracy for four sizes and shapes of training set."""
    (X, y), dev_set, (X_test, y_test) = map(load_translations, ("train", "dev", "test"))
    rng, X, classes = np.random.default_rng(0), np.array(X, object), np.unique(y)
    class_rows = [rng.permutation(np.flatnonzero(y == label)) for label in classes]
    subsets = (np.concatenate([rows[:size] for rows in class_rows]) for size in (5, 40))
    X_joined = [
        " ".join(X[chunk]) for rows in class_rows for chunk in np.array_split(rows, 5)
    ]
    train_sets = [(X[rows], y[rows]) for rows in subsets]
    train_sets += [(X, y), (X_joined, classes.repeat(5))]

    def print_scores(name, models):
        scores = [balanced_accuracy_score(y_test, m.predict(X_test)) for m in models]
        print_row(name, *format_percentages(scores))

    print_header("System", "5 texts", "40 texts", "All", "Joined into 5")
    for name, baseline in BASELINES.items():
        print_scores(name, (tune_baseline(*baseline, s, dev_set) for s in train_sets))
    print_scores(CLASSIFIER_NAME, (PhonotacticClassifier().fit(*s) for s in train_sets))


def benchmark_training(data_directory):
    """Time training on Arabic, against a 5-fold search over the SVM's C."""
    X, y = load_arabic(data_directory, "train")
    vectorizer = TfidfVectorizer(
        lowercase=False, token_pattern=r"\S+", ngram_range=(1, 3), sublinear_tf=True
    )
    search = GridSearchCV(make_pipeline(vectorizer, LinearSVC()), C_GRID, n_jobs=-1)
    print_speedup_header()
    print_speedup(
        "Training on Arabic, against the SVM's search on both cores",
        measure_seconds(lambda: search.fit(X, y), repeat=2),
        measure_seconds(lambda: PhonotacticClassifier().fit(X, y), repeat=2),
        min_speedup=1,
    )


PARTS = {
    "arabic": evaluate_arabic,
    "six": evaluate_six_languages,
    "text": evaluate_text,
    "speed": benchmark_training,
}

if __name__ == "__main__":
    args = make_parser(__doc__, parts=PARTS).parse_args()
    for part in args.parts or PARTS:
        PARTS[part](args.data_directory)
