"""Time fits on a PyTorch device against NumPy and against autograd on that device.

Times include the transfers, and exclude importing PyTorch and starting the device.
"""

from functools import partial
from itertools import product

import numpy as np
from baselines import train_autograd_smm
from harness import make_parser, measure_seconds, print_header, print_row
from newsgroups import CONFIGS, load_word_counts, prepare_counts
from sklearn.base import clone
from synthetic_counts import N_COMPONENTS, N_UTTERANCES, SyntheticModel

from sklearn_phonotactic import GMMTokenizer, SMMTransformer, SnGMTransformer

BATCH_SIZES, LEARNING_RATES = (2048, 16384), (0.01, 0.03, 0.1)
BASELINE_TIMEOUT_SECONDS = 20


def compare_fits(label, model, X, device, get_loss):
    """Print the times and the relative difference of the losses. Return the model."""
    device_model = clone(model).set_params(device=device)
    seconds = measure_seconds(partial(device_model.fit, X))
    numpy_seconds = measure_seconds(partial(model.fit, X), repeat=1)
    difference = get_loss(device_model) / get_loss(model) - 1
    timings = f"{numpy_seconds:.3g} s", f"{seconds:.3g} s"
    print_row(label, *timings, f"{numpy_seconds / seconds:.3g}×", f"{difference:.0e}")
    return device_model, seconds


def get_final_loss(model):
    """Return the loss after the last iteration."""
    return model.loss_curve_[-1]


def benchmark_sngm(_data_directory, device):
    """Fit the counts of scale.py."""
    for label, lattice in ("best paths", False), ("lattice-like", True):
        counts = SyntheticModel().sample_counts(N_UTTERANCES, lattice=lattice)
        model = SnGMTransformer(N_COMPONENTS)
        compare_fits(f"SnGM, {label}", model, counts, device, get_final_loss)


def benchmark_smm(data_directory, device):
    """Fit the largest model of newsgroups.py, and run Adagrad to the same loss."""
    (X, _), (X_test, _) = load_word_counts(data_directory / "20-newsgroups", False)
    config = CONFIGS[-1]
    X, _ = prepare_counts(X, X_test, config, None)
    model = SMMTransformer(config.n_components, alpha=config.alpha)
    model, seconds = compare_fits(
        "SMM, 20 Newsgroups", model, X, device, get_final_loss
    )
    best_seconds = BASELINE_TIMEOUT_SECONDS
    for settings in product(BATCH_SIZES, LEARNING_RATES):
        steps = train_autograd_smm(
            X, config.n_components, config.alpha, device, *settings
        )
        for elapsed_seconds, loss in steps:
            if loss <= get_final_loss(model) or elapsed_seconds > best_seconds:
                best_seconds = min(best_seconds, elapsed_seconds)
                break
    bound = "over " if best_seconds == BASELINE_TIMEOUT_SECONDS else ""
    timings = f"{bound}{best_seconds:.3g} s", f"{seconds:.3g} s"
    speedup = f"{bound}{best_seconds / seconds:.3g}×"
    print_row("The same, against Adagrad on the device", *timings, speedup, "")


def benchmark_gmm(_data_directory, device):
    """Fit 1,024 Gaussians to 300,000 frames of 56 features."""
    rng = np.random.default_rng(0)
    frames = rng.normal(rng.normal(size=(2000, 56))[rng.integers(2000, size=300_000)])
    model = GMMTokenizer(1024)
    compare_fits("GMM", model, [frames], device, lambda fitted: fitted.log_likelihood_)


PARTS = {"sngm": benchmark_sngm, "smm": benchmark_smm, "gmm": benchmark_gmm}

if __name__ == "__main__":
    parser = make_parser(__doc__.splitlines()[0], parts=PARTS)
    parser.add_argument("--device", default="cuda", help="a PyTorch device")
    args = parser.parse_args()
    print_header("Fit", "Baseline", "Device", "Speed-up", "Relative loss difference")
    for part in args.parts or PARTS:
        PARTS[part](args.data_directory, args.device)
