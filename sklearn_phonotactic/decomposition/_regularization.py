"""The automatic value of ``alpha``, and the largest value that leaves a subspace."""

import numpy as np
from numpy.typing import NDArray

from .._utils.devices import convert_dtype, get_namespace, multiply_matrices, to_numpy
from .._utils.partitions import TaskResult
from ._initialization import ResidualOperator
from ._objective import TrainingObjective, TrainingShard

NOISE_FRACTION = 0.75  # Chosen on the development data of the benchmarks.
L1_FRACTION = 0.3  # Likewise.
LONG_QUANTILE = 0.9
POWER_ITERATIONS = 30


def compute_auto_alpha(objective: TrainingObjective) -> float:
    """Return a fraction of the norm of the sampling noise in the median utterance.

    Fractional counts can vary less than sampling would, so the observed residuals
    bound the noise. That keeps the result below `compute_max_alpha`.
    """
    weights = objective.weights
    if not len(weights):
        return 1.0
    variances = np.concatenate(objective.map_shards(_compute_variances).per_partition)
    # Weight by sqrt(length), clipped, so that no extreme length decides the median.
    sizes = np.sqrt(objective.lengths / weights)
    sizes = np.minimum(sizes, _compute_quantile(sizes, LONG_QUANTILE, weights))
    variance = _compute_quantile(variances, 0.5, weights * sizes)
    variance *= min(weights.mean(), 1)  # Weights below 1 shrink the residuals too.
    return NOISE_FRACTION * float(np.sqrt(variance)) if variance > 0 else 1.0


def compute_l1_discount(objective: TrainingObjective, l1_ratio: float) -> float:
    """Return the factor that keeps the automatic ``alpha`` as strong under L1.

    For a component that spreads over p columns and n utterances, equal marginal
    penalties need a factor proportional to (n / p) ** (1 / 6).
    """
    if not len(objective.weights):
        return 1.0
    n_columns = np.sqrt(objective.frequencies).sum() ** 2  # Rare columns count less.
    ratio = float(objective.weights.sum() / n_columns)
    return 1 / (1 - l1_ratio + l1_ratio / min(L1_FRACTION * ratio ** (1 / 6), 1))


def compute_max_alpha(objective: TrainingObjective) -> float:
    """Return the largest singular value of R, above which T = 0 is the optimum."""
    residuals = ResidualOperator(objective, compress=False)
    weights = objective.weights[:, None]
    direction = np.random.default_rng(0).standard_normal((len(objective.totals), 1))
    noise = objective.loss_tolerance / np.sqrt(weights.sum() or 1)
    for _ in range(POWER_ITERATIONS):
        direction /= np.linalg.norm(direction)
        projections = to_numpy(residuals.multiply_components(direction)) / weights
        direction = to_numpy(residuals.multiply_ivectors(projections))
        singular_value = float(np.sqrt(np.linalg.norm(direction)))
        if singular_value <= noise:
            return 0.0
    return singular_value


def _compute_variances(shard: TrainingShard, _: NDArray) -> TaskResult[NDArray]:
    """Return the smaller of the expected and the observed squared norm of R's rows."""
    background, weights = shard.background, shard.weights
    probabilities = background.probabilities
    counts = convert_dtype(shard.counts, get_namespace(shard.counts).float64)
    totals = background.sum_by_history(counts)
    observed = (counts**2).sum(axis=1)
    observed += multiply_matrices(totals**2, (probabilities**2).sum(axis=1))
    observed -= 2 * (totals * multiply_matrices(counts, probabilities.T)).sum(axis=1)
    expected = to_numpy(multiply_matrices(counts, -np.expm1(background.log_prob)))
    return TaskResult((), np.minimum(expected, to_numpy(observed) / weights) / weights)


def _compute_quantile(values: NDArray, level: float, weights: NDArray) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))
