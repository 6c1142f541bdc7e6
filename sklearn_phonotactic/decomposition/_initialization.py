"""Initial factors, from the quadratic approximation of the loss at zero."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._utils.devices import (
    Array,
    get_namespace,
    is_tensor,
    move_like,
    multiply_matrices,
    to_device,
)
from .._utils.partitions import TaskResult
from ._basis import balance_factors, compute_principal_axes, multiply_blocks
from ._objective import Factors, TrainingObjective, TrainingShard

ALS_ITERATIONS = 3
SHRINKAGE = 0.8  # The curvature grows away from zero, so the quadratic overshoots.
COMPRESSION_THRESHOLD = 3.0  # Excess counts above this are compressed.


class ResidualOperator(NamedTuple):
    """The matrix R of the counts minus their expectation under the background.

    Products with R are sparse, and cost a tenth of a pass of the kernel. With
    ``compress``, large excess counts enter through their logarithm, as they do in the
    optimal logit; a linear model of them would overshoot.
    """

    objective: TrainingObjective
    compress: bool

    def multiply_components(self, T: NDArray) -> NDArray:
        """Return R T."""
        means = multiply_matrices(self.objective.background.probabilities, T)
        task = partial(_multiply_components, self.compress, T, means)
        _, blocks = self.objective.map_shards(task)
        return get_namespace(blocks[0]).concat(blocks)

    def multiply_ivectors(self, W: NDArray) -> NDArray:
        """Return R' W."""
        task = partial(_multiply_ivectors, self.compress)
        by_column, by_history = self.objective.map_shards(task, W).sums
        probabilities = self.objective.background.probabilities
        by_column -= multiply_matrices(probabilities.T, by_history)
        return by_column


def initialize_randomly(
    objective: TrainingObjective, rng: np.random.RandomState, scale: float = 0.01
) -> Factors:
    """Return a Gaussian T in the free columns, and W = 0."""
    is_free, dtype = objective.background.is_free, objective.totals.dtype
    generator = np.random.default_rng(rng.randint(2**31 - 1))
    T = generator.standard_normal((len(is_free), objective.rank), np.float32)
    T = to_device(T.astype(dtype, copy=False), objective.matrix.device)
    T *= move_like(dtype.type(scale) * is_free[:, None], T)
    W = np.zeros((len(objective.weights), objective.rank), dtype)
    return Factors(T, move_like(W, T), 0.0)


def initialize_spectrally(
    objective: TrainingObjective, damping: float, rng: np.random.RandomState
) -> Factors:
    """Minimize the quadratic approximation by alternating least squares.

    Each iteration is a step of subspace iteration on the residuals, which finds the
    leading directions with sparse products alone.
    """
    residuals = ResidualOperator(objective, compress=True)
    T = initialize_randomly(objective, rng, 0.1).T
    diagonal_A, rotation = compute_principal_axes(objective, T)
    T = multiply_blocks(objective.parallel_map, T, rotation)
    for _ in range(ALS_ITERATIONS):
        W = residuals.multiply_components(T)
        W /= objective.estimate_curvature_W(diagonal_A, damping)
        T = residuals.multiply_ivectors(W)
        T /= objective.estimate_curvature_T(objective.compute_diagonal_B(W), damping)
        T, W, diagonal_A = balance_factors(objective, T, W)
    return Factors(SHRINKAGE * T, SHRINKAGE * W, 0.0)


def _multiply_components(
    compress: bool, T: NDArray, means: NDArray, shard: TrainingShard, _: NDArray
) -> TaskResult[NDArray]:
    counts, totals = _get_residual_terms(shard, compress)
    return TaskResult(
        (), multiply_matrices(counts, T) - multiply_matrices(totals, means)
    )


def _multiply_ivectors(compress: bool, shard: TrainingShard, W: NDArray) -> TaskResult:
    terms = _get_residual_terms(shard, compress)
    return TaskResult([multiply_matrices(term.T, W) for term in terms])


def _get_residual_terms(shard: TrainingShard, compress: bool) -> tuple[Array, Array]:
    """Return the counts by column and by history."""
    if compress and shard.residual_terms is not None:
        return shard.residual_terms
    background, counts = shard.background, shard.counts
    totals = background.sum_by_history(counts)
    if not (compress and counts.shape[0]):
        return counts, totals
    if is_tensor(counts):
        expected = multiply_matrices(totals, background.probabilities)
        weights = move_like(shard.weights[:, None], counts)
        counts = _compress_counts(counts, expected, weights) * (counts > 0)
    else:
        rows = np.arange(counts.shape[0]).repeat(np.diff(counts.indptr))
        expected = totals[rows, background.histories[counts.indices]]
        expected *= np.exp(background.log_prob[counts.indices])
        values = _compress_counts(counts.data, expected, shard.weights[rows])
        counts = csr_array((values, counts.indices, counts.indptr), shape=counts.shape)
    shard.residual_terms = counts, background.sum_by_history(counts)
    return shard.residual_terms


def _compress_counts(counts: Array, expected: Array, weights: Array) -> Array:
    threshold = COMPRESSION_THRESHOLD * weights
    ratio = (counts + threshold) / (expected + threshold)
    return expected + (expected + threshold) * get_namespace(ratio).log(ratio)
