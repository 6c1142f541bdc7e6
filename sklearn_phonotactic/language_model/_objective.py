"""The MMI criterion, and the factor k = C / length^γ that scales log-likelihoods."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

LOG_SCALE_RANGE = 12  # The search for log C covers this distance on each side.


class MMICriterion:
    """The weighted sum of ``log_softmax(factor * log-likelihood + offset)``.

    ``counts`` has shape (n_utterances, n_ngrams), and ``factors`` (n_utterances, 1).
    ``targets`` and ``offsets`` have shape (n_utterances, n_classes). ``targets`` holds
    each utterance's weight in the column of its class.
    """

    def __init__(
        self, counts: csr_array, targets: NDArray, factors: NDArray, offsets: NDArray
    ) -> None:
        self.counts, self.factors = counts, factors[:, 0]
        # Transposed, because NumPy is slow to reduce short rows.
        self._targets, self._offsets = targets.T.copy(), offsets.T.copy()
        self.weights = self._targets.sum(axis=0)

    def __call__(self, log_probs: NDArray) -> tuple[float, NDArray]:
        """Return the value and its gradient: numerator minus denominator counts."""
        logits = np.multiply((self.counts @ log_probs).T, self.factors, order="C")
        logits += self._offsets
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        totals = odds.sum(axis=0)
        value = np.vdot(self._targets, logits) - self.weights @ np.log(totals)
        residuals = self.factors * (self._targets - odds * (self.weights / totals))
        return float(value), self.counts.T @ residuals.T


class LikelihoodScaling(NamedTuple):
    """The parameters C and γ."""

    scale: float
    length_exponent: float

    def compute_factors(self, lengths: NDArray) -> NDArray:
        """Return k with shape (n_utterances, 1). Lengths below 1 count as 1."""
        return self.scale / np.maximum(lengths, 1)[:, None] ** self.length_exponent


def fit_likelihood_scaling(
    scores: NDArray,
    lengths: NDArray,
    targets: NDArray,
    log_priors: NDArray,
    scale: float | None,
    exponent: float | None,
) -> tuple[LikelihoodScaling, float]:
    """Fit whichever of ``scale`` and ``exponent`` is None. Also return the loss."""
    weights = targets.sum(axis=1, keepdims=True)
    # Label smoothing keeps C finite if the scores are separable.
    smoothing = 1 / (max(weights.sum(), len(targets)) + 2)
    targets = (1 - smoothing) * targets + smoothing * weights / targets.shape[1]
    targets, weights = targets / weights.sum(), weights / weights.sum()
    scores = scores - scores.mean(axis=1, keepdims=True)
    log_lengths = np.log(np.maximum(lengths, 1))
    # Centering the log lengths decorrelates log C and γ.
    center = float(log_lengths.mean()) if scale is None else 0.0

    def compute_loss(x: NDArray) -> tuple[float, NDArray]:
        scaled = scores * np.exp(x[0] - x[1] * (log_lengths - center))[:, None]
        log_posteriors = log_softmax(scaled + log_priors, axis=1)
        slopes = np.vecdot(weights * np.exp(log_posteriors) - targets, scaled)
        gradient = np.array([slopes.sum(), slopes @ (center - log_lengths)])
        return -float(np.vdot(targets, log_posteriors)), gradient

    start = -np.log(np.abs(scores).mean() or 1) if scale is None else np.log(scale)
    radius = LOG_SCALE_RANGE if scale is None else 0
    exponent_bounds = (0, 1) if exponent is None else (exponent, exponent)
    bounds = np.array([(start - radius, start + radius), exponent_bounds])
    result = minimize(
        compute_loss, bounds.mean(axis=1), jac=True, bounds=bounds, method="L-BFGS-B"
    )
    scale = scale or float(np.exp(result.x[0] + result.x[1] * center))
    return LikelihoodScaling(scale, float(result.x[1])), float(result.fun)
