"""The default solver: one L-BFGS search over T and W jointly."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._utils.devices import compute_row_dots, divide_where, get_namespace, move_like
from .._utils.lbfgs import Lbfgs, OrthantLbfgs, invert_curvature
from ._basis import rescale_factors
from ._extraction import optimize_ivectors
from ._initialization import initialize_spectrally
from ._model import SubspaceModel
from ._objective import Factors, ObjectiveValue, Penalty, TrainingObjective
from ._solver import PAPER_STEPS, Solver

MEMORY = 2  # A longer history converges no faster, and a pair holds two copies of T.
FIRST_STEP = 0.5  # A full step in T alone or in W alone would reach the optimum.
MAX_RETRIES = 20
MAX_SHIFT = 0.25  # The largest root mean square change of a row's logits in one step.
MAX_EXTRACTION_STEPS = 2000


class LbfgsSolver(Solver):
    """Spectral initialization, then preconditioned L-BFGS."""

    checkpoint_code = 0
    supports_l1 = supports_shards = supports_devices = True

    def initialize_factors(
        self, objective: TrainingObjective, damping: float, rng: np.random.RandomState
    ) -> Factors:
        return initialize_spectrally(objective, damping, rng)

    def iter_updates(
        self, objective: TrainingObjective, T: NDArray, W: NDArray, penalty: Penalty
    ) -> Iterator[Factors]:
        xp, (alpha, l1_ratio) = get_namespace(T), penalty
        if l1_ratio:
            T, W = rescale_factors(objective, T, W, l1_ratio)
        stacked = xp.concat([T, W])
        shape, (T, W) = stacked.shape, objective.unstack_factors(stacked)
        loss, gradient, _ = _shrink_initial_ivectors(objective, stacked, penalty)
        diagonal_A = objective.compute_diagonal_A(T)
        diagonal_B = objective.compute_diagonal_B(W)
        curvatures = [
            objective.estimate_curvature_T(diagonal_B, alpha * (1 - l1_ratio)),
            objective.estimate_curvature_W(diagonal_A, alpha),
        ]
        preconditioner = invert_curvature(xp.concat(curvatures))
        curvature_scale = xp.ones(len(stacked), dtype=T.dtype, device=T.device)

        def evaluate_flat(x: NDArray) -> tuple[NDArray, NDArray]:
            value = objective.evaluate_factors(x.reshape(shape), penalty)
            return move_like(np.array([value.loss]), x), value.gradient.reshape(1, -1)

        start = (
            stacked.reshape(1, -1),
            move_like(np.array([loss]), T),
            gradient.reshape(1, -1),
        )
        search = (
            OrthantLbfgs(
                *start, MEMORY, FIRST_STEP, alpha * l1_ratio, len(T) * shape[1]
            )
            if l1_ratio
            else Lbfgs(*start, MEMORY, FIRST_STEP)
        )
        del T, W, stacked, gradient, start, curvatures  # Each is as large as T.
        while True:
            for _ in range(MAX_RETRIES):
                direction = search.compute_direction(
                    (preconditioner / curvature_scale[:, None]).reshape(1, -1)
                )
                step_T, step_W = objective.unstack_factors(direction.reshape(shape))
                _clip_steps(step_T, diagonal_B)
                _clip_steps(step_W, diagonal_A)
                tolerance = objective.loss_tolerance
                is_accepted = search.try_step(direction, evaluate_flat, tolerance)[0]
                _update_curvature_scale(curvature_scale, search, preconditioner)
                if is_accepted:
                    break
            factors = objective.unstack_factors(search.x.reshape(shape))
            yield Factors(*factors, float(search.loss[0]))

    def update_ivectors(
        self, model: SubspaceModel, counts: csr_array, W: NDArray, tol: float
    ) -> int:
        max_steps = MAX_EXTRACTION_STEPS if model.alpha else PAPER_STEPS
        return optimize_ivectors(model, counts, W, tol, max_steps)


def _shrink_initial_ivectors(
    objective: TrainingObjective, stacked: NDArray, penalty: Penalty
) -> ObjectiveValue:
    """Shrink in place the iVectors with a positive loss, until that is negligible."""
    _, W = objective.unstack_factors(stacked)
    for retries_left in reversed(range(MAX_RETRIES)):
        value = objective.evaluate_factors(stacked, penalty)
        losses = value.utterance_losses
        is_positive = losses > 0
        threshold = objective.loss_tolerance - 0.05 * losses[~is_positive].sum()
        if losses[is_positive].sum() <= threshold or not retries_left:
            break
        W[is_positive] *= 0.4
    return value


def _clip_steps(steps: NDArray, diagonal: NDArray) -> None:
    """Shorten in place the rows whose logits would shift by over `MAX_SHIFT`.

    The loss grows exponentially with a logit, so one such row can get a step rejected.
    """
    xp = get_namespace(steps)
    shifts = xp.sqrt(xp.einsum("sk,sk,k->s", steps, steps, diagonal))
    is_long = shifts > MAX_SHIFT
    steps[is_long] *= MAX_SHIFT / shifts[is_long][:, None]


def _update_curvature_scale(
    scale: NDArray, search: Lbfgs, preconditioner: NDArray
) -> None:
    """Correct in place each row's curvature by the curvature along the last step.

    Otherwise a few rows with bursty counts would limit the step size of all rows. The
    estimate includes the other rows' movement, so a fourth root damps the update.
    """
    step, change = (x.reshape(preconditioner.shape) for x in search.history[-1][:2])
    change_norms = compute_row_dots(change, change * preconditioner)
    step_norms = compute_row_dots(step, step / preconditioner)
    ratio = divide_where(change_norms, step_norms, step_norms > 0, 1)
    scale[:] = (scale * ratio.clip(1 / 16, 1e8)) ** 0.25
