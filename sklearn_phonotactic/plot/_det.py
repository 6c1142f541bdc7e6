"""Detection error trade-off curves."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import norm
from sklearn.metrics import DetCurveDisplay, det_curve

from ..metrics._error_rates import compute_acceptance_rates
from ..metrics._validation import check_labeled_scores
from ._axes import add_legend, get_axes, get_line_style

PERCENT_TICKS = np.array([0.1, 0.5, 2, 5, 10, 20, 40, 60, 80])


class LanguageDetDisplay:
    """One DET curve per target language, with a marker at its operating point.

    Parameters
    ----------
    curves : dict
        Maps each language to its false alarm rates and its miss rates.
    decisions : ndarray of shape (n_targets, 2)
        The false alarm rate and the miss rate of each language at threshold 0.

    Attributes
    ----------
    displays_ : list of sklearn.metrics.DetCurveDisplay
        The curve of each language.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and the figure of the plot.

    Examples
    --------
    >>> from sklearn_phonotactic.plot import LanguageDetDisplay
    >>> display = LanguageDetDisplay.from_predictions(["cs", "fr"] * 2, [-2, -1, 1, 2])
    >>> list(display.curves)
    ['cs', 'fr']
    """

    def __init__(
        self, curves: Mapping[Any, tuple[NDArray, NDArray]], decisions: NDArray
    ) -> None:
        self.curves = curves
        self.decisions = decisions

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        llr: ArrayLike,
        *,
        labels: ArrayLike | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot closed-set curves, with equal weight for each non-target language.

        Parameters
        ----------
        y_true : array-like of shape (n_utterances,)
            The true languages.
        llr : array-like of shape (n_utterances, n_targets)
            Detection log-likelihood ratios.
        labels : array-like of shape (n_targets,), default=None
            The language of each column. None uses a data frame's column names, which
            must be languages, or for an array the sorted values of `y_true`.
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        display : LanguageDetDisplay
        """
        data = check_labeled_scores(y_true, llr, labels)
        scores = data.scores.clip(-1e300, 1e300)  # det_curve rejects infinity.
        curves = {}
        for column, label in enumerate(data.labels):
            is_target = data.class_indices == column
            curve = det_curve(is_target, scores[:, column], sample_weight=data.weights)
            curves[label] = curve[:2]
        rates = compute_acceptance_rates(data, 0)
        hit_rates = rates.diagonal()
        false_alarm_rates = (rates.sum(axis=0) - hit_rates) / (len(hit_rates) - 1)
        return cls(curves, np.column_stack([false_alarm_rates, 1 - hit_rates])).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax`` or in a new figure, and return the display."""
        (ax,) = get_axes(ax, 1, (5.6, 5.5))
        ticks = norm.ppf(PERCENT_TICKS / 100)
        limits = ticks[0], ticks[-1]
        points = norm.ppf(self.decisions).clip(*limits)
        self.displays_ = [
            DetCurveDisplay(fpr=fpr, fnr=fnr).plot(ax)
            for fpr, fnr in self.curves.values()
        ]
        lines = [display.line_ for display in self.displays_]
        for index, line in enumerate(lines):
            line.set(**get_line_style(index))
            color = line.get_color()
            ax.plot(*points[index], "o", c=color, mec="black", clip_on=False, zorder=3)
        ax.plot(limits, limits, color="0.8", linewidth=1, zorder=0)
        for axis in ax.xaxis, ax.yaxis:
            axis.set_ticks(ticks, [f"{percent:g}" for percent in PERCENT_TICKS])
        ax.set(xlim=limits, ylim=limits, xlabel="False alarms (%)", ylabel="Misses (%)")
        ax.grid(color="0.92")
        add_legend(ax, lines, self.curves, "upper right")
        self.ax_, self.figure_ = ax, ax.figure
        return self
