"""Time each task against its baseline on the Arabic data, at equal quality."""

import warnings
from functools import partial
from time import perf_counter

import numpy as np
from baselines import make_count_vectorizer, train_autograd_smm
from corpora import load_arabic
from harness import (
    format_target,
    make_parser,
    measure_seconds,
    print_speedup,
    print_speedup_header,
    run_in_subprocess,
)
from pipelines import make_sngm_pipeline
from scipy.sparse import csr_array
from sklearn.decomposition import TruncatedSVD
from sklearn.exceptions import ConvergenceWarning

from sklearn_phonotactic import (
    NgramCountVectorizer,
    SMMTransformer,
    SnGMTransformer,
    metrics,
)
from sklearn_phonotactic._utils.parallel import open_parallel_map
from sklearn_phonotactic._utils.partitions import PartitionedMatrix
from sklearn_phonotactic.decomposition._extraction import extract_ivectors
from sklearn_phonotactic.decomposition._solver_newton import apply_newton_steps

MAX_PEAK_GB = 1.5


def load_trigram_counts(data_directory):
    """Return the trigram counts of the training set and of the test set."""
    vectorizer = NgramCountVectorizer((3, 3))
    train_counts = vectorizer.fit_transform(load_arabic(data_directory, "train")[0])
    return train_counts, vectorizer.transform(load_arabic(data_directory, "test")[0])


def benchmark_counting(data_directory):
    """Time ``fit_transform`` for 1–3-grams, after checking that the counts agree."""
    X, _ = load_arabic(data_directory, "train")
    vectorizer, baseline = NgramCountVectorizer(), make_count_vectorizer((1, 3))
    expected, actual = baseline.fit_transform(X), vectorizer.fit_transform(X)
    columns = [
        baseline.vocabulary_[name] for name in vectorizer.get_feature_names_out()
    ]
    assert (actual != expected[:, columns]).nnz == 0
    print_speedup(
        "Counting 1–3-grams, against `CountVectorizer`",
        measure_seconds(lambda: baseline.fit_transform(X), repeat=9),
        measure_seconds(lambda: vectorizer.fit_transform(X), repeat=9),
        min_speedup=8,
    )


def benchmark_fitting(data_directory):
    """Time the default solver to the loss of five Newton iterations."""
    counts, _ = load_trigram_counts(data_directory)
    for n_components, min_speedup in (200, 25), (600, 60):
        baseline = SnGMTransformer(n_components, solver="newton", max_iter=5, tol=0)
        baseline_seconds = measure_seconds(partial(baseline.fit, counts), repeat=1)
        model = SnGMTransformer(n_components).fit(counts)
        is_reached = np.array(model.loss_curve_) <= baseline.loss_curve_[-1]
        model.set_params(max_iter=int(np.flatnonzero(is_reached)[0]) + 1)
        seconds = measure_seconds(partial(model.fit, counts))
        label = f"SnGM fit, {n_components} components, against 5 Newton iterations"
        print_speedup(label, baseline_seconds, seconds, min_speedup)


def benchmark_extraction(data_directory):
    """Time ``transform`` to the loss of eight Newton steps, and at the default tol."""
    train_counts, counts = load_trigram_counts(data_directory)
    model = SnGMTransformer(200).fit(train_counts)
    subspace, matrix = model._derived, csr_array(counts)
    shard = subspace.build_shard(subspace.background.select_free_counts(matrix))

    def run_newton_steps(*args):
        apply_newton_steps(*args)
        return 0  # The number of unconverged rows, which the baseline does not check.

    with open_parallel_map(None) as parallel_map:
        start_time = perf_counter()
        partitions = PartitionedMatrix.from_matrix(matrix)
        baseline = extract_ivectors(
            subspace, run_newton_steps, partitions, parallel_map
        )
        baseline_seconds = perf_counter() - start_time
    default_seconds = measure_seconds(lambda: model.transform(counts), repeat=9)

    baseline_loss = subspace.evaluate_ivectors(shard, baseline.values)[0].sum()
    for tol in 0.5, 0.3, 0.2, 0.1, 0.05, 0.01:
        ivectors = model.set_params(tol=tol).transform(counts)[:, : model.rank_]
        if subspace.evaluate_ivectors(shard, ivectors)[0].sum() <= baseline_loss:
            break
    else:
        raise RuntimeError(f"With tol={tol}, the loss exceeds that of 8 Newton steps.")
    seconds = measure_seconds(lambda: model.transform(counts), repeat=9)
    label = f"Extraction, 200 components, against 8 Newton steps (`tol={tol}`)"
    print_speedup(label, baseline_seconds, seconds, min_speedup=50)
    label = "The same at the default `tol`, which is stricter"
    print_speedup(label, baseline_seconds, default_seconds)


def benchmark_against_svd(data_directory):
    """Time ``fit_transform`` at the default parameters."""
    counts, _ = load_trigram_counts(data_directory)
    print_speedup(
        "Default `fit_transform`, 600 components, against `TruncatedSVD`",
        measure_seconds(partial(TruncatedSVD(600).fit_transform, counts)),
        measure_seconds(partial(SnGMTransformer(600).fit_transform, counts)),
        min_speedup=0.5,
    )


def benchmark_smm(data_directory):
    """Time a default SMM fit, and PyTorch to the same loss."""
    counts, _ = load_trigram_counts(data_directory)
    model = SMMTransformer(100)
    seconds = measure_seconds(lambda: model.fit(counts))
    steps = train_autograd_smm(counts, 100, model.alpha_)
    baseline_seconds = next(s for s, loss in steps if loss <= model.loss_curve_[-1])
    label = "SMM fit, 100 components, against PyTorch with Adagrad"
    print_speedup(label, baseline_seconds, seconds, min_speedup=25)


def benchmark_min_cavg(_data_directory):
    """Time the threshold search over random scores of 23 languages."""
    rng, labels = np.random.default_rng(0), np.arange(23).astype(str)
    class_indices = rng.integers(23, size=100_000)
    llr, y_true = rng.normal(3 * np.eye(23)[class_indices]), class_indices.astype(str)
    print_speedup(
        "`min_cavg` of 100,000 × 23 random scores, against one `argsort`",
        measure_seconds(lambda: np.argsort(llr, axis=None)),
        measure_seconds(lambda: metrics.min_cavg(y_true, llr, labels=labels)),
        min_speedup=0.2,
    )


def benchmark_latency(data_directory):
    """Time the default Pipeline on single utterances of 150 phones."""
    pipeline = make_sngm_pipeline().fit(*load_arabic(data_directory, "train"))
    utterances = [text.split()[:150] for text in load_arabic(data_directory, "test")[0]]
    batches = [[" ".join(phones)] for phones in utterances if len(phones) == 150]
    timings = [measure_seconds(partial(pipeline.predict, X), repeat=1) for X in batches]
    print(f"Median latency for 150 phones: {1000 * np.median(timings):.1f} ms")


def benchmark_memory(data_directory):
    """Measure a new process that loads the data and fits 600 components."""
    _, peak_gb = run_in_subprocess(_fit_large_model, data_directory)
    target = format_target(MAX_PEAK_GB, peak_gb < MAX_PEAK_GB)
    print(f"Peak memory: {peak_gb:.2f} GB; target {target}")


def _fit_large_model(data_directory):
    SnGMTransformer(600).fit_transform(load_trigram_counts(data_directory)[0])


PARTS = {
    "counting": benchmark_counting,
    "fitting": benchmark_fitting,
    "extraction": benchmark_extraction,
    "against_svd": benchmark_against_svd,
    "smm": benchmark_smm,
    "min_cavg": benchmark_min_cavg,
    "latency": benchmark_latency,
    "memory": benchmark_memory,
}

if __name__ == "__main__":
    args = make_parser(__doc__, parts=PARTS).parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_speedup_header()
    for part in args.parts or PARTS:
        PARTS[part](args.data_directory)
