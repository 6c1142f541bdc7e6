"""The most distinctive n-grams of each language."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from ..feature_extraction._layout import POOLED, NgramCounts, require_layout
from ..metrics._validation import encode_labels
from ._axes import escape_mathtext, get_axes, get_color

MAX_COLUMNS = 6


class MarkerNgramsDisplay:
    """Bar charts of the n-grams that are most overrepresented in each language.

    An n-gram's score is Welch's t between the square roots of its relative frequency
    in the language's utterances and in all others, so one outlier cannot dominate it.

    Parameters
    ----------
    markers : dict
        Maps each language to a list of (n-gram, score), by decreasing score.

    Attributes
    ----------
    axes_ : list of matplotlib Axes
        The axes of each language.
    figure_ : matplotlib Figure
        The figure that contains them.

    Examples
    --------
    >>> from sklearn_phonotactic import NgramCountVectorizer
    >>> from sklearn_phonotactic.plot import MarkerNgramsDisplay
    >>> phones = ["a R", "R R a", "a", "a r"]
    >>> counts = NgramCountVectorizer((1, 1)).fit_transform(phones)
    >>> display = MarkerNgramsDisplay.from_counts(counts, ["fr", "fr", "it", "it"])
    >>> display.markers["fr"][0][0]
    'R'
    """

    def __init__(self, markers: Mapping[Any, Sequence[tuple[str, float]]]) -> None:
        self.markers = markers

    @classmethod
    def from_counts(
        cls, counts: NgramCounts, y: ArrayLike, *, n_ngrams: int = 10, ax: Any = None
    ) -> Self:
        """Score the n-grams and plot those with the highest scores.

        Parameters
        ----------
        counts : NgramCounts of shape (n_utterances, n_columns)
            The output of `NgramCountVectorizer`. Empty utterances are ignored.
        y : array-like of shape (n_utterances,)
            The languages.
        n_ngrams : int, default=10
            The maximum number of n-grams per language.
        ax : matplotlib Axes for each language, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        display : MarkerNgramsDisplay
        """
        layout = require_layout(counts, "counts")
        languages, class_indices = encode_labels(y, counts.shape[0], "y")
        totals = counts.sum(axis=1)
        nonempty = totals > 0
        membership = np.eye(len(languages))[:, class_indices[nonempty]]
        if len(languages) < 2 or membership.sum(axis=1).min() < 2:
            raise ValueError(
                "y needs at least 2 languages, each with 2 non-empty utterances."
            )
        frequencies = csr_array(counts[nonempty] / totals[nonempty, None], dtype=float)

        scores = _compute_welch_t(membership, frequencies)
        scores[:, (layout.ngrams == POOLED).any(axis=1)] = 0
        names, markers = layout.names(), {}
        for language, row in zip(languages, scores, strict=True):
            top = (-row).argsort()[:n_ngrams]
            markers[language] = [(names[j], float(row[j])) for j in top if row[j] > 0]
        return cls(markers).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on one axes per language or in a new figure, and return the display."""
        n_axes, n_bars = len(self.markers), max(map(len, self.markers.values()))
        size = 2.6, 1 + 0.24 * n_bars
        self.axes_ = get_axes(ax, n_axes, size, n_cols=min(n_axes, MAX_COLUMNS))
        max_score = max((row[0][1] for row in self.markers.values() if row), default=1)
        for index, (language, markers) in enumerate(self.markers.items()):
            ax, positions = self.axes_[index], range(len(markers))
            ax.barh(positions, [score for _, score in markers], color=get_color(index))
            tick_labels = [escape_mathtext(ngram) for ngram, _ in markers]
            ax.set_yticks(positions, tick_labels, family="monospace")
            ax.set(title=escape_mathtext(fill(str(language), 18)), xlabel="Welch's t")
            ax.set(xlim=(0, 1.05 * max_score), ylim=(n_bars - 0.4, -0.6))
            ax.spines[["top", "right"]].set_visible(False)
        self.figure_ = self.axes_[0].figure
        return self


def _compute_welch_t(membership: NDArray, frequencies: csr_array) -> NDArray:
    """Return one-vs-rest t statistics of shape (n_classes, n_columns)."""
    sizes = membership.sum(axis=1)[:, None]
    class_moments = sizes, membership @ frequencies.sqrt(), membership @ frequencies
    rest_moments = [moment.sum(axis=0) - moment for moment in class_moments]
    means, squared_errors = [], []
    for size, total, sum_of_squares in class_moments, rest_moments:
        means.append(total / size)
        squared_errors.append((sum_of_squares / size - means[-1] ** 2) / (size - 1))
    return (means[0] - means[1]) / np.sqrt(np.maximum(sum(squared_errors), 1e-12))
