"""Compare alpha="auto" with a grid of values, on development data only."""

import numpy as np
from corpora import DURATIONS, load_arabic, load_six_languages
from harness import format_percentages, make_parser, print_header, print_row
from pipelines import make_sngm_pipeline
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_validate

ALPHA_GRID = (1, 3, 5, 10, 15, 30)
SEEDS = (0, 1, 2)  # Scores on the small six-language development set vary by seed.
MAX_ACCURACY_GAP = 0.01


def evaluate_arabic(data_directory, ngram_range, alpha):
    """Return the accuracy of 5-fold cross-validation, and the fitted ``alpha_``."""
    pipeline = make_sngm_pipeline(ngram_range, alpha=alpha, random_state=0)
    X, y = load_arabic(data_directory, "train")
    results = cross_validate(pipeline, X, y, return_estimator=True)
    return results["test_score"].mean(), results["estimator"][0][1].alpha_


def evaluate_six_languages(data_directory, ngram_range, alpha):
    """Return the mean balanced accuracy over durations and seeds, and ``alpha_``."""
    train_set = load_six_languages(data_directory, "train")
    models = [
        make_sngm_pipeline(ngram_range, alpha=alpha, random_state=seed).fit(*train_set)
        for seed in SEEDS
    ]
    scores = [
        balanced_accuracy_score(y, model.predict(X))
        for X, y in (load_six_languages(data_directory, "dev", s) for s in DURATIONS)
        for model in models
    ]
    return np.mean(scores), models[0][1].alpha_


def main(data_directory):
    """Print a row for each corpus and n-gram range."""
    print_header("Data", "Orders", *ALPHA_GRID, "auto", "Within 1 point")
    evaluators = {"Six languages": evaluate_six_languages, "Arabic": evaluate_arabic}
    for name, evaluate in evaluators.items():
        for ngram_range in (1, 3), (3, 3):
            scores = [evaluate(data_directory, ngram_range, a)[0] for a in ALPHA_GRID]
            auto_score, auto_alpha = evaluate(data_directory, ngram_range, "auto")
            print_row(
                name,
                ngram_range,
                *format_percentages(scores),
                f"{100 * auto_score:.1f} (λ = {auto_alpha:.1f})",
                "yes" if max(scores) - auto_score <= MAX_ACCURACY_GAP else "no",
            )


if __name__ == "__main__":
    main(make_parser(__doc__).parse_args().data_directory)
