"""Measure the test accuracy of the default Pipeline and its baselines."""

import numpy as np
from corpora import DURATIONS, load_all_durations, load_arabic, load_six_languages
from harness import format_percentages, make_parser, print_header, print_row
from pipelines import make_pca_steps, make_sngm_pipeline, make_tfidf_svm
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline

from sklearn_phonotactic import LengthNormalizer, NgramCountVectorizer

PCA_PIPELINE = make_pipeline(
    NgramCountVectorizer((3, 3)),
    *make_pca_steps(200),
    LengthNormalizer(),
    LogisticRegression(),
)
SVM_GRID = {
    "tfidftransformer__sublinear_tf": [False, True],
    "linearsvc__C": [0.1, 0.3, 1, 3, 10],
}
SNGM_GRID = {"sngmtransformer__alpha": [3, 10, 15, 30]}
SYSTEMS = {
    "Square-root trigram frequencies, PCA, tuned": (
        PCA_PIPELINE,
        {"pca__n_components": [100, 200, 600]},
    ),
    "TF-IDF 1–3-grams, linear SVM, tuned": (make_tfidf_svm(), SVM_GRID),
    "SnGM Pipeline, defaults": (make_sngm_pipeline(), {}),
    "SnGM Pipeline, λ tuned": (make_sngm_pipeline(), SNGM_GRID),
}


def evaluate_arabic(data_directory, pipeline, grid):
    """Tune by cross-validation on the training set, and return the test accuracy."""
    model = GridSearchCV(pipeline, grid, error_score="raise") if grid else pipeline
    model = clone(model).fit(*load_arabic(data_directory, "train"))
    return model.score(*load_arabic(data_directory, "test"))


def evaluate_six_languages(data_directory, pipeline, grid):
    """Tune on the development set, and return the balanced accuracy per duration."""
    X_train, y_train = load_six_languages(data_directory, "train")
    X_dev, y_dev = load_all_durations(load_six_languages, data_directory, "dev")
    cv = PredefinedSplit([-1] * len(y_train) + [0] * len(y_dev))
    search = GridSearchCV(
        pipeline, grid, scoring="balanced_accuracy", cv=cv, refit=False
    ).fit(X_train + X_dev, np.concatenate([y_train, y_dev]))
    model = clone(pipeline).set_params(**search.best_params_).fit(X_train, y_train)
    test_sets = (load_six_languages(data_directory, "test", s) for s in DURATIONS)
    return [balanced_accuracy_score(y, model.predict(X)) for X, y in test_sets]


def main(data_directory):
    """Print a row for each system."""
    print_header("System", "Arabic", "Six languages, 30 s", "10 s", "3 s")
    for name, (pipeline, grid) in SYSTEMS.items():
        scores = [evaluate_arabic(data_directory, pipeline, grid)]
        scores += evaluate_six_languages(data_directory, pipeline, grid)
        print_row(name, *format_percentages(scores))


if __name__ == "__main__":
    main(make_parser(__doc__).parse_args().data_directory)
