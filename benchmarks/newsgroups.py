"""Reproduce the SMM accuracies that Kesiraju et al. report on 20 Newsgroups."""

import tarfile
import time
from typing import NamedTuple

import numpy as np
from harness import format_target, make_parser, print_header, print_row
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sklearn_phonotactic import LengthNormalizer, SMMTransformer

DEV_FRACTION = 0.3
EXTRACTION_TOL = 0.2  # The error bound is loose, and each pass over all words is slow.


class SystemConfig(NamedTuple):
    """The parameters of a table row, selected on the development split."""

    min_df: int
    is_damped: bool
    n_components: int
    l1_ratio: float
    alpha: float
    target_accuracy: float


CONFIGS = (
    SystemConfig(1, False, 100, 0, 5, 74.95),
    SystemConfig(1, False, 100, 1, 1.5, 75.46),
    SystemConfig(2, True, 1000, 0, 30, 80),
)


class Posts(NamedTuple):
    """The newsgroup, article number and body of each post."""

    labels: np.ndarray
    numbers: np.ndarray
    bodies: tuple[str, ...]


def read_posts(directory, subset):
    """Read the posts of the train or test set, without their headers."""
    posts = []
    with tarfile.open(directory / "20news-bydate.tar.gz") as archive:
        for member in archive:
            if member.isfile() and f"bydate-{subset}/" in member.name:
                label, number = member.name.split("/")[-2:]
                text = archive.extractfile(member).read().decode("latin-1")
                posts.append((label, int(number), text.partition("\n\n")[2]))
    labels, numbers, bodies = zip(*sorted(posts), strict=True)
    return Posts(np.array(labels), np.array(numbers), bodies)


def load_word_counts(directory, development):
    """Return ``(X, y)`` for the training set and for the held-out set."""
    vectorizer = CountVectorizer(
        token_pattern="[a-z]+",
        vocabulary=(directory / "vocabulary.txt").read_text().split(),
        dtype=np.float32,
    )
    y, numbers, bodies = read_posts(directory, "train")
    X = vectorizer.transform(bodies)
    if not development:
        test = read_posts(directory, "test")
        return (X, y), (vectorizer.transform(test.bodies), test.labels)
    # Split by date, like the test set: a random split would put a thread in both sets.
    is_dev = np.zeros(len(y), bool)
    for label in np.unique(y):
        rows = y == label
        is_dev[rows] = numbers[rows] > np.quantile(numbers[rows], 1 - DEV_FRACTION)
    return (X[~is_dev], y[~is_dev]), (X[is_dev], y[is_dev])


def prepare_counts(X_train, X_test, config, max_words):
    """Prune and weight both sets by the document frequencies of ``X_train``."""
    frequencies = np.bincount(X_train.indices, minlength=X_train.shape[1])
    columns = np.argsort(-frequencies, kind="stable")[:max_words]
    columns = np.sort(columns[frequencies[columns] >= config.min_df])
    X_train, X_test = X_train[:, columns], X_test[:, columns]
    if config.is_damped:
        idf = np.log((1 + X_train.shape[0]) / (1 + frequencies[columns]))
        for X in X_train, X_test:
            X.data[:] = np.log1p(X.data) * idf[X.indices]
    return X_train, X_test


def evaluate_system(config, X_train, X_test, y_train, y_test):
    """Fit and score one system, and print its row."""
    model = SMMTransformer(
        config.n_components, alpha=config.alpha, l1_ratio=config.l1_ratio
    )
    start_time = time.process_time()
    model.fit(X_train)
    seconds = time.process_time() - start_time
    model.set_params(tol=EXTRACTION_TOL)
    # Without shrinkage, all-zero components would make the covariance singular.
    classifier = make_pipeline(
        LengthNormalizer(), LinearDiscriminantAnalysis("lsqr", shrinkage=1e-3)
    ).fit(model.transform(X_train), y_train)
    accuracy = 100 * classifier.score(model.transform(X_test), y_test)
    print_row(
        "Damped" if config.is_damped else "Raw",
        f"{X_train.shape[1]:,}",
        f"{config.n_components:,}",
        f"{'L1' if config.l1_ratio else 'L2'}, λ = {config.alpha:g}",
        f"{(model.components_[: model.rank_] == 0).mean():.0%}",
        f"{model.n_iter_} in {seconds:.0f} s",
        f"{accuracy:.2f}",
        format_target(config.target_accuracy, accuracy >= config.target_accuracy),
    )


def main(data_directory, development, max_words):
    """Print the accuracy of a supervised baseline, and a row for each system."""
    directory = data_directory / "20-newsgroups"
    (X_train, y_train), (X_test, y_test) = load_word_counts(directory, development)
    svm = make_pipeline(TfidfTransformer(sublinear_tf=True), LinearSVC(random_state=0))
    accuracy = 100 * svm.fit(X_train, y_train).score(X_test, y_test)
    print(f"{len(y_train):,} training and {len(y_test):,} held-out posts.")
    print(f"TF-IDF with a linear SVM: {accuracy:.2f}")
    setting_names = "Counts", "Words", "Components", "Penalty"
    print_header(*setting_names, "Zeros", "Iterations", "Accuracy", "Target")
    for config in CONFIGS:
        counts = prepare_counts(X_train, X_test, config, max_words)
        evaluate_system(config, *counts, y_train, y_test)


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument(
        "--development", action="store_true", help="score a split of the training set"
    )
    parser.add_argument("--max-words", type=int, help="maximum vocabulary size")
    main(**vars(parser.parse_args()))
