"""Run the experiment of Soufifar et al.: print its Table 1 and save its figures.

DATA contains the two benchmark corpora. With --custom-corpus it contains the
directories train, test and optionally dev. Each has the Kaldi-style tables text and
utt2lang, and optionally utt2cond (test conditions) and utt2spk (speakers).
"""

import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import make_parser, print_header, print_row
from paper_data import load_arabic_splits, load_custom_splits, load_six_language_splits
from pipelines import ALPHA_GRID, PAPER_MAX_ITER, PAPER_SYSTEM, build_candidates
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from sklearn_phonotactic import ScoreCalibrator, metrics, plot
from sklearn_phonotactic._utils.atomic import open_atomic
from sklearn_phonotactic.decomposition import EmptySubspaceWarning

LOADERS = {"six-languages": load_six_language_splits, "arabic": load_arabic_splits}
COMPARED_PAIRS = (
    (PAPER_SYSTEM, "PCA"),
    ("Regularised SnGM, 1–3-grams", "TF-IDF SVM, 1–3-grams"),
)


class CandidateResult(NamedTuple):
    """The fitted Pipeline of one setting, its Cavg by condition and its test scores."""

    setting: str
    pipeline: Pipeline
    dev_costs: dict[str, float]
    test_costs: dict[str, float]
    test_llr: np.ndarray


def limit_per_language(split, max_count):
    """Sample at most ``max_count`` nonempty utterances of each language."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(split.phones != ""))
    selected_rows = [
        rows[split.languages[rows] == label][:max_count]
        for label in np.unique(split.languages)
    ]
    return split.select_rows(np.sort(np.concatenate(selected_rows)))


def evaluate_candidate(setting, pipeline, train, dev, test):
    """Fit a clone of ``pipeline``, calibrate it on ``dev``, and score both sets."""
    with warnings.catch_warnings():
        if getattr(pipeline[1], "max_iter", None) == PAPER_MAX_ITER:
            warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", EmptySubspaceWarning)  # From large grid alphas.
        # The paper uses liblinear, which scikit-learn deprecates and removes in 1.12.
        warnings.filterwarnings(
            "ignore", category=FutureWarning, module=r"sklearn\.linear_model"
        )
        pipeline = clone(pipeline).fit(train.phones, train.languages)
    dev_scores, test_scores = (
        pipeline.decision_function(split.phones).reshape(len(split.phones), -1)
        for split in (dev, test)
    )
    calibrator = ScoreCalibrator().fit(dev_scores, dev.languages, dev.lengths)
    dev_llr = calibrator.predict_llr(dev_scores, dev.lengths)
    test_llr = calibrator.predict_llr(test_scores, test.lengths)
    costs = compute_costs(dev, dev_llr), compute_costs(test, test_llr)
    return CandidateResult(setting, pipeline, *costs, test_llr)


def compute_costs(split, llr):
    """Return Cavg × 100 for each condition."""
    return {
        condition: 100 * metrics.cavg(split.languages[rows], llr[rows])
        for condition, rows in split.condition_masks.items()
    }


def select_best(results):
    """Return the result with the lowest mean Cavg on the development set."""
    return min(results, key=lambda result: sum(result.dev_costs.values()))


def format_intervals(bootstrap, test, *results):
    """Yield the estimate and confidence interval × 100 for each condition."""
    for rows in test.condition_masks.values():
        scores = [result.test_llr[rows] for result in results]
        interval = bootstrap(
            metrics.cavg, test.languages[rows], *scores, groups=test.groups[rows]
        )
        yield "{:.1f} ({:.1f} to {:.1f})".format(*100 * np.array(interval))


def print_results(results_by_system, test):
    """Print each system at its best setting, and the `COMPARED_PAIRS` differences."""
    best = {name: select_best(results) for name, results in results_by_system.items()}
    columns = (f"{name}, n = {m.sum()}" for name, m in test.condition_masks.items())
    print_header("System", "Setting", *columns)
    for name, result in best.items():
        cells = format_intervals(metrics.bootstrap_interval, test, result)
        print_row(name, result.setting, *cells)
    for first, second in COMPARED_PAIRS:
        pair = best[first], best[second]
        cells = format_intervals(metrics.bootstrap_difference, test, *pair)
        print_row(f"{first} minus {second.partition(',')[0]}", "", *cells)


def save_figures(results, alphas, train, test, path_prefix):
    """Save the paper's two figures and three others, for the regularized SnGM."""
    best = select_best(results)
    dev_curves = {c: [r.dev_costs[c] for r in results] for c in best.dev_costs}
    test_curves = {c: [r.test_costs[c] for r in results] for c in best.test_costs}
    if dev_curves.keys() != test_curves.keys():
        test_curves = None
    rows = next(iter(test.condition_masks.values()))
    counts, transformer = best.pipeline[0].transform(train.phones), best.pipeline[1]
    displays = {
        "penalty": plot.PenaltyCurveDisplay(
            alphas, dev_curves, test_curves, cost_name="Cavg × 100"
        ).plot(),
        "histograms": plot.ParameterHistogramDisplay.from_estimator(
            transformer, counts
        ),
        "det": plot.LanguageDetDisplay.from_predictions(
            test.languages[rows], best.test_llr[rows]
        ),
        "map": plot.IVectorMapDisplay.from_ivectors(
            transformer.transform(counts), train.languages
        ),
        "markers": plot.MarkerNgramsDisplay.from_counts(counts, train.languages),
    }
    for name, display in displays.items():
        with open_atomic(f"{path_prefix}-{name}.png") as file:
            display.figure_.savefig(file, format="png")


def run_experiment(corpus_name, splits, args):
    """Evaluate every system on one corpus."""
    train, dev, test = splits
    train = limit_per_language(train, args.max_per_language)
    candidates = build_candidates(args.components, args.alphas, train.phones)
    results = {}
    for system, pipelines in candidates.items():
        print(f"{corpus_name}: {system}", file=sys.stderr)
        results[system] = [
            evaluate_candidate(setting, pipeline, train, dev, test)
            for setting, pipeline in pipelines.items()
        ]
    print(f"\n{corpus_name}: Cavg × 100, with 95% intervals")
    print_results(results, test)
    if args.figures:
        path_prefix = args.figures / corpus_name
        save_figures(results[PAPER_SYSTEM], args.alphas, train, test, path_prefix)


def main(argv=None):
    """Validate the arguments and load all corpora before any training starts."""
    parser = make_parser(__doc__)
    add_option = parser.add_argument
    add_option("--custom-corpus", action="store_true", help="DATA is a single corpus")
    add_option("--components", type=int, default=200, help="the paper uses 600")
    add_option("--max-per-language", type=int, help="the paper uses 500")
    add_option("--alphas", type=float, nargs="+", default=ALPHA_GRID, help="the λ grid")
    add_option("--figures", type=Path, help="output directory for the figures")
    args = parser.parse_args(argv)
    args.alphas = sorted(set(args.alphas))
    if not min(args.components, args.alphas[0], args.max_per_language or 1) > 0:
        parser.error("--components, --alphas and --max-per-language must be positive")
    if args.figures and not find_spec("matplotlib"):
        parser.error('--figures requires: pip install "sklearn-phonotactic[plot]"')
    loaders = {"custom": load_custom_splits} if args.custom_corpus else LOADERS
    try:
        if args.figures:
            args.figures.mkdir(parents=True, exist_ok=True)
        corpora = {name: load(args.data_directory) for name, load in loaders.items()}
        for name, splits in corpora.items():
            run_experiment(name, splits, args)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
