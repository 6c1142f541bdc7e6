"""Axes, styles and legends shared by the displays."""

from collections.abc import Iterable, Sequence
from math import ceil
from typing import Any

import numpy as np

from .._utils.extras import import_extra

LINE_STYLES = ("-", "--", ":", "-.")
MARKERS = "o^sD"
N_COLORS = 10
MAX_INSIDE_ENTRIES, MAX_INSIDE_CHARACTERS, MAX_LEGEND_ROWS = 8, 14, 24
FIGURE_GID = "sklearn_phonotactic"  # Marks the figures that may be resized.


def get_axes(ax: Any, n_axes: int, size: tuple[float, float], n_cols: int = 1) -> list:
    """Return ``n_axes`` axes from ``ax``, or new ones of ``size`` inches each."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) < n_axes:
            raise ValueError(f"This display needs {n_axes} axes. ax has {len(axes)}.")
        return axes[:n_axes]
    n_rows = ceil(n_axes / n_cols)
    figure = import_extra("matplotlib.pyplot", "plot").figure(
        figsize=(size[0] * n_cols, size[1] * n_rows), layout="constrained"
    )
    figure.set_gid(FIGURE_GID)
    return [figure.add_subplot(n_rows, n_cols, index + 1) for index in range(n_axes)]


def escape_mathtext(text: object) -> str:
    """Escape ``$``, which is a phone symbol and matplotlib's mathtext delimiter."""
    return str(text).replace("$", r"\$")


def get_color(index: int) -> str:
    """Return the color of a class index, which is the same in every display."""
    return f"C{index % N_COLORS}"


def get_line_style(index: int) -> dict[str, str]:
    """Return a color and a line style, which changes when the colors repeat."""
    return {"color": get_color(index), "linestyle": LINE_STYLES[index // N_COLORS % 4]}


def get_marker_style(index: int) -> dict[str, str]:
    """Return a color and a marker, which changes when the colors repeat."""
    return {"color": get_color(index), "marker": MARKERS[index // N_COLORS % 4]}


def add_legend(
    ax: Any, artists: Sequence, labels: Iterable, loc: str | None = None, **style: Any
) -> None:
    """Add a legend at ``loc``, or beside the axes if it is large or ``loc`` is None."""
    texts = list(map(escape_mathtext, labels))
    is_short = all(len(text) <= MAX_INSIDE_CHARACTERS for text in texts)
    if loc and is_short and len(texts) <= MAX_INSIDE_ENTRIES:
        ax.legend(artists, texts, loc=loc, **style)
        return
    style |= {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False}
    legend = ax.legend(
        artists, texts, ncols=ceil(len(texts) / MAX_LEGEND_ROWS), **style
    )
    if (figure := ax.figure).get_gid() == FIGURE_GID:
        legend_width = legend.get_window_extent().width / figure.dpi
        figure.set_figwidth(figure.get_figwidth() + legend_width)
