"""The training objective (equation 7), summed over the partitions of the counts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._utils.devices import (
    compute_row_dots,
    get_namespace,
    move_like,
    multiply_matrices,
    to_numpy,
)
from .._utils.parallel import ParallelMap
from .._utils.partitions import Partition, PartitionedMatrix, TaskResult
from ._background import Background
from ._counts import drop_empty_rows, scale_rows, sum_columns
from ._kernel import Shard, evaluate_tiles
from ._tiles import DenseTiles

LOW_MEMORY_NNZ = 20_000_000  # Above this, shards with dense tiles are not cached.


class Factors(NamedTuple):
    """The subspace T, the iVectors W, and the objective's value there."""

    T: NDArray
    W: NDArray
    loss: float


class Penalty(NamedTuple):
    """The elastic-net penalty on T. The penalty on W is L2 with the same ``alpha``."""

    alpha: float
    l1_ratio: float = 0.0


class ObjectiveValue(NamedTuple):
    """The loss relative to the background, and its gradient without the L1 term."""

    loss: float
    gradient: NDArray
    utterance_losses: NDArray  # Without the penalty.


class ShardArgs(NamedTuple):
    """The arguments of a `ShardTask` that differ between partitions."""

    weights: NDArray
    W: NDArray


class TrainingShard(Shard):
    """The weighted counts of a partition's utterances that have a free count."""

    def __init__(self, partition: Partition, weights: NDArray, task: ShardTask) -> None:
        counts = scale_rows(partition.load_counts(), weights)
        counts, rows = drop_empty_rows(task.background.select_free_counts(counts))
        super().__init__(counts, task.background, task.rank)
        self.nonempty_rows, self.weights, self.fit_id = rows, weights[rows], task.fit_id
        # Cached by the initialization, and released when the kernel first runs.
        self.residual_terms: tuple[csr_array, csr_array] | None = None


@dataclass(frozen=True)
class ShardTask[Output]:
    """Calls ``function(shard, W)`` on a partition's shard, which it may cache."""

    function: Callable[[TrainingShard, NDArray], TaskResult[Output]]
    fit_id: str
    background: Background
    rank: int
    low_memory: bool

    def __call__(self, partition: Partition, args: ShardArgs) -> TaskResult[Output]:
        shard = partition.cache
        if shard is None or shard.fit_id != self.fit_id:
            shard = TrainingShard(partition, args.weights, self)
            should_cache = partition.is_resident and not (
                self.low_memory and isinstance(shard.tiles, DenseTiles)
            )
            partition.cache = shard if should_cache else None
        return self.function(shard, args.W)


class TrainingObjective:
    """The constant data of a fit, and the loss as a function of T and W.

    Utterances without a free count are excluded, since their iVectors are zero. The
    others are reordered so that each shard is a contiguous range of the rows of W.

    Attributes
    ----------
    input_rows, weights, lengths : ndarray of shape (n_utterances,)
        For each row of W: its row in the input, its weight and its weighted count.
    totals, frequencies : ndarray of shape (n_columns,)
        Each column's weighted count, and that count as a fraction of all.
    background_loss : float
        The negative log-likelihood when every iVector is zero.
    loss_tolerance : float
        A bound on the rounding error of the loss.
    """

    def __init__(
        self,
        matrix: PartitionedMatrix,
        weights: NDArray,
        histories: NDArray,
        rank: int,
        parallel_map: ParallelMap,
    ) -> None:
        self.matrix, self.rank, self.parallel_map = matrix, rank, parallel_map
        self._fit_id = uuid4().hex
        self._partition_weights = [weights[rows] for rows in matrix.row_slices]
        (totals,), _ = matrix.map_partitions(
            _sum_columns, self._partition_weights, parallel_map
        )
        self.background = Background.from_totals(totals, histories, matrix.dtype)
        free = self.background.is_free
        totals *= free
        self.totals = totals.astype(matrix.dtype)
        self.frequencies = self.totals / (self.totals.sum() or 1)
        self.background_loss = float(-totals[free] @ self.background.log_prob[free])

        _, summaries = self.map_shards(_summarize_shard)
        indices = np.arange(matrix.shape[0])
        shard_rows = [
            indices[rows][summary.nonempty_rows]
            for rows, summary in zip(matrix.row_slices, summaries, strict=True)
        ]
        offsets = np.cumsum([0, *map(len, shard_rows)]).tolist()
        self.shard_slices = [slice(*bounds) for bounds in pairwise(offsets)]
        self.input_rows = np.concatenate(shard_rows)
        self.weights = weights[self.input_rows]
        self.lengths = np.concatenate([summary.lengths for summary in summaries])
        self.loss_tolerance = float(sum(s.loss_tolerance for s in summaries))

    def map_shards[Output](
        self,
        function: Callable[[TrainingShard, NDArray], TaskResult[Output]],
        W: NDArray | None = None,
    ) -> TaskResult[list[Output]]:
        """Run ``function(shard, rows of W)`` on each shard, and reduce the results."""
        low_memory = self.matrix.nnz > LOW_MEMORY_NNZ and not self.matrix.device
        task = ShardTask(function, self._fit_id, self.background, self.rank, low_memory)
        args = [
            ShardArgs(weights, np.empty(0) if W is None else W[self.shard_slices[i]])
            for i, weights in enumerate(self._partition_weights)
        ]
        return self.matrix.map_partitions(task, args, self.parallel_map)

    def compute_penalty(self, T: NDArray, W: NDArray, penalty: Penalty) -> float:
        """Return the elastic-net penalty on T plus the L2 penalty on W."""
        float64, weights = get_namespace(T).float64, move_like(self.weights, W)
        l1_norm = abs(T).sum(dtype=float64) if penalty.l1_ratio else 0
        squares = (1 - penalty.l1_ratio) * compute_row_dots(T, T).sum(dtype=float64)
        squares += (compute_row_dots(W, W) * weights).sum(dtype=float64)
        return float(penalty.alpha * (squares / 2 + penalty.l1_ratio * l1_norm))

    def evaluate_factors(self, stacked: NDArray, penalty: Penalty) -> ObjectiveValue:
        """Evaluate the objective at the rows of T followed by the rows of W."""
        T, W = self.unstack_factors(stacked)
        (data_grad_T,), outputs = self.map_shards(partial(_evaluate_shard, T), W)
        gradient = penalty.alpha * stacked
        grad_T, grad_W = self.unstack_factors(gradient)
        if penalty.l1_ratio:
            grad_T *= 1 - penalty.l1_ratio
        grad_T += data_grad_T
        grad_W *= move_like(self.weights, W)[:, None]
        for rows, output in zip(self.shard_slices, outputs, strict=True):
            grad_W[rows] += output.grad_W
        losses = np.concatenate([output.losses for output in outputs])
        loss = losses.sum() + self.compute_penalty(T, W, penalty)
        return ObjectiveValue(loss, gradient, losses)

    def unstack_factors(self, stacked: NDArray) -> tuple[NDArray, NDArray]:
        """Return views of T and W."""
        return stacked[: len(self.totals)], stacked[len(self.totals) :]

    def estimate_curvature_W(self, diagonal_A: NDArray, alpha: float) -> NDArray:
        """Approximate the Hessian's diagonal in each w by N diag(A) + alpha."""
        curvature = move_like(self.lengths, diagonal_A)[:, None] * diagonal_A
        curvature += move_like(alpha * self.weights[:, None], curvature)
        return curvature

    def estimate_curvature_T(self, diagonal_B: NDArray, alpha: float) -> NDArray:
        """Approximate the Hessian's diagonal in each row of T by c diag(B) + alpha."""
        curvature = move_like(self.totals, diagonal_B)[:, None] * diagonal_B
        curvature += alpha
        return curvature

    def compute_diagonal_A(self, T: NDArray) -> NDArray:
        """Return each component's variance within a history, averaged over counts."""
        centered = self.background.center_components(T)
        centered *= centered
        return multiply_matrices(self.frequencies, centered)

    def compute_diagonal_B(self, W: NDArray) -> NDArray:
        """Return each component's square in w, averaged over counts."""
        return multiply_matrices(self.lengths, W * W) / float(self.lengths.sum())


class _ShardSummary(NamedTuple):
    nonempty_rows: NDArray
    lengths: NDArray
    loss_tolerance: float


class _ShardGradient(NamedTuple):
    losses: NDArray
    grad_W: NDArray


def _summarize_shard(shard: TrainingShard, _: NDArray) -> TaskResult[_ShardSummary]:
    tolerance = shard.loss_tolerance.sum()
    return TaskResult((), _ShardSummary(shard.nonempty_rows, shard.lengths, tolerance))


def _evaluate_shard(
    T: NDArray, shard: TrainingShard, W: NDArray
) -> TaskResult[_ShardGradient]:
    shard.residual_terms = None
    result = evaluate_tiles(shard.tiles, T, W, grad_W=True, grad_T=True)
    return TaskResult(
        [result.grad_T], _ShardGradient(to_numpy(result.losses), result.grad_W)
    )


def _sum_columns(partition: Partition, weights: NDArray) -> TaskResult[None]:
    return TaskResult([sum_columns(scale_rows(partition.load_counts(), weights))])
