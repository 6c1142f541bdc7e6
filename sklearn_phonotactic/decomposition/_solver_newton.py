"""The procedure of Soufifar et al.: alternating Newton steps for W and for T."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve
from scipy.sparse import csr_array, vstack

from .._utils.arrays import concatenate_ranges
from .._utils.partitions import TaskResult
from ._initialization import initialize_randomly
from ._kernel import LOG_FLOOR, Shard, compute_expected_counts, evaluate_tiles
from ._model import SubspaceModel
from ._objective import Factors, Penalty, TrainingObjective, TrainingShard
from ._solver import PAPER_STEPS, Solver
from ._solver_lbfgs import LbfgsSolver

MAX_HALVINGS = 10
COLUMNS_PER_TASK = 64


class NewtonSolver(Solver):
    """Random initialization, then one Newton step per row of W and per row of T."""

    checkpoint_code = 1
    supports_l1 = supports_shards = supports_devices = False

    def initialize_factors(
        self, objective: TrainingObjective, damping: float, rng: np.random.RandomState
    ) -> Factors:
        return initialize_randomly(objective, rng)

    def iter_updates(
        self, objective: TrainingObjective, T: NDArray, W: NDArray, penalty: Penalty
    ) -> Iterator[Factors]:
        def update_shard(T: NDArray, shard: TrainingShard, W: NDArray) -> TaskResult:
            return TaskResult((), _update_W(shard, T, W, penalty.alpha * shard.weights))

        while True:
            _, blocks = objective.map_shards(partial(update_shard, T), W)
            W = np.concatenate(blocks)
            T, loss = _update_T(objective, T, W, penalty.alpha)
            yield Factors(T, W, loss + objective.compute_penalty(T[:0], W, penalty))

    def update_ivectors(
        self, model: SubspaceModel, counts: csr_array, W: NDArray, tol: float
    ) -> int:
        apply_newton_steps(model, counts, W)
        # Without a penalty an optimum need not exist, so the step count defines W.
        if not model.alpha:
            return 0
        return LbfgsSolver().update_ivectors(model, counts, W, tol)


def apply_newton_steps(model: SubspaceModel, counts: csr_array, W: NDArray) -> None:
    """Take `PAPER_STEPS` steps from each row of ``W``, in place."""
    for shard, rows in model.iter_shards(counts):
        alphas = np.full(len(rows), model.alpha, W.dtype)
        for _ in range(PAPER_STEPS):
            W[rows] = _update_W(shard, model.T, W[rows], alphas)


def _update_W(shard: Shard, T: NDArray, W: NDArray, alphas: NDArray) -> NDArray:
    """Apply equations 9 to 11 to each utterance."""
    background, counts = shard.background, shard.counts
    rates, steps = _compute_log_rates(shard, T, W), np.empty_like(W)
    for row, (start, stop) in enumerate(pairwise(rates.indptr)):
        histories = rates.indices[start:stop]
        widths = background.widths[histories]
        indices = concatenate_ranges(background.starts[histories], widths)
        columns = background.free_columns[indices]
        offsets = background.log_prob[columns] + rates.data[start:stop].repeat(widths)
        observed = np.zeros(len(T), T.dtype)
        entries = slice(*counts.indptr[row : row + 2])
        observed[counts.indices[entries]] = counts.data[entries]
        steps[row] = _compute_newton_step(
            W[row], T.take(columns, axis=0), offsets, observed[columns], alphas[row]
        )

    def compute_losses(W: NDArray) -> NDArray:
        return evaluate_tiles(shard.tiles, T, W).losses + alphas / 2 * np.vecdot(W, W)

    groups = np.arange(len(W))
    return _search_step_sizes(W, steps, groups, compute_losses, shard.loss_tolerance)[0]


def _update_T(
    objective: TrainingObjective, T: NDArray, W: NDArray, alpha: float
) -> tuple[NDArray, float]:
    """Apply equations 12 to 14 to each free column. The loss omits the penalty on W."""
    background, histories = objective.background, objective.background.histories
    _, matrices = objective.map_shards(
        lambda shard, W: TaskResult(
            (), (_compute_log_rates(shard, T, W), shard.counts)
        ),
        W,
    )
    rates, counts = (vstack(blocks).tocsc() for blocks in zip(*matrices, strict=True))
    steps = np.zeros_like(T)

    def solve_columns(columns: NDArray) -> None:
        history = int(histories[columns[0]])
        pairs = slice(*rates.indptr[history : history + 2])
        rows = rates.indices[pairs]
        vectors = W.take(rows, axis=0)
        for column in columns:
            entries = slice(*counts.indptr[column : column + 2])
            indices = np.searchsorted(rows, counts.indices[entries])
            observed = np.zeros(len(rows), T.dtype)
            observed[indices] = counts.data[entries]
            offsets = background.log_prob[column] + rates.data[pairs]
            step = _compute_newton_step(T[column], vectors, offsets, observed, alpha)
            steps[column] = step

    def compute_losses(T: NDArray) -> NDArray:
        (losses,), _ = objective.map_shards(partial(_sum_losses_by_history, T), W)
        return losses + np.bincount(histories, alpha / 2 * np.vecdot(T, T))

    column_groups = [
        columns[start : start + COLUMNS_PER_TASK]
        for columns in np.split(background.free_columns, background.starts[1:])
        for start in range(0, len(columns), COLUMNS_PER_TASK)
    ]
    list(objective.parallel_map(solve_columns, column_groups))
    tolerance = objective.loss_tolerance * np.bincount(histories, objective.frequencies)
    T, losses = _search_step_sizes(T, steps, histories, compute_losses, tolerance)
    return T, float(losses.sum())


def _sum_losses_by_history(T: NDArray, shard: Shard, W: NDArray) -> TaskResult:
    sums = np.zeros(len(shard.background.widths))
    for tile in shard.tiles:
        losses = compute_expected_counts(tile, *tile.gather_factors(T, W)).losses
        sums[tile.histories] += losses.sum(axis=1)
    return TaskResult([sums])


def _compute_log_rates(shard: Shard, T: NDArray, W: NDArray) -> csr_array:
    """Return log(expected count) - logit, by utterance and history."""
    shape, entries = (shard.counts.shape[0], len(shard.background.widths)), []
    for tile in shard.tiles:
        mask = tile.totals > 0
        statistics = compute_expected_counts(tile, *tile.gather_factors(T, W))
        rates = np.log(tile.totals[mask]) - statistics.log_normalizers[mask]
        entries.append((rates, tile.rows[mask], tile.histories.repeat(mask.sum(1))))
    if not entries:
        return csr_array(shape, dtype=T.dtype)
    values, rows, histories = map(np.concatenate, zip(*entries, strict=True))
    return csr_array((values, (rows, histories)), shape=shape)


def _compute_newton_step(
    x: NDArray, vectors: NDArray, offsets: NDArray, observed: NDArray, alpha: float
) -> NDArray:
    """Return the step for one w or one row of T, whose equations are symmetric.

    The paper prints the Hessians with -alpha, but its update needs +alpha.
    """
    expected = np.exp(np.maximum(vectors @ x + offsets, LOG_FLOOR))
    ascent = (observed - expected) @ vectors - alpha * x
    scaled = vectors * np.sqrt(np.maximum(observed, expected))[:, None]
    hessian = scaled.T @ scaled
    # Without a penalty, an utterance with fewer counts than components is singular.
    precision = np.finfo(x.dtype)
    ridge = max(alpha, 4 * precision.eps * hessian.trace(), precision.tiny)
    hessian.flat[:: len(x) + 1] += ridge
    root = np.linalg.cholesky(hessian)  # NumPy releases the GIL, and SciPy does not.
    return cho_solve((root.T, False), ascent, check_finite=False)


def _search_step_sizes(
    x: NDArray,
    steps: NDArray,
    groups: NDArray,
    compute_losses: Callable[[NDArray], NDArray],
    loss_tolerance: NDArray,
) -> tuple[NDArray, NDArray]:
    """Halve the steps of each row group whose loss rose, then return x and losses."""
    old_losses = compute_losses(x)
    for _ in range(MAX_HALVINGS):
        losses = compute_losses(x + steps)
        rejected = ~(losses <= old_losses + loss_tolerance)
        if not rejected.any():
            break
        steps[rejected[groups]] /= 2
    steps[rejected[groups]] = 0
    return x + steps, np.where(rejected, old_losses, losses)
