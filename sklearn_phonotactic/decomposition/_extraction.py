"""Extraction: each utterance's iVector under a fixed subspace."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.devices import (
    Array,
    compute_row_dots,
    convert_dtype,
    get_namespace,
    move_like,
    to_numpy,
)
from .._utils.lbfgs import Lbfgs, invert_curvature
from .._utils.parallel import ParallelMap
from .._utils.partitions import Partition, PartitionedMatrix, TaskResult
from ._counts import count_row_entries, select_rows
from ._kernel import Shard
from ._model import SubspaceModel

MEMORY = 12
FIRST_STEP = 0.7
RETILE_FRACTION = 0.6  # Rebuild the tiles when less than this fraction is unconverged.
MIN_RETILE_NNZ = 3000

# Updates iVectors in place, and returns the number that did not converge.
type Refiner = Callable[[SubspaceModel, Array, Array], int]


class ExtractionResult(NamedTuple):
    """A row of values per utterance, and the number of unconverged iVectors."""

    values: NDArray
    unconverged_count: int


def extract_ivectors(
    model: SubspaceModel,
    refine: Refiner,
    matrix: PartitionedMatrix,
    parallel_map: ParallelMap,
    initial_W: NDArray | None = None,
    *,
    return_evidence: bool = False,
) -> ExtractionResult:
    """Return the iVectors in the working basis, or else their log evidence."""
    model = model.move_to_device(matrix.device)
    task = partial(_extract_partition, model, refine, return_evidence)
    args = [None if initial_W is None else initial_W[i] for i in matrix.row_slices]
    (unconverged_count,), blocks = matrix.map_partitions(task, args, parallel_map)
    return ExtractionResult(matrix.gather_rows(blocks), int(unconverged_count))


def _extract_partition(
    model: SubspaceModel,
    refine: Refiner,
    return_evidence: bool,
    partition: Partition,
    initial_W: NDArray | None,
) -> TaskResult[NDArray]:
    T, counts = model.T, convert_dtype(partition.load_counts(), model.T.dtype)
    shape = counts.shape[0], T.shape[1]
    W = get_namespace(T).zeros(shape, dtype=T.dtype, device=T.device)
    if initial_W is not None:
        W[:] = move_like(initial_W, W)
    unconverged_count = refine(model, counts, W)
    values = model.compute_log_evidence(counts, W) if return_evidence else W
    return TaskResult([np.array(unconverged_count)], to_numpy(values))


def optimize_ivectors(
    model: SubspaceModel, counts: Array, W: Array, tol: float, max_steps: int
) -> int:
    """Move each row of ``W``, in place, to within ``tol`` of its optimum.

    Each utterance has its own L-BFGS search, preconditioned by the shared curvature
    N A + alpha. Returns the number of searches that reached ``max_steps``.
    """
    return sum(
        _optimize_shard(model, shard, rows, W, tol, max_steps)
        for shard, rows in model.iter_shards(counts)
    )


def _optimize_shard(
    model: SubspaceModel,
    shard: Shard,
    rows: NDArray,
    W: NDArray,
    tol: float,
    max_steps: int,
) -> int:
    curvature = np.outer(shard.lengths, model.curvature) + model.alpha
    preconditioner = invert_curvature(move_like(curvature, W))
    losses, gradient = model.evaluate_ivectors(shard, W[rows])
    search = Lbfgs(W[rows], losses, gradient, MEMORY, FIRST_STEP)
    active = np.ones(len(rows), bool)
    for _ in range(max_steps):
        direction = search.compute_direction(preconditioner)
        converged = active & to_numpy(
            _is_converged(model, shard, search, direction, tol)
        )
        if has_new_solutions := converged.any():
            W[rows[converged]] = search.x[converged] + direction[converged]
            active &= ~converged
            if not active.any():
                return 0
        if has_new_solutions and _should_retile(shard, active):
            shard = model.build_shard(select_rows(shard.counts, active))
            search.select_rows(active)
            direction, preconditioner = direction[active], preconditioner[active]
            rows, active = rows[active], active[active]
        objective = partial(model.evaluate_ivectors, shard)
        search.try_step(direction, objective, move_like(shard.loss_tolerance, W))
    W[rows[active]] = search.x[active]
    return int(active.sum())


def _should_retile(shard: Shard, active: NDArray) -> bool:
    sizes = count_row_entries(shard.counts)
    nnz, active_nnz = sizes.sum(), sizes[active].sum()
    return bool(active_nnz < min(RETILE_FRACTION * nnz, nnz - MIN_RETILE_NNZ))


def _is_converged(
    model: SubspaceModel, shard: Shard, search: Lbfgs, direction: NDArray, tol: float
) -> NDArray:
    """Return which rows are provably within ``tol`` after one more step.

    No curvature is below alpha, so the optimum lies in the ball that has x and
    x - gradient / alpha at opposite ends.
    """
    if not model.alpha:
        return np.zeros(len(direction), bool)
    radius = search.gradient / (2 * model.alpha)
    error_bound = _compute_norms(direction + radius) + _compute_norms(radius)
    is_proven = error_bound * (1 + tol) <= tol * _compute_norms(search.x + direction)
    gradient_noise = shard.loss_tolerance / 4 * np.sqrt(model.curvature.sum())
    return is_proven | (
        _compute_norms(search.gradient) <= move_like(gradient_noise, radius)
    )


def _compute_norms(vectors: NDArray) -> NDArray:
    return get_namespace(vectors).sqrt(compute_row_dots(vectors, vectors))
