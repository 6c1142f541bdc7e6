"""The distributions of T and w, as in figure 2 of Soufifar et al."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import laplace, norm
from sklearn.utils.validation import check_is_fitted

from ._axes import get_axes

N_BINS = 81
X_LIMITS = (-6, 6)  # In standard deviations.


class ParameterHistogramDisplay:
    """Histograms of the entries of T and w, with Gaussian and Laplace densities.

    Each component is scaled to a root mean square of 1 before pooling, since a mixture
    of different scales would itself have heavy tails.

    Parameters
    ----------
    subspace : ndarray of shape (n_columns, rank)
        The subspace matrix T.
    ivectors : ndarray of shape (n_utterances, rank)
        The iVectors w. All-zero rows of either matrix are ignored.

    Attributes
    ----------
    axes_ : list of two matplotlib Axes
        The axes of T and of w.
    figure_ : matplotlib Figure
        The figure that contains them.

    Examples
    --------
    >>> from sklearn_phonotactic import SMMTransformer
    >>> from sklearn_phonotactic.plot import ParameterHistogramDisplay
    >>> counts = [[90, 10, 5], [10, 90, 5], [50, 50, 9]]
    >>> model = SMMTransformer(1).fit(counts)
    >>> len(ParameterHistogramDisplay.from_estimator(model, counts).axes_)
    2
    """

    def __init__(self, subspace: NDArray, ivectors: NDArray) -> None:
        self.subspace = subspace
        self.ivectors = ivectors

    @classmethod
    def from_estimator(cls, estimator: Any, X: ArrayLike, *, ax: Any = None) -> Self:
        """Plot a fitted model.

        Parameters
        ----------
        estimator : SnGMTransformer or SMMTransformer
            The fitted model.
        X : {sparse matrix, array-like} of shape (n_utterances, n_columns)
            The counts from which to extract the iVectors.
        ax : two matplotlib Axes, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        display : ParameterHistogramDisplay
        """
        check_is_fitted(estimator)
        ivectors = np.asarray(estimator.transform(X))
        return cls(estimator.components_.T, ivectors).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on two axes or in a new figure, and return the display."""
        panels = {"Entries of T": self.subspace, "Entries of w": self.ivectors}
        if not all(matrix.any() for matrix in panels.values()):
            raise ValueError("subspace and ivectors must each have a nonzero entry.")
        self.axes_ = get_axes(ax, 2, (4.5, 3.8), n_cols=2)
        edges = np.linspace(*X_LIMITS, N_BINS + 1)
        grid = np.linspace(*X_LIMITS, 401)
        for ax, (title, matrix) in zip(self.axes_, panels.items(), strict=True):
            values = matrix[matrix.any(axis=1)][:, matrix.any(axis=0)]
            values = values / np.sqrt(np.mean(values**2, axis=0))
            density = np.histogram(values, edges)[0] / values.size / np.diff(edges)
            ax.stairs(density, edges, fill=True, color="0.75")
            ax.plot(grid, norm.pdf(grid), label="Gaussian")
            ax.plot(grid, laplace.pdf(grid, scale=0.5**0.5), "--", label="Laplace")
            ax.set(title=title, xlabel="Standard deviations", ylabel="Density")
            ax.set(yscale="log", xlim=X_LIMITS, ylim=(1e-4, 2 * max(density.max(), 1)))
            ax.legend(loc="upper left")
        self.figure_ = self.axes_[0].figure
        return self
