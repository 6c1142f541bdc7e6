"""Compare `SpokenLanguageClassifier` with Whisper's detection and a linear probe."""

import argparse
from collections import defaultdict
from functools import partial
from time import perf_counter, process_time

import numpy as np
from harness import format_percentages, print_header, print_row, run_in_subprocess
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score
from speech_corpora import (
    SAMPLE_RATE,
    iter_corpora,
    load_samples,
    load_six_language_audio,
    make_speech_parser,
)
from whisper_baselines import WhisperBaselines, load_ctranslate2_detectors

from sklearn_phonotactic import SpokenLanguageClassifier
from sklearn_phonotactic.ensemble._speech_systems import SPEECH_SYSTEMS, UNIT_SYSTEMS

CROP_SECONDS = 1, 3, 10
SPEAKER_COUNTS = 1, 5, 20
SPEED_FILE_COUNT = 24
NO_UNITS = [name for name in SPEECH_SYSTEMS if name not in UNIT_SYSTEMS]


def make_classifier(args, **parameters):
    """Return the classifier with its defaults. The cache does not change results."""
    return SpokenLanguageClassifier(
        args.checkpoint, cache_directory=args.cache, **parameters
    )


def make_probe():
    """Return shrinkage LDA."""
    return LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")


def make_baselines(args, name):
    """Return Whisper's own outputs, padded if ``--padded`` lists the corpus."""
    return WhisperBaselines(args.checkpoint, args.cache, is_padded=name in args.padded)


def format_result(y, classes, probabilities):
    """Return the balanced accuracy and the mean confidence, in one cell."""
    accuracy = balanced_accuracy_score(y, classes[probabilities.argmax(axis=1)])
    confidences = probabilities.max(axis=1)
    confidence = np.mean([confidences[y == label].mean() for label in classes])
    return "{} ({})".format(*format_percentages([accuracy, confidence]))


def print_columns(row_title, columns):
    """Print ``{corpus: {row name: cell}}`` with a column for each corpus."""
    print_header(row_title, *columns)
    for row in dict.fromkeys(name for cells in columns.values() for name in cells):
        print_row(row, *(cells.get(row, "") for cells in columns.values()))


def benchmark_accuracy(args):
    """Predict each fold from the others: the fusion, and each system alone."""
    columns = {}
    for name, corpus in iter_corpora(args):
        classes = np.unique(corpus.y)
        scores = defaultdict(partial(np.zeros, (len(corpus.y), len(classes))))
        for train, test in corpus.iter_splits():
            model = make_classifier(args).fit(train.paths, train.y)
            encoded = model.encode(corpus.paths[test])
            scores["Fusion"][test] = model.predict_proba(encoded)
            blocks = np.hsplit(
                model._compute_scores(encoded).scores, len(model.systems_)
            )
            for system, block in zip(model.systems_, blocks, strict=True):
                scores[f'"{system}" alone'][test] = block
            if args.without_units:
                model = make_classifier(args, systems=NO_UNITS).fit(
                    train.paths, train.y
                )
                scores["Fusion without units"][test] = model.predict_proba(
                    corpus.paths[test]
                )
        columns[name] = {
            row: format_result(corpus.y, classes, values).split(" (")[0]
            if row.endswith("alone")
            else format_result(corpus.y, classes, values)
            for row, values in scores.items()
        }
    print_columns("Accuracy (confidence)", columns)


def benchmark_baselines(args):
    """Run the probe, and Whisper's detection among the candidates."""
    columns = {}
    for name, corpus in iter_corpora(args):
        baselines, probe_labels = make_baselines(args, name), corpus.y.copy()
        logits, means = baselines.compute_outputs(corpus.paths)
        for train, test in corpus.iter_splits():
            probe = make_probe().fit(means[~test], train.y)
            probe_labels[test] = probe.predict(means[test])
        whisper_labels = baselines.detect_languages(logits, np.unique(corpus.y))
        labels = {"Whisper's detection": whisper_labels, "Linear probe": probe_labels}
        columns[name] = {
            row: f"{100 * balanced_accuracy_score(corpus.y, values):.1f}"
            for row, values in labels.items()
        }
    print_columns("Accuracy", columns)


def benchmark_conditions(args):
    """Test on the first fold, with shorter recordings or fewer training speakers."""
    columns = {}
    for name, corpus in iter_corpora(args):
        train, is_test = next(corpus.iter_splits())
        test, cells = corpus.select_rows(is_test), columns.setdefault(name, {})
        model = make_classifier(args).fit(train.paths, train.y)
        for seconds in CROP_SECONDS:
            crops = (crop_middle(path, seconds) for path in test.paths)
            probabilities = model.predict_proba(crops)
            cells[f"{seconds} s"] = format_result(test.y, model.classes_, probabilities)
        for count in SPEAKER_COUNTS:
            subset = select_speakers(train, count)
            model = make_classifier(args).fit(subset.paths, subset.y)
            result = format_result(
                test.y, model.classes_, model.predict_proba(test.paths)
            )
            cells[f"Speakers per class: {count}"] = result
    print_columns("Accuracy (confidence)", columns)


def crop_middle(path, seconds):
    """Return the middle of a recording, or all of a shorter one."""
    samples, length = load_samples(path), seconds * SAMPLE_RATE
    return samples[max(len(samples) - length, 0) // 2 :][:length], SAMPLE_RATE


def select_speakers(corpus, count):
    """Return the recordings of the ``count`` speakers of each class who have most."""
    mask = np.zeros(len(corpus.y), bool)
    for label in np.unique(corpus.y):
        rows = corpus.y == label
        speakers, sizes = np.unique(corpus.speakers[rows], return_counts=True)
        selected = speakers[np.argsort(-sizes, kind="stable")[:count]]
        mask |= rows & np.isin(corpus.speakers, selected)
    return corpus.select_rows(mask)


def benchmark_six_languages(args):
    """Train on one or two voices per language, and test on other voices."""
    load_subset = partial(load_six_language_audio, args.data_directory)
    model = make_classifier(args).fit(*load_subset("train"))
    (X, y), classes = load_subset("dev" if args.development else "test"), model.classes_
    pretrained = SpokenLanguageClassifier.from_pretrained(
        classes.tolist(), checkpoint=args.checkpoint, cache_directory=args.cache
    )
    print_header("Six languages, 10 s", "Accuracy (confidence)")
    print_row("Trained", format_result(y, classes, model.predict_proba(X)))
    print_row(
        "`from_pretrained`", format_result(y, classes, pretrained.predict_proba(X))
    )
    baselines = make_baselines(args, "six-languages")
    labels = baselines.detect_languages(baselines.compute_outputs(X)[0], classes)
    print_row("Whisper's detection", f"{100 * balanced_accuracy_score(y, labels):.1f}")


def benchmark_checkpoints(args):
    """Compare Whisper's sizes on the first corpus, with 5 training speakers a class."""
    name, corpus = next(iter_corpora(args))
    train, is_test = next(corpus.select_rows(corpus.folds > 0).iter_splits())
    train = select_speakers(train, 5)
    test = corpus.select_rows(corpus.folds > 0).select_rows(is_test)
    print_header(name, "Accuracy (confidence)", "Processor seconds per hour of audio")
    for size in "tiny", "base", "small":
        model = make_classifier(args).set_params(checkpoint=f"openai/whisper-{size}")
        probabilities = model.fit(train.paths, train.y).predict_proba(test.paths)
        start_time, rows = process_time(), slice(None, None, 20)
        model.set_params(cache_directory=None).predict(test.paths[rows])
        seconds = (process_time() - start_time) * 3600 / test.seconds[rows].sum()
        result = format_result(test.y, model.classes_, probabilities)
        print_row(f"whisper-{size}", result, f"{seconds:.0f}")


def benchmark_speed(args):
    """Time files to decisions, with the models loaded and no cache."""
    serial, parallel = load_ctranslate2_detectors(args.checkpoint)
    pretrained = SpokenLanguageClassifier.from_pretrained(checkpoint=args.checkpoint)
    print_header(
        *("Corpus", "Seconds of audio", "CTranslate2", "With a worker per core"),
        *("`from_pretrained`", "Trained", "Trained, one call per file"),
    )
    for name, corpus in iter_corpora(args):
        train = select_speakers(corpus, 5)
        model = make_classifier(args).fit(train.paths, train.y)
        model.set_params(cache_directory=None)
        rows = np.linspace(0, len(corpus.y) - 1, SPEED_FILE_COUNT, dtype=int)
        functions = [serial, parallel, pretrained.predict, model.predict]
        functions.append(lambda paths, model=model: [model.predict([x]) for x in paths])
        seconds = np.zeros(len(functions))
        for function in functions:
            function(corpus.paths[:2])
        for paths in np.array_split(corpus.paths[rows], 2):  # Interleaved, for drift.
            for index, function in enumerate(functions):
                start_time = perf_counter()
                function(paths)
                seconds[index] += perf_counter() - start_time
        cells = (f"{x:.1f} s ({seconds[0] / x:.1f}×)" for x in seconds)
        print_row(name, f"{corpus.seconds[rows].sum():.0f}", *cells)


def benchmark_memory(args):
    """Train on the first corpus, and on ten copies of it."""
    name, corpus = next(iter_corpora(args))
    print_header(name, "Hours", "Peak memory")
    for copies in 1, 10:
        _, gigabytes = run_in_subprocess(fit_copies, args, corpus, copies)
        hours = copies * corpus.seconds.sum() / 3600
        print_row(f"{copies}×", f"{hours:.1f}", f"{gigabytes:.2f} GB")


def fit_copies(args, corpus, copies):
    """Fit on a corpus in which each recording occurs ``copies`` times."""
    make_classifier(args).fit(np.tile(corpus.paths, copies), np.tile(corpus.y, copies))


PARTS = {
    "accuracy": benchmark_accuracy,
    "baselines": benchmark_baselines,
    "conditions": benchmark_conditions,
    "six-languages": benchmark_six_languages,
    "checkpoints": benchmark_checkpoints,
    "speed": benchmark_speed,
    "memory": benchmark_memory,
}

if __name__ == "__main__":
    parser = make_speech_parser(__doc__, PARTS)
    parser.add_argument(
        "--padded",
        nargs="*",
        default=[],
        help="corpora whose baselines pad to 30 s, which is slow",
    )
    parser.add_argument(
        "--without-units",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also fit a fusion without the unit systems",
    )
    args = parser.parse_args()
    for part in args.parts or PARTS:
        PARTS[part](args)
