"""A cost against the penalty λ, as in figure 1 of Soufifar et al."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ._axes import add_legend, get_axes, get_line_style


class PenaltyCurveDisplay:
    """Costs against λ for several test conditions, with each minimum marked.

    For one cross-validated curve, use scikit-learn's ``ValidationCurveDisplay``.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,)
        The positive values of λ.
    development : dict
        Maps each condition to its costs, of shape (n_alphas,). Drawn as solid lines.
    evaluation : dict, default=None
        The costs of the same conditions on the evaluation set. Drawn as dashed lines.
    cost_name : str, default="Cavg"
        The label of the vertical axis.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        The curves, in the order of the legend.
    ax_, figure_ : matplotlib Axes and Figure
        The axes and the figure of the plot.

    Examples
    --------
    >>> from sklearn_phonotactic.plot import PenaltyCurveDisplay
    >>> display = PenaltyCurveDisplay([1, 10, 100], {"30 s": [0.2, 0.1, 0.3]}).plot()
    >>> display.ax_.get_xscale()
    'log'
    """

    def __init__(
        self,
        alphas: ArrayLike,
        development: Mapping[Any, ArrayLike],
        evaluation: Mapping[Any, ArrayLike] | None = None,
        *,
        cost_name: str = "Cavg",
    ) -> None:
        self.alphas = alphas
        self.development = development
        self.evaluation = evaluation
        self.cost_name = cost_name

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax`` or in a new figure, and return the display."""
        alphas = np.asarray(self.alphas)
        if alphas.dtype.kind not in "iuf" or not (alphas > 0).all():
            raise ValueError(
                f"alphas must be positive numbers for a logarithmic axis. Got {alphas}."
            )
        (ax,) = get_axes(ax, 1, (5.5, 4.5))
        order = alphas.argsort()
        alphas = alphas[order]
        self.lines_: list[Any] = []
        names = []

        def plot_curve(name: str, values: ArrayLike, style: dict[str, str]) -> None:
            costs = np.asarray(values, float)
            if costs.shape != alphas.shape:
                raise ValueError(f"{name!r} needs one cost for each of the alphas.")
            costs = costs[order]
            minima = [int(np.nanargmin(costs))]
            self.lines_ += ax.plot(alphas, costs, marker="o", markevery=minima, **style)
            names.append(name)

        suffix = "" if self.evaluation is None else ", development"
        for index, (condition, values) in enumerate(self.development.items()):
            plot_curve(f"{condition}{suffix}", values, get_line_style(index))
            if self.evaluation is not None:
                style = get_line_style(index) | {"linestyle": "--"}
                plot_curve(
                    f"{condition}, evaluation", self.evaluation[condition], style
                )
        ax.set(xscale="log", xlabel="λ", ylabel=self.cost_name)
        ax.set_xticks(alphas, [f"{alpha:g}" for alpha in alphas])
        ax.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
        ax.grid(color="0.92")
        add_legend(ax, self.lines_, names)
        self.ax_, self.figure_ = ax, ax.figure
        return self
