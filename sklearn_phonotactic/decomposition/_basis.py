"""Changes of basis, which leave the product T W' and so the likelihood unchanged."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.devices import Array, convert_dtype, get_namespace, move_like, to_numpy
from .._utils.parallel import ParallelMap
from ._objective import TrainingObjective

RANK_RTOL = 1e-3  # Singular values below this fraction of the largest count as zero.
SCALING_STEPS = 8  # Newton steps, from within 26% of the root.
BLOCK_ROWS = 2048


class BalancedFactors(NamedTuple):
    """T and W in the basis where the curvature A is diagonal and decreasing."""

    T: NDArray
    W: NDArray
    diagonal_A: NDArray


def balance_factors(
    objective: TrainingObjective, T: NDArray, W: NDArray, rtol: float = 0
) -> BalancedFactors:
    """Return the factors of the same product that have the least L2 penalty.

    Components with a singular value below ``rtol`` times the largest become zeros.
    """
    gram_T = _compute_gram(objective.parallel_map, T)
    gram_W = _compute_gram(objective.parallel_map, W, objective.weights)
    xp = get_namespace(T)
    precision = xp.finfo(T.dtype)
    # Jitter at the level of rounding lets linearly dependent components factorize.
    jitter = precision.eps * gram_T.trace() + precision.tiny
    root = xp.linalg.cholesky(gram_T + jitter * move_like(np.eye(len(gram_T)), T))
    squares, rotation = _compute_eigenpairs(root.T @ gram_W @ root)
    is_resolved = squares > precision.eps * squares[0]
    singular_values = xp.sqrt(squares) * is_resolved
    divisors = xp.where(is_resolved, singular_values, 1)
    to_W = root @ rotation * (is_resolved / xp.sqrt(divisors))
    to_T = gram_W @ to_W / divisors

    is_active = singular_values > rtol * singular_values[0]
    to_T, to_W = to_T[:, is_active], to_W[:, is_active]
    # A rotation does not change the penalty.
    A = to_T.T @ _compute_curvature(objective, T) @ to_T
    diagonal, rotation = _compute_eigenpairs(A)
    diagonal, rotation = (pad_columns(x, len(is_active)) for x in (diagonal, rotation))
    return BalancedFactors(
        multiply_blocks(objective.parallel_map, T, to_T @ rotation),
        multiply_blocks(objective.parallel_map, W, to_W @ rotation),
        convert_dtype(diagonal, T.dtype),
    )


def standardize_factors(
    objective: TrainingObjective, T: NDArray, W: NDArray
) -> BalancedFactors:
    """Balance the factors, drop the zero components, and normalize the signs."""
    T, W, diagonal = balance_factors(objective, T, W, RANK_RTOL)
    rank = np.count_nonzero(to_numpy(diagonal))
    return BalancedFactors(*_normalize_signs(T[:, :rank], W[:, :rank]), diagonal[:rank])


def rescale_factors(
    objective: TrainingObjective, T: NDArray, W: NDArray, l1_ratio: float
) -> tuple[NDArray, NDArray]:
    """Give each component the scale with the least penalty, which keeps its zeros.

    Multiplying t by c and dividing w by c is optimal where
    (1 - l1_ratio) |t|² c⁴ + l1_ratio |t|₁ c³ = |w|².
    """
    squares_T, squares_W = _sum_squares(objective, T, W)
    active = (squares_T > 0) & (squares_W > 0)
    quartic = (1 - l1_ratio) * squares_T[active] / squares_W[active]
    l1_norms = to_numpy(abs(T).sum(axis=0, dtype=get_namespace(T).float64))
    cubic = l1_ratio * l1_norms[active] / squares_W[active]
    c = 1 / np.maximum(quartic ** (1 / 4), cubic ** (1 / 3))
    for _ in range(SCALING_STEPS):
        c -= ((quartic * c + cubic) * c - c**-2) / (4 * quartic * c + 3 * cubic)
    to_T, to_W = np.zeros((2, len(active)), objective.totals.dtype)
    to_T[active], to_W[active] = c, 1 / c
    return T * move_like(to_T, T), W * move_like(to_W, W)


def standardize_sparse_factors(
    objective: TrainingObjective, T: NDArray, W: NDArray, l1_ratio: float
) -> tuple[NDArray, NDArray]:
    """Standardize without a rotation, which keeps the zeros but not a diagonal A."""
    xp, (T, W) = get_namespace(T), rescale_factors(objective, T, W, l1_ratio)
    norms = np.sqrt(np.multiply(*_sum_squares(objective, T, W)))
    order = np.argsort(-to_numpy(objective.compute_diagonal_A(T)), kind="stable")
    order = order[norms[order] > RANK_RTOL * norms.max()]
    T, W = _normalize_signs(*(xp.take(x, move_like(order, x), axis=1) for x in (T, W)))
    return T + 0, W  # Adding zero turns -0.0 into 0.0.


def compute_principal_axes(
    objective: TrainingObjective, T: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the eigenvalues of A, largest first, and its eigenvectors as columns."""
    diagonal, rotation = _compute_eigenpairs(_compute_curvature(objective, T))
    return convert_dtype(diagonal, T.dtype), convert_dtype(rotation, T.dtype)


def multiply_blocks(
    parallel_map: ParallelMap, tall: NDArray, small: NDArray
) -> NDArray:
    """Return ``tall @ small`` in the dtype of ``tall``, one row block per task."""
    xp, small = get_namespace(tall), convert_dtype(small, tall.dtype)
    out = xp.empty((len(tall), small.shape[1]), dtype=tall.dtype, device=tall.device)
    blocks = _split_blocks(tall)
    list(parallel_map(lambda rows: xp.matmul(tall[rows], small, out=out[rows]), blocks))
    return out


def pad_columns(array: Array, width: int) -> Array:
    """Append zeros to the last axis, up to ``width``."""
    if array.shape[-1] == width:
        return array
    xp, shape = get_namespace(array), (*array.shape[:-1], width)
    padded = xp.zeros(shape, dtype=array.dtype, device=array.device)
    padded[..., : array.shape[-1]] = array
    return padded


def _normalize_signs(T: NDArray, W: NDArray) -> tuple[NDArray, NDArray]:
    # A history's two successors tie exactly, so the first near-largest entry decides.
    xp, magnitudes = get_namespace(T), abs(T)
    is_large = magnitudes >= 0.99 * xp.max(magnitudes, axis=0)
    pivots = xp.argmax(convert_dtype(is_large, xp.uint8), axis=0)
    signs = xp.sign(T[pivots, np.arange(T.shape[1])])
    return T * signs, W * signs


def _sum_squares(
    objective: TrainingObjective, T: NDArray, W: NDArray
) -> tuple[NDArray, NDArray]:
    """Return each component's sum of squares in T, and its weighted sum in W."""
    T, W = to_numpy(T), to_numpy(W)
    return (
        np.einsum("jk,jk->k", T, T, dtype=float),
        np.einsum("s,sk,sk->k", objective.weights, W, W, dtype=float),
    )


def _compute_curvature(objective: TrainingObjective, T: NDArray) -> NDArray:
    """Return A, the Hessian in w per count, at w = 0."""
    centered = objective.background.center_components(T)
    return _compute_gram(objective.parallel_map, centered, objective.frequencies)


def _compute_gram(
    parallel_map: ParallelMap, tall: NDArray, weights: NDArray | None = None
) -> Array:
    def compute_block_gram(rows: slice) -> NDArray:
        block = tall[rows]
        if weights is not None:
            block = block * move_like(np.sqrt(weights[rows, None]), block)
        return block.T @ block

    grams = parallel_map(compute_block_gram, _split_blocks(tall))
    return sum(grams, move_like(np.zeros((tall.shape[1],) * 2), tall))


def _split_blocks(tall: NDArray) -> list[slice]:
    return [slice(i, i + BLOCK_ROWS) for i in range(0, len(tall), BLOCK_ROWS)]


def _compute_eigenpairs(matrix: NDArray) -> tuple[NDArray, NDArray]:
    """Decompose a positive semi-definite matrix, largest eigenvalue first."""
    xp = get_namespace(matrix)
    values, vectors = xp.linalg.eigh(matrix)
    return xp.flip(values, axis=0).clip(0), xp.flip(vectors, axis=1)
