"""The MMI solvers. Each yields its initial iterate, then only better iterates."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.lbfgs import Lbfgs
from ._backoff import RowGrouping
from ._objective import MMICriterion

MAX_RETRIES = 30
DAMPING_DECAY = 1.25  # Divides the growth transformation's D after an accepted step.
LBFGS_MEMORY = 5
MAX_LOGIT_SHIFT = 50  # Keeps every score finite.


class MMIIterate(NamedTuple):
    """The top order's parameters after an iteration, and the criterion's value."""

    log_probs: NDArray  # (n_ngrams, n_classes)
    log_backoff_shifts: NDArray  # (n_histories, n_classes), since the initial iterate
    value: float


type MMISolver = Callable[[MMICriterion, NDArray, RowGrouping], Iterator[MMIIterate]]


def iter_growth_steps(
    criterion: MMICriterion, log_probs: NDArray, histories: RowGrouping
) -> Iterator[MMIIterate]:
    """Run the growth transformation, ``p ∝ gradient + D p``, with a D per history.

    A history's unseen successors form one escape event, which has no counts.
    """
    indices, sum_matrix = histories
    n_histories, n_classes = sum_matrix.shape[0], log_probs.shape[1]
    value, gradient = criterion(log_probs)
    current = MMIIterate(log_probs, np.zeros((n_histories, n_classes)), value)
    yield current
    row_weights = criterion.weights * criterion.factors / n_classes
    history_counts = (sum_matrix @ (criterion.counts.T @ row_weights))[:, None]
    history_counts[history_counts == 0] = 1
    damping = 1.0
    while True:
        ratios = gradient * np.exp(
            -np.maximum(current.log_probs, -10 * MAX_LOGIT_SHIFT)
        )
        minima = np.minimum.reduceat(ratios[sum_matrix.indices], sum_matrix.indptr[:-1])
        min_D = -2 * minima.clip(max=0)  # Twice the D at which a probability is 0.
        gradient_sums = sum_matrix @ gradient
        for _ in range(MAX_RETRIES):
            D = max(damping, 1) * min_D + damping * history_counts
            log_norms = np.log1p(gradient_sums / D)
            log_probs = current.log_probs + np.log1p(ratios / D[indices])
            log_probs -= log_norms[indices]
            value, gradient = criterion(log_probs)
            if value > current.value:
                break
            damping *= 2
        else:
            return
        current = MMIIterate(log_probs, current.log_backoff_shifts - log_norms, value)
        damping /= DAMPING_DECAY
        yield current


class PenalizedCriterion:
    """The criterion minus an L2 penalty on the shifts of the initial logits.

    With ``smoothing=1``, shifts drawn from the penalty's Gaussian prior change an
    average utterance's scaled log-likelihood by about 1.
    """

    def __init__(
        self,
        criterion: MMICriterion,
        log_probs: NDArray,
        histories: RowGrouping,
        smoothing: float,
    ) -> None:
        self._criterion, self._histories = criterion, histories
        self._log_probs, self._probs = log_probs, np.exp(log_probs)
        self._escape_probs = np.maximum(1 - histories.sum_matrix @ self._probs, 0)
        variances = criterion.factors**2 * criterion.counts.sum(axis=1)
        self.curvature = float(criterion.weights @ variances)
        self.penalty = smoothing * self.curvature / criterion.weights.sum()

    def __call__(self, shifts: NDArray) -> tuple[MMIIterate, NDArray]:
        """Return the iterate at (n_ngrams, n_classes) shifts, and the gradient."""
        indices, sum_matrix = self._histories
        shifts = shifts.clip(-MAX_LOGIT_SHIFT, MAX_LOGIT_SHIFT)
        odds = self._probs * np.exp(shifts)
        norms = sum_matrix @ odds + self._escape_probs
        log_norms = np.log(norms)
        log_probs = self._log_probs + shifts - log_norms.take(indices, axis=0)
        value, gradient = self._criterion(log_probs)
        gradient -= odds * (sum_matrix @ gradient / norms).take(indices, axis=0)
        value -= self.penalty / 2 * float(np.vdot(shifts, shifts))
        return MMIIterate(
            log_probs, -log_norms, value
        ), gradient - self.penalty * shifts


def iter_lbfgs_steps(
    criterion: MMICriterion,
    log_probs: NDArray,
    histories: RowGrouping,
    smoothing: float,
) -> Iterator[MMIIterate]:
    """Run L-BFGS on the penalized criterion.

    Its steps grow with an n-gram's count. The growth transformation's are largest for
    the rarest n-grams, so it overfits before the frequent ones have converged.
    """
    penalized = PenalizedCriterion(criterion, log_probs, histories, smoothing)
    latest: MMIIterate

    def compute_loss(x: NDArray) -> tuple[NDArray, NDArray]:
        nonlocal latest
        latest, gradient = penalized(x.reshape(log_probs.shape))
        return np.array([-latest.value]), -gradient.reshape(1, -1)

    zeros = np.zeros((1, log_probs.size))
    lbfgs = Lbfgs(zeros, *compute_loss(zeros), LBFGS_MEMORY, 1 / penalized.curvature)
    while True:
        yield latest
        previous_value = latest.value
        for _ in range(MAX_RETRIES):
            if lbfgs.try_step(lbfgs.compute_direction(np.ones(1)), compute_loss, 0)[0]:
                break
        if not latest.value > previous_value:
            return
