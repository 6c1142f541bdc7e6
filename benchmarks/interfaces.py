"""Time every public interface on random inputs that were not used for tuning."""

import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from harness import (
    make_parser,
    measure_seconds,
    print_header,
    print_row,
    print_speedup,
    print_speedup_header,
)
from sklearn.base import is_classifier

import sklearn_phonotactic as sp
from sklearn_phonotactic import io, metrics
from sklearn_phonotactic.decomposition import EmptySubspaceWarning

RNG = np.random.default_rng(0)
# The arguments of make_corpus: n_utterances, length, n_tokens and n_classes.
CORPUS_SIZES = {
    "Small": (300, 100, 40, 5),
    "Large": (20_000, 100, 40, 5),
    "200 GMM tokens": (1000, 1000, 200, 5),
    "50,000 words": (2000, 200, 50_000, 5),
    "100 classes": (3000, 100, 40, 100),
}
COMMAND_LINES = (
    "--help",
    "train text --labels labels -o model.joblib",
    "predict model.joblib text",
    "extract model.joblib text -o ivectors.npz",
    "evaluate model.joblib text --labels labels --report report.html",
)


def make_corpus(n_utterances, length, n_tokens, n_classes):
    """Return strings and labels, with Zipfian token frequencies perturbed per class."""
    y = np.arange(n_utterances) % n_classes
    weights = RNG.lognormal(0, 0.3, (n_classes, n_tokens)) / np.arange(1, n_tokens + 1)
    tokens = np.empty((n_utterances, length), int)
    for label, class_weights in enumerate(weights):
        prob = class_weights / class_weights.sum()
        tokens[y == label] = RNG.choice(n_tokens, tokens[y == label].shape, p=prob)
    return [" ".join(f"t{token}" for token in row) for row in tokens.tolist()], y


def time_call(function, *args, **kwargs):
    """Return the formatted seconds of one call, or the best of five if under 0.1 s."""
    call = partial(function, *args, **kwargs)
    seconds = measure_seconds(call, repeat=1)
    return f"{seconds if seconds > 0.1 else measure_seconds(call, repeat=5):.2g}"


def benchmark_estimators():
    """Time fitting / prediction on each corpus, and prediction of single utterances."""
    corpora = [make_corpus(*size) for size in CORPUS_SIZES.values()]
    X_small, X_100_classes = corpora[0][0], corpora[-1][0]
    single_utterances = [X_small[:1], make_corpus(1, 1_000_000, 40, 1)[0]]

    def get_texts(X, _X_train):
        return X

    def compute_counts(X, X_train):
        return sp.NgramCountVectorizer(max_features=20_000).fit(X_train).transform(X)

    def compute_smm_counts(X, X_train):
        return compute_counts(X, X_train)[:, :2000]

    def sample_scores(X, _X_train):
        return RNG.normal(size=(len(X), 100 if X is X_100_classes else 5))

    print_header(
        "", *reversed(CORPUS_SIZES), "One utterance", "One of a million tokens"
    )
    for model, prepare_input in (
        (sp.NgramCountVectorizer(), get_texts),
        (sp.CountDamper(), compute_counts),
        (sp.SnGMTransformer(), compute_counts),
        (sp.SMMTransformer(50), compute_smm_counts),
        (sp.LengthNormalizer(), sample_scores),
        (sp.ScoreCalibrator(), sample_scores),
        (sp.MMIBigramClassifier(), get_texts),
        (sp.MMINgramClassifier(), get_texts),
        (sp.PhonotacticClassifier(), get_texts),
    ):
        apply_model = model.predict if is_classifier(model) else model.transform
        cells = []
        for texts, y in reversed(corpora):  # End with the model fitted on X_small.
            X = prepare_input(texts, texts)
            cells.append(f"{time_call(model.fit, X, y)} / {time_call(apply_model, X)}")
        for texts in single_utterances:
            cells.append(time_call(apply_model, prepare_input(texts, X_small)))
        print_row(f"`{type(model).__name__}`", *cells)


def benchmark_audio():
    """Time the audio transformers on white noise."""
    sizes = {"1 s": (1, 1), "20 × 3 s": (20, 3), "One of 5 minutes": (1, 300)}
    recordings = [
        [(RNG.normal(0, 0.1, 8000 * seconds), 8000)] * recording_count
        for recording_count, seconds in sizes.values()
    ]
    features = [sp.MFCCExtractor().transform(X) for X in recordings]
    print_header("", *sizes)
    for model, inputs in (
        (sp.MFCCExtractor(), recordings),
        (sp.GMMTokenizer().fit(features[-1]), features),
        (sp.PhoneRecognizer(), recordings),
    ):
        cells = (time_call(model.transform, X) for X in inputs)
        print_row(f"`{type(model).__name__}`", *cells)


def benchmark_metrics():
    """Time each metric on random scores."""
    shapes, inputs = ((300, 5), (100_000, 5), (20_000, 100)), []
    for n_utterances, n_classes in shapes:
        y = np.arange(n_utterances) % n_classes
        inputs.append((y, RNG.normal(2 * np.eye(n_classes)[y] - 1)))
    names = "cavg min_cavg lre17_cost eer cllr min_cllr detection_report"
    functions = {name: getattr(metrics, name) for name in names.split()}
    functions["detection_llr"] = lambda _y, scores: metrics.detection_llr(scores)
    functions["bootstrap_interval"] = partial(metrics.bootstrap_interval, metrics.cavg)
    print_header("", *("{:,} × {}".format(*shape) for shape in shapes))
    for name, function in functions.items():
        print_row(f"`{name}`", *(time_call(function, *args) for args in inputs))


def write_corpus_files(directory, n_utterances):
    """Write one random corpus to ``directory`` in every format of `READERS`."""
    X, y = make_corpus(n_utterances, 100, 40, 5)

    def write_file(name, prefix, token_line="", suffix="", header=""):
        records = (
            prefix.format(id=f"u{row}", text=text, y=y[row])
            + "".join(
                token_line.format(id=f"u{row}", i=i, j=i + 1, token=token)
                for i, token in enumerate(text.split())
            )
            + suffix
            for row, text in enumerate(X)
        )
        (directory / name).write_text(header + "".join(records))

    write_file("text", "{id} {text}\n")
    write_file("a.mlf", '"{id}.rec"\n', "{i} {j} {token}\n", ".\n", header="#!MLF!#\n")
    write_file("a.ctm", "", "{id} 1 {i} 1 {token}\n")
    write_file("labels", "{id} l{y}\n")
    write_file("wav.scp", f"{{id}} {directory}/a.wav\n")
    write_file("a.ark", "{id}\n", "{i} {j} {token} 1,2.5,\n", "100\n\n")
    slf_prefix = "VERSION=1.0\nUTTERANCE={id}\nN=101 L=100\n"
    write_file("a.slf", slf_prefix, "J={i} S={i} E={j} W={token} a=-1.5\n")
    soundfile.write(directory / "a.wav", np.zeros(800), 8000)
    io.save_counts(directory / "counts.npz", sp.NgramCountVectorizer().fit_transform(X))
    (directory / "counts").mkdir()
    for row, text in enumerate(X):
        lines = (f"{token} {i}\t1\n" for i, token in enumerate(text.split()))
        (directory / "counts" / f"u{row}").write_text("".join(lines))


def read_all_lattices(path):
    """Exhaust the iterator that `read_lattices` returns."""
    return list(io.read_lattices(path))


READERS = {
    "`read_transcripts`, `text`": (io.read_transcripts, "text"),
    "`read_transcripts`, `.mlf`": (io.read_transcripts, "a.mlf"),
    "`read_transcripts`, `.ctm`": (io.read_transcripts, "a.ctm"),
    "`read_labels`": (io.read_labels, "labels"),
    "`read_audio_list`": (io.read_audio_list, "wav.scp"),
    "`read_lattices`, `.ark`": (read_all_lattices, "a.ark"),
    "`read_lattices`, `.slf`": (read_all_lattices, "a.slf"),
    "`read_ngram_counts`": (io.read_ngram_counts, "counts"),
    "`load_counts`": (io.load_counts, "counts.npz"),
}


def benchmark_on_files(row_names, corpus_sizes, time_rows):
    """Print a table with the column ``time_rows(directory)`` for each corpus size."""
    columns = []
    for n_utterances in corpus_sizes:
        with TemporaryDirectory() as directory:
            write_corpus_files(Path(directory), n_utterances)
            columns.append(list(time_rows(Path(directory))))
    print_header("", *(f"{size:,}" for size in corpus_sizes))
    for cells in zip(row_names, *columns, strict=True):
        print_row(*cells)


def benchmark_readers():
    """Time each reader on utterances of 100 tokens."""

    def time_readers(directory):
        return (time_call(read, directory / name) for read, name in READERS.values())

    benchmark_on_files(READERS, (1, 300, 20_000), time_readers)


def run_python(*args, cwd=None):
    """Run Python in a new process, and return its standard output."""
    command = [sys.executable, *args]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True).stdout


def benchmark_commands():
    """Time each command, including the interpreter's startup."""

    def time_commands(directory):
        for line in COMMAND_LINES:
            yield time_call(run_python, "-m", sp.__name__, *line.split(), cwd=directory)

    row_names = [f"`{line.split()[0]}`" for line in COMMAND_LINES]
    benchmark_on_files(row_names, (300, 20_000), time_commands)


def benchmark_imports():
    """Time importing every public name, against the scikit-learn modules it loads."""
    code = "from sklearn_phonotactic import *"
    output = run_python("-c", f"import sys; {code}; print(*sys.modules)").decode()
    sklearn_modules = [
        name
        for name in output.split()
        if name.startswith("sklearn.") and name.count(".") == 1 and "._" not in name
    ]
    baseline_code = f"import {', '.join(sklearn_modules)}"
    print_speedup_header()
    print_speedup(
        "Importing every name, against the scikit-learn modules used",
        measure_seconds(lambda: run_python("-c", baseline_code), repeat=7),
        measure_seconds(lambda: run_python("-c", code), repeat=7),
        min_speedup=1 / 1.2,
    )


PARTS = {
    "estimators": benchmark_estimators,
    "audio": benchmark_audio,
    "metrics": benchmark_metrics,
    "readers": benchmark_readers,
    "commands": benchmark_commands,
    "imports": benchmark_imports,
}

if __name__ == "__main__":
    args = make_parser(__doc__, needs_data=False, parts=PARTS).parse_args()
    warnings.simplefilter("ignore", EmptySubspaceWarning)
    for part in args.parts or PARTS:
        PARTS[part]()
