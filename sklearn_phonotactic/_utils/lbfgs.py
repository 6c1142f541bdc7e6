"""Preconditioned L-BFGS on a batch of independent problems."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .devices import Array, compute_row_dots, divide_where, get_namespace

# If the slopes indicate descent, the loss may rise by this multiple of its tolerance.
DESCENT_TOLERANCE_FACTOR = 64

type Objective = Callable[[Array], tuple[Array, Array]]


class CorrectionPair(NamedTuple):
    """A step, the resulting change of the gradient, and 1 / their dot product."""

    step: Array
    gradient_change: Array
    rho: Array


class Lbfgs:
    """One search per row of ``x``. The iterates of a row do not depend on the others.

    Extraction has a row per utterance, and training has a single long row. The line
    search needs no extra evaluations: a row whose loss rose keeps its position, stores
    the rejected step as a correction pair, and halves its next step.

    Parameters
    ----------
    x, gradient : ndarray of shape (n_problems, n_variables)
    loss : ndarray of shape (n_problems,)
    memory : int
        The number of correction pairs to keep.
    scale : float
        The first step, as a fraction of the preconditioned gradient.
    """

    def __init__(
        self, x: Array, loss: Array, gradient: Array, memory: int, scale: float
    ) -> None:
        self.x, self.loss, self.gradient = x, loss, gradient
        self.history: deque[CorrectionPair] = deque(maxlen=memory)
        self._xp = xp = get_namespace(x)
        self._step_size = xp.ones(len(x), dtype=x.dtype, device=x.device)
        self._scale = scale * self._step_size

    def compute_direction(self, preconditioner: Array) -> Array:
        """Return the quasi-Newton step, given a diagonal of the inverse Hessian."""
        if self.history:
            _, change, rho = self.history[-1]
            curvature = rho * compute_row_dots(change, change * preconditioner)
            self._scale = divide_where(1, curvature, curvature > 0, self._scale)
        direction = self._compute_steepest_descent()
        coefficients = []
        for step, change, rho in reversed(self.history):
            coefficients.append(rho * compute_row_dots(step, direction))
            direction -= coefficients[-1][:, None] * change
        direction *= preconditioner
        direction *= self._scale[:, None]
        for step, change, rho in self.history:
            coefficient = coefficients.pop() - rho * compute_row_dots(change, direction)
            direction += coefficient[:, None] * step
        return direction

    def try_step(
        self, direction: Array, objective: Objective, loss_tolerance: Array | float
    ) -> Array:
        """Evaluate one step along ``direction``, and return which rows accepted it."""
        if len(self.history) == self.history.maxlen:
            self.history.popleft()  # Before the evaluation, where memory use peaks.
        xp, step = self._xp, direction
        step *= self._step_size[:, None]
        x = self._apply_step(step)
        loss, gradient = objective(x)
        change = self._compute_gradient_change(step, gradient)
        step_curvature = compute_row_dots(step, change)
        is_convex = step_curvature > xp.finfo(x.dtype).tiny ** 0.5
        rho = divide_where(1, step_curvature, is_convex, 0)
        self.history.append(CorrectionPair(step, change, rho))

        # Near the optimum, the slopes resolve a decrease that the losses cannot.
        is_descent = self._compute_end_slope(step, gradient) < step_curvature / 2
        margin = xp.where(is_descent, DESCENT_TOLERANCE_FACTOR, 1) * loss_tolerance
        rejected = ~(loss <= self.loss + margin)
        if rejected.any():
            x[rejected], gradient[rejected] = self.x[rejected], self.gradient[rejected]
        self.x, self.gradient = x, gradient
        self.loss = xp.where(rejected, self.loss, loss)
        self._step_size = xp.where(rejected, self._step_size / 2, 1)
        return ~rejected

    def select_rows(self, rows: Array) -> None:
        """Discard every problem except ``rows``."""
        self.x, self.gradient = self.x[rows], self.gradient[rows]
        self.loss = self.loss[rows]
        self._scale, self._step_size = self._scale[rows], self._step_size[rows]
        for index, pair in enumerate(list(self.history)):
            self.history[index] = CorrectionPair(*(array[rows] for array in pair))

    def _compute_steepest_descent(self) -> Array:
        return -self.gradient

    def _apply_step(self, step: Array) -> Array:
        return self.x + step

    def _compute_gradient_change(self, step: Array, gradient: Array) -> Array:
        return gradient - self.gradient

    def _compute_end_slope(self, step: Array, gradient: Array) -> Array:
        return compute_row_dots(step, gradient)


class OrthantLbfgs(Lbfgs):
    """L-BFGS with the penalty ``l1 * abs(x)`` on the first ``n_penalized`` variables.

    Losses include that penalty, and gradients exclude it. The penalty is linear within
    an orthant, so a variable that would cross zero stops at zero.
    """

    def __init__(
        self,
        x: Array,
        loss: Array,
        gradient: Array,
        memory: int,
        scale: float,
        l1: float,
        n_penalized: int,
    ) -> None:
        super().__init__(x, loss, gradient, memory, scale)
        self._l1, self._penalized = l1, np.s_[:, :n_penalized]

    def _compute_steepest_descent(self) -> Array:
        descent = -self.gradient
        penalized, signs = (
            descent[self._penalized],
            self._xp.sign(self.x[self._penalized]),
        )
        # A variable leaves zero only if its gradient exceeds the penalty's slope.
        signs += self._xp.sign(penalized) * ((signs == 0) & (abs(penalized) > self._l1))
        penalized -= self._l1 * signs
        penalized *= signs != 0
        self._orthant = signs
        return descent

    def _apply_step(self, step: Array) -> Array:
        x = self.x + step
        x[self._penalized] *= x[self._penalized] * self._orthant > 0
        self._xp.subtract(x, self.x, out=step)
        return x

    def _compute_gradient_change(self, step: Array, gradient: Array) -> Array:
        # Only the curvature among the variables that moved is relevant.
        change = gradient - self.gradient
        change[self._penalized] *= step[self._penalized] != 0
        return change

    def _compute_end_slope(self, step: Array, gradient: Array) -> Array:
        penalty_slope = self._l1 * compute_row_dots(
            step[self._penalized], self._orthant
        )
        return compute_row_dots(step, gradient) + penalty_slope


def invert_curvature(curvature: Array) -> Array:
    """Turn a diagonal curvature into a preconditioner, in place.

    Without a penalty a variable can have zero curvature. Its gradient is then zero too.
    """
    xp = get_namespace(curvature)
    curvature[curvature < xp.finfo(curvature.dtype).tiny ** 0.5] = 1
    return xp.reciprocal(curvature, out=curvature)
