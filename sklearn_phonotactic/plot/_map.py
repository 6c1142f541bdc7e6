"""A two-dimensional embedding of iVectors."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.manifold import TSNE
from sklearn.utils import check_array

from ..metrics._validation import encode_labels
from ..preprocessing import LengthNormalizer
from ._axes import add_legend, get_axes, get_marker_style


class IVectorMapDisplay:
    """A scatter plot of embedded utterances, with one color per language.

    Parameters
    ----------
    points : ndarray of shape (n_utterances, 2)
        The coordinates of each utterance.
    languages : ndarray of shape (n_utterances,)
        The language of each utterance.

    Attributes
    ----------
    scatters_ : list of matplotlib PathCollection
        The points of each language, in sorted order.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and the figure of the plot.

    Examples
    --------
    >>> from sklearn.decomposition import PCA
    >>> from sklearn_phonotactic.plot import IVectorMapDisplay
    >>> ivectors, y = [[1, 2, 0], [2, 1, 0], [0, 1, 3], [0, 0, 0]], list("aabb")
    >>> IVectorMapDisplay.from_ivectors(ivectors, y, reducer=PCA(2)).points.shape
    (3, 2)
    """

    def __init__(self, points: NDArray, languages: NDArray) -> None:
        self.points = points
        self.languages = languages

    @classmethod
    def from_ivectors(
        cls,
        ivectors: ArrayLike,
        y: ArrayLike,
        *,
        reducer: Any = None,
        max_points: int = 2000,
        ax: Any = None,
    ) -> Self:
        """Length-normalize the iVectors, embed them in two dimensions and plot them.

        Parameters
        ----------
        ivectors : array-like of shape (n_utterances, n_components)
            The iVectors. All-zero rows are ignored.
        y : array-like of shape (n_utterances,)
            The languages.
        reducer : transformer, default=None
            Its ``fit_transform(ivectors, y)`` returns the coordinates. None uses t-SNE,
            which ignores `y`.
        max_points : int, default=2000
            The maximum number of points. Larger inputs are sampled with a fixed seed.
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        display : IVectorMapDisplay
        """
        vectors = check_array(ivectors)
        encode_labels(y, len(vectors), "y")  # Validates y.
        rows = np.random.default_rng(0).permutation(np.flatnonzero(vectors.any(axis=1)))
        if len(rows) < 3:
            raise ValueError(
                f"ivectors needs at least 3 nonzero rows. Got {len(rows)}."
            )
        rows = rows[:max_points]
        if reducer is None:
            reducer = TSNE(perplexity=min(30, len(rows) / 3), random_state=0)
        languages = np.asarray(y)[rows]
        normalized = LengthNormalizer().fit_transform(vectors[rows])
        points = np.asarray(clone(reducer).fit_transform(normalized, languages))
        if points.shape[1] < 2:
            raise ValueError("reducer must return at least 2 columns. Got 1.")
        return cls(points[:, :2], languages).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax`` or in a new figure, and return the display."""
        (ax,) = get_axes(ax, 1, (6, 5.5))
        classes = np.unique(self.languages)
        size = np.clip(15_000 / len(self.points), 6, 40)
        self.scatters_ = []
        for index, language in enumerate(classes):
            x, y = self.points[self.languages == language].T
            style = get_marker_style(index)
            self.scatters_.append(ax.scatter(x, y, size, alpha=0.7, lw=0, **style))
        ax.set(xticks=[], yticks=[])
        add_legend(ax, self.scatters_, classes, markerscale=(50 / size) ** 0.5)
        self.ax_, self.figure_ = ax, ax.figure
        return self
