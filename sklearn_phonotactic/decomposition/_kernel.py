"""The likelihood of the subspace model and its gradients, computed tile by tile."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.devices import Array, clip_below, get_namespace, to_numpy
from ._background import Background
from ._tiles import Tile, Tiles, build_tiles, sum_successors

# Probabilities below exp(-40) change no result, and would become slow denormal floats.
LOG_FLOOR = -40


class Shard:
    """The counts of some utterances in the free columns, prepared for the kernel."""

    def __init__(self, counts: Array, background: Background, rank: int) -> None:
        self.counts, self.background, self.rank = counts, background, rank
        self.lengths = to_numpy(counts.sum(axis=1))
        # A bound on the rounding error of each utterance's loss.
        self.loss_tolerance = 8 * np.finfo(self.lengths.dtype).eps * self.lengths

    @cached_property
    def tiles(self) -> Tiles:
        """Built on first use, since the initialization needs none."""
        return build_tiles(self.counts, self.background, self.rank)


class LossAndGradients(NamedTuple):
    """Each utterance's loss, and the requested gradients of their sum."""

    losses: NDArray
    grad_W: NDArray
    grad_T: NDArray


class TileStatistics(NamedTuple):
    """The result of the softmax on one tile."""

    losses: NDArray  # (B, n)
    expected_counts: NDArray  # (B, L, n)
    log_normalizers: NDArray  # (B, n)


def compute_expected_counts(tile: Tile, t: NDArray, w: NDArray) -> TileStatistics:
    """Apply equation 6 to a tile, given the output of ``tile.gather_factors``.

    A loss is the log-likelihood under the background minus that under the utterance's
    own model. It is small, unlike the log-likelihood, so float32 resolves its changes.
    """
    xp, logits = get_namespace(t), tile.compute_shifts(t, w)
    observed = tile.sum_weighted_logits(logits)
    logits += tile.offsets
    maxima = xp.max(logits, axis=1, keepdims=True)
    logits -= maxima
    expected_counts = xp.exp(clip_below(logits, LOG_FLOOR), out=logits)
    sums = sum_successors(expected_counts)
    expected_counts *= (tile.totals / sums)[:, None]
    log_normalizers = xp.log(sums) + maxima[:, 0]
    losses = tile.totals * log_normalizers - observed
    return TileStatistics(losses, expected_counts, log_normalizers)


def evaluate_tiles(
    tiles: Tiles, T: NDArray, W: NDArray, *, grad_W: bool = False, grad_T: bool = False
) -> LossAndGradients:
    """Return the losses and gradients (equations 10 and 13), without the penalties."""
    xp = get_namespace(W)
    result = LossAndGradients(
        xp.zeros(len(W), dtype=xp.float64, device=W.device),
        xp.zeros(W.shape if grad_W else 0, dtype=W.dtype, device=W.device),
        xp.zeros(T.shape if grad_T else 0, dtype=T.dtype, device=W.device),
    )
    for tile in tiles:
        t, w = tile.gather_factors(T, W)
        slot_losses, residuals, _ = compute_expected_counts(tile, t, w)
        tile.add_losses(result.losses, slot_losses)
        tile.subtract_counts(residuals)
        if grad_T:
            tile.add_grad_T(result.grad_T, residuals, w)
        if grad_W:
            tile.add_grad_W(result.grad_W, residuals, t, w)
        del tile, residuals  # Free them before the next tile is allocated.
    return result
