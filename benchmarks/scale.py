"""Measure the time, memory and quality of a fit at Soufifar et al.'s size.

The counts are synthetic. The parts run in the order given, and "cores" and "growth"
reuse the timings of "paths" and "lattices" if those ran earlier.
"""

import time
from contextlib import redirect_stdout, suppress
from functools import cache, cached_property
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import joblib
import numpy as np
from harness import (
    format_target,
    make_parser,
    measure_seconds,
    print_header,
    print_row,
    run_in_subprocess,
)
from scipy.special import xlogy
from sklearn.callback import FitCallback
from synthetic_counts import (
    BLOCK_ROWS,
    N_COMPONENTS,
    N_TOKENS,
    N_UTTERANCES,
    SyntheticModel,
)
from threadpoolctl import threadpool_limits

from sklearn_phonotactic import SnGMTransformer
from sklearn_phonotactic.decomposition._background import Background
from sklearn_phonotactic.decomposition._kernel import evaluate_tiles
from sklearn_phonotactic.decomposition._tiles import build_tiles
from sklearn_phonotactic.io import ShardedCounts, save_counts

N_CORES = 2
KERNEL_ROWS = SHARD_ROWS = 2048
RECOVERY_COMPONENTS = 50
INPUT_NAMES = {False: "best paths", True: "lattice-like"}


class IterationTimer(FitCallback):
    """A fit callback that records the end time of each iteration."""

    def __init__(self, should_stop):
        self.should_stop, self.end_times = should_stop, []

    def setup(self, estimator, context):
        """Do nothing."""

    teardown = on_fit_task_begin = setup

    def on_fit_task_end(self, estimator, context):
        """After an iteration, return ``should_stop(iteration_count)``."""
        if context.task_name != "iteration":
            return False
        self.end_times.append(time.perf_counter())
        return self.should_stop(len(self.end_times))


class AbortFitError(Exception):
    """Raised by a callback to end a fit without building the model."""


class FitMeasurement(NamedTuple):
    """The measurements of a fit, up to the iteration at which the default tol stops."""

    seconds: float
    n_iter: int
    gain_fraction: float  # Of the loss reduction at the last iteration that was run.
    pass_seconds: np.ndarray


def measure_fit(counts, n_components, extended):
    """Measure a default fit.

    With ``extended=True`` the fit runs three times the default number of iterations.
    The time of the additional iterations is subtracted.
    """
    model, log = SnGMTransformer(n_components, n_jobs=N_CORES, verbose=1), StringIO()
    tol, background_loss = model.tol, compute_background_loss(counts)

    def parse_gains():
        lines = log.getvalue().splitlines()
        return [background_loss - float(line.split()[-1]) for line in lines]

    timer = IterationTimer(lambda n: n >= 3 * find_stop_iteration(parse_gains(), tol))
    if extended:
        model.set_params(tol=0, max_iter=3 * model.max_iter)
    start_time = time.perf_counter()
    with redirect_stdout(log):
        model.set_callbacks(timer).fit(counts)
    seconds = time.perf_counter() - start_time
    gains, end_times, n_iter = parse_gains(), timer.end_times, model.n_iter_
    if extended:
        n_iter = min(find_stop_iteration(gains, tol), n_iter)
    seconds -= end_times[-1] - end_times[n_iter - 1]
    gain_fraction = gains[n_iter - 1] / gains[-1]
    return FitMeasurement(seconds, n_iter, gain_fraction, np.diff(end_times))


def find_stop_iteration(gains, tol):
    """Return the iteration count at which ``tol`` stops a fit, or infinity.

    This copies the estimator's convergence criterion. A test checks that they agree.
    """
    for index in range(2, len(gains)):
        if (gains[index] - gains[index - 2]) / 2 <= tol * abs(gains[index]):
            return index + 1
    return np.inf


def compute_background_loss(counts):
    """Return the loss of the pooled trigram model. Gains are reductions from it."""
    totals = np.zeros(counts.shape[1])
    for start in range(0, counts.shape[0], BLOCK_ROWS):  # Limits the peak memory.
        block = counts[start : start + BLOCK_ROWS]
        totals += np.bincount(block.indices, block.data, len(totals))
    history_totals = np.bincount(counts.layout.histories, totals)
    return xlogy(history_totals, history_totals).sum() - xlogy(totals, totals).sum()


def time_pass(counts, n_components, n_jobs, n_passes):
    """Return the shortest time of ``n_passes`` iterations."""

    def check_iteration(iteration_count):
        if iteration_count > n_passes:  # The first one includes the initialization.
            raise AbortFitError

    timer = IterationTimer(check_iteration)
    model = SnGMTransformer(n_components, tol=0, n_jobs=n_jobs)
    with suppress(AbortFitError):
        model.set_callbacks(timer).fit(counts)
    return np.diff(timer.end_times).min()


def _measure_fit_from_file(path, n_components, extended):
    return measure_fit(joblib.load(path), n_components, extended)


def _time_pass_from_shards(directory, n_components):
    return time_pass(ShardedCounts(directory), n_components, N_CORES, n_passes=1)


def print_result(label, result, target=None, is_met=None):
    """Print a row of the table."""
    print_row(label, result, format_target(target, is_met) if target else "")


class ScaleBenchmark:
    """The parts of the benchmark, with the counts and timings that they share."""

    def __init__(self, n_rows, n_components, extended, n_passes):
        self.n_rows, self.n_components = n_rows, n_components
        self.extended, self.n_passes = extended, n_passes
        self.true_model = SyntheticModel(n_components=n_components)
        self.get_counts = cache(
            lambda lattice: self.true_model.sample_counts(n_rows, lattice=lattice)
        )
        self.pass_seconds = {}

    @cached_property
    def product_seconds(self):
        """The time of ``W @ T.T`` on all cores. The first access prints it."""
        seconds, rank = self._time_product(self.n_rows, N_CORES), self.n_components
        shapes = f"{self.n_rows:,} × {rank} by {rank} × {N_TOKENS**3:,}"
        print_result(f"One product of {shapes}, {N_CORES} cores", f"{seconds:.3g} s")
        return seconds

    def benchmark_fit(self, lattice, max_ratio):
        """Measure a default fit in a new process, relative to `product_seconds`."""
        name, product_seconds = INPUT_NAMES[lattice], self.product_seconds
        counts = self.get_counts(lattice=lattice)
        with TemporaryDirectory() as directory:
            joblib.dump(counts, path := Path(directory, "counts"))
            fit, peak_gb = run_in_subprocess(
                _measure_fit_from_file, path, self.n_components, self.extended
            )
        self.pass_seconds[lattice] = fit.pass_seconds[: self.n_passes].min()
        ratio = fit.seconds / product_seconds
        print_result(
            f"Default fit, {name}",
            f"{fit.seconds:.3g} s, {fit.n_iter} iterations: {ratio:.0f}× the product",
            f"at most {max_ratio}×",
            ratio <= max_ratio,
        )
        arrays = counts.data, counts.indices, counts.indptr
        input_gb = sum(array.nbytes for array in arrays) / 1e9
        extra_gb = peak_gb - input_gb
        result = f"{extra_gb:.2f} GB plus {input_gb:.2f} GB of input"
        print_result(f"Peak memory, {name}", result, "at most 2 GB", extra_gb <= 2)
        if self.extended:
            label = f"Fraction of the loss reduction of {3 * fit.n_iter} iterations"
            result, is_met = f"{fit.gain_fraction:.1%}", fit.gain_fraction >= 0.98
            print_result(f"{label}, {name}", result, "at least 98%", is_met)

    def benchmark_recovery(self):
        """Compare the fitted subspace with the true one, for a smaller model."""
        rank, n_rows = min(RECOVERY_COMPONENTS, self.n_components), self.n_rows // 2
        true_model = SyntheticModel(n_components=rank)
        compute_recovery = true_model.compute_recovered_variance
        for lattice, name in INPUT_NAMES.items():
            model = SnGMTransformer(rank, n_jobs=N_CORES)
            model.fit(true_model.sample_counts(n_rows, lattice=lattice))
            fractions = (compute_recovery(model.components_, n) for n in (rank, 10))
            print_result(
                f"True variance recovered, {rank} components, "
                f"{n_rows:,} utterances, {name}",
                "{:.1%}; of the first ten, {:.1%}".format(*fractions),
            )
        chance = compute_recovery(SyntheticModel(n_components=rank, seed=1).components)
        print_result("The same for a random subspace", f"{chance:.1%}")

    def benchmark_kernel(self):
        """Time the loss and both gradients, which take three matrix products."""
        counts = self.get_counts(lattice=True)[:KERNEL_ROWS]
        background = Background(self.true_model.log_prob, counts.layout.histories)
        T = self.true_model.components.T.copy()
        W = self._sample_ivectors(counts.shape[0])

        def run_kernel():
            tiles = build_tiles(counts, background, self.n_components)
            evaluate_tiles(tiles, T, W, grad_W=True, grad_T=True)

        with threadpool_limits(1):
            product_seconds = self._time_product(len(W), n_threads=1)
            ratio = 3 * product_seconds / measure_seconds(run_kernel, repeat=2)
        label = "Kernel throughput relative to the product, lattice-like, one core"
        print_result(label, f"{ratio:.0%}", "at least 60%", ratio >= 0.6)

    def benchmark_cores(self):
        """Time a pass over lattice-like counts on one core and on two."""
        serial_seconds = self._time_pass(self.get_counts(lattice=True), n_jobs=1)
        parallel_seconds = self._get_pass_seconds(lattice=True)
        speedup = serial_seconds / parallel_seconds
        result = f"{serial_seconds:.3g} s and {parallel_seconds:.3g} s: {speedup:.2f}×"
        label = "A pass on one core and on two, lattice-like"
        print_result(label, result, "at least 1.7×", speedup >= 1.7)

    def benchmark_growth(self):
        """Time a pass over ten times as many utterances."""
        small_seconds = self._get_pass_seconds(lattice=False)
        large_seconds = self._time_pass(self.true_model.sample_counts(10 * self.n_rows))
        ratio = large_seconds / small_seconds
        result = f"{small_seconds:.3g} s and {large_seconds:.3g} s: {ratio:.1f}×"
        label = f"A pass over {self.n_rows:,} and {10 * self.n_rows:,} best paths"
        print_result(label, result, "at most 11×", ratio <= 11)

    def benchmark_disk(self):
        """Time a pass over ten times as many utterances, read from shard files."""
        counts = self.get_counts(lattice=False)
        with TemporaryDirectory() as directory:
            for index, start in enumerate([*range(0, self.n_rows, SHARD_ROWS)] * 10):
                shard = counts[start : start + SHARD_ROWS]
                save_counts(Path(directory, f"{index}.npz"), shard, compress=False)
            seconds, peak_gb = run_in_subprocess(
                _time_pass_from_shards, directory, self.n_components
            )
        label = f"A pass over {10 * self.n_rows:,} best paths on disk"
        print_result(label, f"{seconds:.3g} s, with a peak of {peak_gb:.2f} GB")

    def _get_pass_seconds(self, lattice):
        seconds = self.pass_seconds.get(lattice)
        return seconds or self._time_pass(self.get_counts(lattice=lattice))

    def _time_pass(self, counts, n_jobs=N_CORES):
        return time_pass(counts, self.n_components, n_jobs, self.n_passes)

    def _time_product(self, n_rows, n_threads):
        W, components = self._sample_ivectors(n_rows), self.true_model.components
        out = np.ones((n_rows, components.shape[1]), np.float32)
        with threadpool_limits(n_threads):
            return measure_seconds(lambda: np.matmul(W, components, out=out))

    def _sample_ivectors(self, n_rows):
        shape = n_rows, self.n_components
        return np.random.default_rng(0).standard_normal(shape, np.float32)


PARTS = {
    "paths": lambda benchmark: benchmark.benchmark_fit(lattice=False, max_ratio=100),
    "lattices": lambda benchmark: benchmark.benchmark_fit(lattice=True, max_ratio=200),
    "recovery": ScaleBenchmark.benchmark_recovery,
    "kernel": ScaleBenchmark.benchmark_kernel,
    "cores": ScaleBenchmark.benchmark_cores,
    "growth": ScaleBenchmark.benchmark_growth,
    "disk": ScaleBenchmark.benchmark_disk,
}


def main():
    """Run the selected parts, and print one table."""
    parser = make_parser(__doc__, needs_data=False, parts=PARTS)
    add_option = parser.add_argument
    add_option("--size", type=float, default=1, help="fraction of the utterances")
    add_option("--components", type=int, default=N_COMPONENTS, help="subspace rank")
    add_option(
        "--no-extended", action="store_true", help="stop fits at the default tol"
    )
    add_option("--passes", type=int, default=1, help="timed passes; the best counts")
    args = parser.parse_args()
    benchmark = ScaleBenchmark(
        n_rows=round(args.size * N_UTTERANCES),
        n_components=args.components,
        extended=not args.no_extended,
        n_passes=args.passes,
    )
    print_header("Measurement", "Result", "Target")
    for part in args.parts or PARTS:
        PARTS[part](benchmark)


if __name__ == "__main__":
    main()
