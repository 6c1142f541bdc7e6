"""A trained subspace model, and the loss of utterances under it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._utils.devices import (
    Array,
    compute_row_dots,
    convert_dtype,
    get_namespace,
    is_tensor,
    move_like,
    multiply_matrices,
    to_device,
    to_numpy,
)
from .._utils.partitions import MAX_PARTITION_ROWS
from ._background import Background
from ._counts import drop_empty_rows
from ._kernel import Shard, evaluate_tiles


@dataclass(frozen=True)
class SubspaceModel:
    """The non-zero components. Computations use the basis where A is diagonal.

    Sparse components are in another basis, which ``rotation`` maps to the working
    basis. The penalty on w is the same in both, so only the output is rotated back.
    """

    background: Background
    components: NDArray
    curvature: NDArray
    alpha: float
    rotation: NDArray | None = None

    @cached_property
    def T(self) -> NDArray:
        """The components in the working basis."""
        return self.to_working_basis(self.components)

    @cached_property
    def centered_T(self) -> NDArray:
        """T minus each history's mean. Counts times this is the ascent at w = 0."""
        return self.background.center_components(self.T)

    def to_working_basis(self, rows: NDArray) -> NDArray:
        """Map rows of T or W from the basis of ``components`` to that of ``T``."""
        return rows if self.rotation is None else rows @ self.rotation

    def from_working_basis(self, rows: NDArray) -> NDArray:
        """Invert `to_working_basis`."""
        return rows if self.rotation is None else rows @ self.rotation.T

    def move_to_device(self, device: str | None) -> SubspaceModel:
        """Return the model in its working basis, with T on ``device``."""
        if device is None:
            return self
        T = to_device(self.T, device)
        return SubspaceModel(self.background, T, self.curvature, self.alpha)

    def build_shard(self, counts: Array) -> Shard:
        """Prepare counts of free columns for this model."""
        return Shard(counts, self.background, self.T.shape[1])

    def iter_shards(self, counts: Array) -> Iterator[tuple[Shard, NDArray]]:
        """Yield shards of the utterances that have a free count, and their rows."""
        counts, rows = drop_empty_rows(self.background.select_free_counts(counts))
        if not (len(rows) and self.T.shape[1]):
            return
        size = len(rows) if is_tensor(counts) else MAX_PARTITION_ROWS
        for start in range(0, len(rows), size):
            block, is_whole = slice(start, start + size), len(rows) <= size
            yield self.build_shard(counts if is_whole else counts[block]), rows[block]

    def evaluate_ivectors(self, shard: Shard, W: NDArray) -> tuple[NDArray, NDArray]:
        """Return each utterance's penalized loss, and its gradient."""
        if not W.any():  # The usual starting point needs only a sparse product.
            return move_like(np.zeros(len(W)), W), -(shard.counts @ self.centered_T)
        losses, gradient, _ = evaluate_tiles(shard.tiles, self.T, W, grad_W=True)
        gradient += self.alpha * W
        return losses + self.alpha / 2 * compute_row_dots(W, W), gradient

    def compute_log_evidence(self, counts: Array, W: NDArray) -> NDArray:
        """Integrate each w out by Laplace's method, around the iVectors ``W``."""
        log_prob = np.where(self.background.is_free, self.background.log_prob, 0)
        precise_counts = convert_dtype(counts, get_namespace(counts).float64)
        evidence = to_numpy(multiply_matrices(precise_counts, log_prob.astype(float)))
        for shard, rows in self.iter_shards(counts):
            with np.errstate(divide="ignore"):  # A flat prior has zero evidence.
                precision_gain = np.outer(shard.lengths, self.curvature) / self.alpha
            evidence[rows] -= to_numpy(self.evaluate_ivectors(shard, W[rows])[0])
            evidence[rows] -= np.log1p(precision_gain).sum(axis=1) / 2
        return evidence
