"""Compare MMI with maximum likelihood on development data, and time it."""

from functools import partial
from itertools import islice, pairwise, product
from typing import NamedTuple

import numpy as np
from baselines import make_count_vectorizer
from corpora import load_all_durations, load_arabic, load_six_languages
from harness import (
    make_parser,
    measure_seconds,
    print_header,
    print_row,
    print_speedup,
    print_speedup_header,
)
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import MMINgramClassifier, metrics
from sklearn_phonotactic.language_model._inputs import check_training_data

PAPER_PARAMS = {"solver": "growth", "length_exponent": 1, "cv": None, "max_iter": 10}
SETTINGS = {
    "Maximum likelihood": {"max_iter": 0},
    "MMI, defaults": {},
    "Growth transformation, stopped early": {"solver": "growth"},
    "The paper's procedure, 10 iterations": PAPER_PARAMS,
}
LENGTH_BIN_EDGES = (1, 10, 30, 100, 300, np.inf)
N_DIALECTS = 5


class ScoredUtterances(NamedTuple):
    """The true labels, log-likelihoods and optional n-gram counts of utterances."""

    y_true: np.ndarray
    scores: np.ndarray
    lengths: np.ndarray | None = None

    @property
    def y_pred(self):
        """The labels with the highest scores."""
        return np.unique(self.y_true)[self.scores.argmax(axis=1)]


def score_arabic(data_directory, model):
    """Return out-of-fold scores for the training utterances that have an n-gram."""
    X, y = map(np.array, load_arabic(data_directory, "train"))
    scores = np.empty((len(y), N_DIALECTS))
    for train, test in StratifiedKFold().split(X, y):
        scores[test] = model.fit(X[train], y[train]).predict_log_likelihood(X[test])
    lengths = np.array([len(text.split()) - model.order + 1 for text in X])
    return ScoredUtterances(y[lengths > 0], scores[lengths > 0], lengths[lengths > 0])


def score_six_languages(data_directory, model):
    """Return scores for the development set, with its durations pooled."""
    X, y = load_all_durations(load_six_languages, data_directory, "dev")
    model.fit(*load_six_languages(data_directory, "train"))
    return ScoredUtterances(y, model.predict_log_likelihood(X))


def format_metrics(result):
    """Return "balanced accuracy / Cllr / Cavg"."""
    accuracy = balanced_accuracy_score(result.y_true, result.y_pred)
    cllr = metrics.cllr(result.y_true, result.scores)
    cavg = metrics.cavg(result.y_true, metrics.detection_llr(result.scores))
    return f"{100 * accuracy:.1f} / {cllr:.2f} / {100 * cavg:.1f}"


def format_confidence(result, min_length, stop_length):
    """Return "mean confidence / accuracy" for one bin of lengths."""
    rows = (min_length <= result.lengths) & (result.lengths < stop_length)
    confidence = np.exp(result.scores[rows].max(axis=1)).mean()
    return f"{confidence:.0%} / {(result.y_pred == result.y_true)[rows].mean():.0%}"


def evaluate_settings(data_directory):
    """Print the metrics of each setting, then confidence and accuracy by length."""
    print_header("Order", "Training", "Arabic", "Six languages")
    bigram_results = {}
    for order, (name, params) in product((2, 3), SETTINGS.items()):
        model = MMINgramClassifier(order, **params)
        arabic = score_arabic(data_directory, model)
        six_languages = score_six_languages(data_directory, model)
        print_row(order, name, format_metrics(arabic), format_metrics(six_languages))
        if order == 2 and params in ({}, PAPER_PARAMS):
            bigram_results[name] = arabic

    print_header("Bigrams", *bigram_results)
    for start, stop in pairwise(LENGTH_BIN_EDGES):
        label = f"{start} or more" if np.isinf(stop) else f"{start} to {stop - 1}"
        cells = (format_confidence(r, start, stop) for r in bigram_results.values())
        print_row(label, *cells)


def benchmark_speed(order, X_train, y_train, X_test):
    """Time one iteration of each solver, and prediction."""
    model = MMINgramClassifier(order).fit(X_train, y_train)
    data = check_training_data(model._count_ngrams(X_train, order), y_train, None, None)
    counts, weights = data.counts, np.ones((data.counts.shape[1], N_DIALECTS))
    baseline_seconds = measure_seconds(lambda: counts.T @ (counts @ weights), repeat=20)
    exponents = model.scale_ / counts.sum(axis=1)[:, None] ** model.length_exponent_
    for solver in "lbfgs", "growth":
        trainer = model.set_params(solver=solver)._make_trainer(data, map)
        steps = trainer._start_solver(exponents)
        next(steps)
        seconds = measure_seconds(partial(list, islice(steps, 10)), repeat=1) / 10
        label = f"A `{solver}` iteration, order {order}, against two sparse products"
        print_speedup(label, baseline_seconds, seconds, min_speedup=0.333)

    baseline = make_pipeline(make_count_vectorizer((order, order)), MultinomialNB())
    baseline.fit(X_train, y_train)
    print_speedup(
        f"Prediction, order {order}, against `MultinomialNB`",
        measure_seconds(lambda: baseline.predict(X_test), repeat=9),
        measure_seconds(lambda: model.predict(X_test), repeat=9),
        min_speedup=5,
    )


def main(data_directory):
    """Print the accuracy tables, then the timings on Arabic."""
    evaluate_settings(data_directory)
    print_speedup_header()
    X_test, _ = load_arabic(data_directory, "test")
    for order in 2, 3:
        benchmark_speed(order, *load_arabic(data_directory, "train"), X_test)


if __name__ == "__main__":
    main(make_parser(__doc__).parse_args().data_directory)
