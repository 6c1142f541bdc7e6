"""Linear discriminant analysis of more rows than fit in memory."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.blas import ssyrk
from scipy.sparse import csr_array

CHUNK_ROWS = 2048
MIN_VARIANCE = 1e-12


def fit_discriminant(
    read_rows: Callable[[slice], NDArray], y: NDArray, weights: NDArray
) -> dict[str, NDArray]:
    """Return the "coef" and "intercept" of Gaussian classes with a shared covariance.

    ``read_rows`` returns a slice of the float32 features, and is called twice per row.
    The within-class correlation matrix gets sqrt(n_features / n_rows) on its diagonal,
    which is the scale of the sampling error of its eigenvalues.
    """
    weights = (weights / weights.sum()).astype(np.float32)
    chunks = [slice(row, row + CHUNK_ROWS) for row in range(0, len(y), CHUNK_ROWS)]
    class_weights = np.bincount(y, weights)
    averaging = csr_array((weights / class_weights[y], (y, np.arange(len(y)))))
    means = reduce(np.add, (averaging[:, rows] @ read_rows(rows) for rows in chunks))
    n_features = means.shape[1]

    covariance = np.zeros((n_features, n_features), np.float32, order="F")
    for rows in chunks:
        residuals = read_rows(rows) - means.astype(np.float32)[y[rows]]
        residuals *= np.sqrt(weights[rows])[:, None]
        ssyrk(1, residuals.T, beta=1, c=covariance, overwrite_c=True)
    # The second term keeps the variances positive if each class has only one row.
    variances = covariance.diagonal() + means.var(axis=0) / len(y) + MIN_VARIANCE
    scales = (variances**-0.5).astype(np.float32)
    covariance *= scales
    covariance *= scales[:, None]
    covariance[np.diag_indices(n_features)] += np.sqrt(n_features / len(y))

    center = means.mean(axis=0)
    directions = ((means - center) * scales).T.astype(np.float32)
    factor = cho_factor(covariance, overwrite_a=True, check_finite=False)
    solution = cho_solve(factor, directions, check_finite=False)
    coef = np.ascontiguousarray(solution * scales[:, None])
    intercept = -center @ coef - (solution * directions).sum(axis=0) / 2
    return {"coef": coef, "intercept": intercept}
