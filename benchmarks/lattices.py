"""Compare lattices with best paths on the six languages, in accuracy and speed."""

import numpy as np
from baselines import compute_expected_counts, read_kaldi_archive
from corpora import DURATIONS, load_six_language_lattices, load_six_languages
from harness import (
    format_percentages,
    make_parser,
    measure_seconds,
    print_header,
    print_row,
    print_speedup,
    print_speedup_header,
)
from pipelines import make_sngm_pipeline
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score

from sklearn_phonotactic import MMINgramClassifier, NgramCountVectorizer
from sklearn_phonotactic.io import read_lattices

SCALES = 1, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05
SYSTEMS = {
    "SnGM Pipeline": (make_sngm_pipeline(), "ngramcountvectorizer__lattice_scale"),
    "MMI trigrams": (MMINgramClassifier(), "lattice_scale"),
}
LOADERS = {"best paths": load_six_languages, "lattices": load_six_language_lattices}


def evaluate_model(model, input_type, data_directory, subset):
    """Fit a clone of ``model``, and return its balanced accuracy per duration."""
    load_corpus = LOADERS[input_type]
    model = clone(model).fit(*load_corpus(data_directory, "train"))
    test_sets = (load_corpus(data_directory, subset, seconds) for seconds in DURATIONS)
    return [balanced_accuracy_score(y, model.predict(X)) for X, y in test_sets]


def compare_scales(data_directory):
    """Print the development score per ``lattice_scale``, averaged over durations."""
    print_header("System", "Best path", *SCALES)
    for name, (model, scale_parameter) in SYSTEMS.items():
        scores = [evaluate_model(model, "best paths", data_directory, "dev")]
        for scale in SCALES:
            candidate = clone(model).set_params(**{scale_parameter: scale})
            scores.append(evaluate_model(candidate, "lattices", data_directory, "dev"))
        print_row(name, *format_percentages(np.mean(scores, axis=1)))


def compare_inputs(data_directory):
    """Print the test scores at the default parameters."""
    print_header("System", "Input", "30 s", "10 s", "3 s")
    for name, (model, _) in SYSTEMS.items():
        for input_type in LOADERS:
            scores = evaluate_model(model, input_type, data_directory, "test")
            print_row(name, input_type, *format_percentages(scores))


def compare_speed(data_directory):
    """Time reading and counting 1–3-grams, and check the counts against a baseline."""
    paths = sorted(data_directory.glob("six-languages/*/lattices/*"))
    vectorizer, counts = NgramCountVectorizer(), {}

    def run_baseline():
        counts["baseline"] = [
            compute_expected_counts(lattice, vectorizer.lattice_scale, order=3)
            for path in paths
            for lattice in read_kaldi_archive(path)
        ]

    def run_library():
        lattices = dict(read_lattices(paths))
        counts["library"] = vectorizer.fit_transform(lattices.values())

    seconds = measure_seconds(run_library, repeat=5)
    baseline_seconds = measure_seconds(run_baseline, repeat=1)
    vocabulary = vectorizer.vocabulary_
    for row in range(0, len(counts["baseline"]), 100):
        expected = np.zeros(len(vocabulary))
        for ngram, count in counts["baseline"][row].items():
            if count > 1e-4 or " ".join(ngram) in vocabulary:
                expected[vocabulary[" ".join(ngram)]] = count
        actual = counts["library"][[row]].toarray()[0]
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-4)
    print_speedup_header()
    label = "Reading and counting, against pure Python"
    print_speedup(label, baseline_seconds, seconds, min_speedup=8)


if __name__ == "__main__":
    args = make_parser(__doc__).parse_args()
    for compare in compare_scales, compare_inputs, compare_speed:
        compare(args.data_directory)
