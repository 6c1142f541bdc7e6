"""The mutable state of one fit: its start, its stopping rule and its result."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from .._utils.atomic import StrPath
from .._utils.devices import Array, get_free_memory, move_like, to_numpy
from .._utils.errors import MemoryEstimateError
from .._utils.partitions import PartitionedMatrix
from ._basis import (
    compute_principal_axes,
    standardize_factors,
    standardize_sparse_factors,
)
from ._checkpoint import Checkpoint
from ._extraction import extract_ivectors, optimize_ivectors
from ._initialization import initialize_randomly
from ._model import SubspaceModel
from ._objective import Factors, Penalty, TrainingObjective
from ._regularization import compute_auto_alpha, compute_l1_discount, compute_max_alpha
from ._solver import Solver

WARM_START_TOL, WARM_START_STEPS = 0.05, 10
FACTOR_COPIES = 14  # T and W, their gradient, and the search's history and scratch.
BYTES_PER_COUNT = 32  # A copy of the count, and its indices in a sparse tile.
DENSE_NNZ_PER_HISTORY = 3  # Per utterance. Above it, tiles are assumed to be dense.


def check_fit_memory(matrix: PartitionedMatrix, rank: int, histories: NDArray) -> None:
    """Raise `MemoryEstimateError` if a fit would need more than the machine has."""
    factor_bytes = FACTOR_COPIES * sum(matrix.shape) * rank * matrix.dtype.itemsize
    n_pairs = matrix.shape[0] * (int(histories.max()) + 1)
    has_sparse_tiles = (
        not matrix.device and matrix.nnz < DENSE_NNZ_PER_HISTORY * n_pairs
    )
    n_bytes = factor_bytes + BYTES_PER_COUNT * matrix.resident_nnz * has_sparse_tiles
    if n_bytes > (limit := get_free_memory(matrix.device)):
        raise MemoryEstimateError(
            f"This fit needs about {n_bytes / 1e9:.3g} GB, and "
            f"{matrix.device or 'the machine'} has {limit / 1e9:.3g} GB. The {rank} "
            f"components take {factor_bytes / 1e9:.3g} GB of that: lower n_components, "
            "or prune the columns. Counts can stay on disk, with io.ShardedCounts."
        )


class FitState:
    """The latest ``factors``, and the ``losses`` relative to the background's."""

    def __init__(
        self,
        objective: TrainingObjective,
        solver: Solver,
        alpha: float | str,
        l1_ratio: float,
    ) -> None:
        self.objective, self.solver = objective, solver
        self._auto_alpha = compute_auto_alpha(objective)
        if isinstance(alpha, str):
            alpha = self._auto_alpha * compute_l1_discount(objective, float(l1_ratio))
        self.penalty = Penalty(float(alpha), float(l1_ratio) if alpha else 0.0)
        self.losses: list[float] = []
        self._checkpoint: Checkpoint | None = None

    @property
    def loss_curve(self) -> list[float]:
        """The absolute loss after each iteration."""
        return [self.objective.background_loss + loss for loss in self.losses]

    def initialize_factors(
        self,
        rng: np.random.RandomState,
        previous_model: SubspaceModel | None,
        checkpoint_path: StrPath | None,
    ) -> None:
        """Load the checkpoint, or else start from the data and any previous model."""
        objective = self.objective
        if checkpoint_path is not None:
            settings = [*self.penalty, self.solver.checkpoint_code]
            self._checkpoint = Checkpoint(checkpoint_path, objective, settings)
            if saved_state := self._checkpoint.load_state():
                self.factors, self.losses = saved_state
                return
        if len(objective.input_rows):
            # Under a small penalty the quadratic approximation overshoots widely.
            damping = max(self.penalty.alpha, self._auto_alpha)
            self.factors = self.solver.initialize_factors(objective, damping, rng)
        else:
            self.factors = initialize_randomly(objective, rng)
        if previous_model is not None:
            self._apply_warm_start(previous_model)
        self.save_checkpoint()

    def save_checkpoint(self, *, force: bool = False) -> None:
        """Write the checkpoint, if there is one and it is due."""
        if self._checkpoint:
            self._checkpoint.save_state(self.factors, self.losses, force)

    def run_iteration(self) -> None:
        """Run one iteration of the solver."""
        self.factors = next(self._updates)
        self.losses.append(self.factors.loss)
        self.save_checkpoint()

    def has_converged(self, tol: float) -> bool:
        """Return whether the last two iterations averaged under ``tol`` of the gain."""
        if len(self.losses) < 3:
            return False
        threshold = tol * abs(self.losses[-1]) + self.objective.loss_tolerance / 8
        return (self.losses[-3] - self.losses[-1]) / 2 <= threshold

    def build_model(self) -> tuple[SubspaceModel, NDArray]:
        """Return the current model, and its working-basis iVectors in input order."""
        objective, (T, W, loss) = self.objective, self.factors
        if not loss < -objective.loss_tolerance:  # No better than the background.
            model, W = self._wrap_components(T[:, :0], T[0, :0]), W[:, :0]
        elif l1_ratio := self.penalty.l1_ratio:
            T, W = standardize_sparse_factors(objective, T, W, l1_ratio)
            model = self._wrap_components(T, *compute_principal_axes(objective, T))
        else:
            T, W, curvature = standardize_factors(objective, T, W)
            model = self._wrap_components(T, curvature)
        W = to_numpy(W)
        ivectors = np.zeros((objective.matrix.shape[0], W.shape[1]), W.dtype)
        ivectors[objective.input_rows] = model.to_working_basis(W)
        return model, ivectors

    def explain_empty_subspace(self) -> str:
        """Return the cause of ``rank_ == 0``, and its remedy."""
        (alpha, l1_ratio), max_alpha = self.penalty, compute_max_alpha(self.objective)
        if not max_alpha:
            return (
                "The utterances do not differ in their probabilities. Train on more "
                "utterances, or on lower orders."
            )
        if l1_ratio:  # Zero is then always a local optimum, so no limit is exact.
            return (
                f"alpha={alpha:g} is too large for l1_ratio={l1_ratio:g}, or the fit "
                "stopped early. Lower one of them, or raise max_iter if it was reached."
            )
        if alpha < 0.8 * max_alpha:
            return (
                "The gain of the fit is within the rounding error. Pass the counts as "
                "float64, or raise max_iter if it was reached."
            )
        return (
            f"alpha={alpha:g} is too large: on these counts it must be well below "
            f"{max_alpha:.3g}. Lower it, or use alpha='auto'."
        )

    @cached_property
    def _updates(self) -> Iterator[Factors]:
        if not len(self.objective.input_rows):
            return repeat(self.factors)
        T, W, _ = self.factors
        return self.solver.iter_updates(self.objective, T, W, self.penalty)

    def _apply_warm_start(self, previous: SubspaceModel) -> None:
        """Overwrite the leading components. The others keep their initial values."""
        objective, (T, W, _) = self.objective, self.factors
        rank = min(len(previous.curvature), objective.rank)
        shared = previous.components[:, :rank] * objective.background.is_free[:, None]
        dtype = objective.matrix.dtype
        T[:, :rank] = shared = move_like(shared.astype(dtype, order="C"), T)
        axes: tuple[Array, ...] = (previous.curvature[:rank].astype(dtype),)
        if previous.rotation is not None:
            axes = compute_principal_axes(objective, shared)
        model = self._wrap_components(shared, *axes)
        refine = partial(
            optimize_ivectors, tol=WARM_START_TOL, max_steps=WARM_START_STEPS
        )
        result = extract_ivectors(
            model, refine, objective.matrix, objective.parallel_map
        )
        ivectors = model.from_working_basis(result.values[objective.input_rows])
        W[:, :rank] = move_like(ivectors, W)

    def _wrap_components(
        self, T: Array, curvature: Array, rotation: Array = None
    ) -> SubspaceModel:
        background, T, curvature = (
            self.objective.background,
            to_numpy(T),
            to_numpy(curvature),
        )
        if rotation is not None:
            rotation = np.ascontiguousarray(to_numpy(rotation))
        return SubspaceModel(background, T, curvature, self.penalty.alpha, rotation)
