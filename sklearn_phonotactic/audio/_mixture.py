"""EM for a diagonal Gaussian mixture, with one matrix product for each step."""

from collections.abc import Iterator
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import kmeans_plusplus

from .._utils.devices import (
    Array,
    clip_below,
    convert_dtype,
    get_namespace,
    to_device,
    to_numpy,
)
from .._utils.parallel import ParallelMap

BLOCK_VALUES = 1 << 17  # The scores of one block fit in the CPU cache.
DEVICE_BLOCK_VALUES = 1 << 26
BLOCKS_PER_TASK = 16
INIT_FRAMES_PER_COMPONENT, INITIAL_VARIANCE = 50, 0.3
VARIANCE_FLOOR = 1e-3  # Keeps a component from collapsing on digital silence.
MIN_LOG_RESPONSIBILITY = -40  # Smaller values are negligible, and denormals are slow.


class DiagonalMixture(NamedTuple):
    """Parameters of a mixture over standardized frames."""

    weights: NDArray  # (n_components,)
    means: NDArray  # (n_components, n_features)
    variances: NDArray  # (n_components, n_features)

    def compute_coefficients(self) -> NDArray:
        """Return the matrix that maps moments to each component's joint log density."""
        precisions = 1 / self.variances
        constants = self.means**2 * precisions + np.log(2 * np.pi * self.variances)
        constants = np.log(self.weights) - constants.sum(axis=1) / 2
        columns = constants[:, None], self.means * precisions, -precisions / 2
        return np.hstack(columns, dtype=np.float32)


def compute_moments(frames: Array) -> Array:
    """Return (1, x, x²) for each frame x, with shape (n_frames, 1 + 2 * n_features)."""
    xp = get_namespace(frames)
    moments = xp.concat([xp.ones_like(frames[:, :1]), frames, frames**2], axis=1)
    return convert_dtype(moments, xp.float32)


def split_blocks(
    frames: Array, values_per_frame: int, device: str | None
) -> list[Array]:
    """Split ``frames`` by rows into blocks of about `BLOCK_VALUES` values."""
    size = max(
        (DEVICE_BLOCK_VALUES if device else BLOCK_VALUES) // values_per_frame, 64
    )
    return [frames[start : start + size] for start in range(0, len(frames), size)]


def iter_em_steps(
    frames: NDArray,
    n_components: int,
    rng: np.random.RandomState,
    parallel_map: ParallelMap,
    device: str | None,
) -> Iterator[tuple[DiagonalMixture, float]]:
    """Yield the mixture after each EM step, and the mean log-likelihood before it."""
    indices = rng.permutation(len(frames))[: INIT_FRAMES_PER_COMPONENT * n_components]
    means = kmeans_plusplus(frames[indices], n_components, random_state=rng)[0]
    weights = np.full(n_components, 1 / n_components)
    variances = np.full(means.shape, INITIAL_VARIANCE)
    mixture = DiagonalMixture(weights, means.astype(np.float64), variances)
    blocks = split_blocks(
        compute_moments(to_device(frames, device)), n_components, device
    )
    tasks = list(batched(blocks, BLOCKS_PER_TASK, strict=False))
    while True:
        run_task = partial(
            _run_e_step, to_device(mixture.compute_coefficients(), device)
        )
        statistics, log_likelihoods = zip(*parallel_map(run_task, tasks), strict=True)
        mixture = _run_m_step(np.sum(statistics, axis=0))
        yield mixture, sum(log_likelihoods) / len(frames)


def _run_e_step(
    coefficients: NDArray, blocks: tuple[NDArray, ...]
) -> tuple[NDArray, float]:
    """Return each component's weighted sum of moments, and the log-likelihood."""
    xp = get_namespace(coefficients)
    statistics, log_likelihood = np.zeros(coefficients.shape), 0.0
    for moments in blocks:
        scores = coefficients @ moments.T
        max_scores = xp.max(scores, axis=0)
        scores -= max_scores
        clip_below(scores, MIN_LOG_RESPONSIBILITY)
        densities = xp.exp(scores, out=scores)
        totals = densities.sum(axis=0)
        statistics += to_numpy(densities @ (moments / totals[:, None]))
        log_likelihood += float((xp.log(totals) + max_scores).sum(dtype=xp.float64))
    return statistics, log_likelihood


def _run_m_step(statistics: NDArray) -> DiagonalMixture:
    counts = statistics[:, 0]
    means, second_moments = np.hsplit(statistics[:, 1:] / counts[:, None], 2)
    variances = np.maximum(second_moments - means**2, VARIANCE_FLOOR)
    return DiagonalMixture(counts / counts.sum(), means, variances)
