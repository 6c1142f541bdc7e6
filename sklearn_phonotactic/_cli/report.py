"""The evaluation report: one self-contained HTML file."""

import html
import warnings
from argparse import Namespace
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import confusion_matrix

from .. import __version__
from .._utils.atomic import open_atomic
from .._utils.extras import import_extra
from ..plot import IVectorMapDisplay, LanguageDetDisplay
from .evaluation import EvaluationResult, format_records
from .terminal import escape_unprintable, format_count, format_first_item

MAX_POINTS = 1000
MAX_ERRORS = 500
# The browser renders the text, since it has fonts for more scripts than matplotlib.
SVG_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "report"}


def write_report(
    args: Namespace, result: EvaluationResult, ids: list[str], ivectors: NDArray | None
) -> None:
    """Write the metrics, the confusion matrix, the plots and the errors."""
    headings, values = format_records([result.summary])
    inputs = format_first_item(args.inputs[0].absolute().name, len(args.inputs))
    page = Template((files(__package__) / "report.html").read_text("utf-8")).substitute(
        # File names only: reports get shared, and directories may be private.
        model=_escape_text(Path(args.model).name),
        input=_escape_text(inputs),
        version=__version__,
        summary="".join(
            f"<div><dt>{heading}</dt><dd>{value}</dd></div>"
            for heading, value in zip(headings, values, strict=True)
        ),
        notes="".join(f'<p class="note">{_escape_text(x)}</p>' for x in result.notes),
        languages=_render_table(format_records(result.language_records)),
        confusions=_render_confusion_matrix(result),
        plots="".join(_render_plots(result, ivectors)),
        errors=_render_errors(result, np.array(ids)[result.is_in_set]),
    )
    with open_atomic(args.report) as file:
        file.write(page.encode())


def _escape_text(value: object) -> str:
    return html.escape(escape_unprintable(value))


def _render_table(
    rows: Sequence[Sequence[object]], opacities: NDArray | None = None
) -> str:
    """Return a table whose first row and first column are headings."""
    header = "".join(f'<th scope="col">{_escape_text(cell)}</th>' for cell in rows[0])
    lines = [f"<tr>{header}</tr>"]
    for i, (name, *cells) in enumerate(rows[1:]):
        line = f'<tr><th scope="row">{_escape_text(name)}</th>'
        for j, cell in enumerate(cells):
            style = (
                "" if opacities is None else f' style="--fill:{opacities[i, j]:.2f}"'
            )
            line += f"<td{style}>{_escape_text(cell)}</td>"
        lines.append(f"{line}</tr>")
    return '<div class="scroll"><table>' + "\n".join(lines) + "</table></div>"


def _render_confusion_matrix(result: EvaluationResult) -> str:
    counts = confusion_matrix(result.y_true, result.y_pred, labels=result.candidates)
    counts = counts[np.isin(result.candidates, result.present_languages)]
    rows = [[x, *row] for x, row in zip(result.present_languages, counts, strict=True)]
    fractions = counts / counts.sum(axis=1, keepdims=True)
    return _render_table([["", *result.candidates], *rows], fractions)


def _render_plots(result: EvaluationResult, ivectors: NDArray | None) -> Iterator[str]:
    labels = list(map(escape_unprintable, result.present_languages))
    y = list(map(escape_unprintable, result.y_true))
    if result.llr is not None:
        yield _render_figure(
            partial(LanguageDetDisplay.from_predictions, y, result.llr, labels=labels),
            "Detection errors at every threshold. A dot marks the model's own "
            "decisions, and lies at the edge if a rate is beyond it.",
        )
    if ivectors is not None:
        X = np.asarray(ivectors)[result.is_in_set]
        if len(np.unique(X[X.any(axis=1)], axis=0)) >= 3:
            yield _render_figure(
                partial(IVectorMapDisplay.from_ivectors, X, y, max_points=MAX_POINTS),
                f"A t-SNE map of up to {MAX_POINTS:,} iVectors, made without the "
                "labels and coloured by them.",
            )


def _render_figure(plot: Callable[..., Any], caption: str) -> str:
    """Call ``plot(ax=...)``, independently of the user's backend and style."""
    style, svg = import_extra("matplotlib.style", "plot"), BytesIO()
    # matplotlib warns about missing glyphs and scripts, which the browser renders.
    ignore_warnings = warnings.catch_warnings(action="ignore", category=UserWarning)
    with style.context(["default", SVG_STYLE]), ignore_warnings:
        figure = import_extra("matplotlib.figure", "plot").Figure((5.5, 5.5))
        plot(ax=figure.add_subplot())
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata=metadata)
    # SVG in an <img> cannot run scripts, unlike inline SVG.
    url = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
    return (
        f'<figure><img src="{url}" alt="{_escape_text(caption)}">'
        f"<figcaption>{_escape_text(caption)}</figcaption></figure>"
    )


def _render_errors(result: EvaluationResult, ids: NDArray) -> str:
    indices = np.flatnonzero(result.y_true != result.y_pred)
    if not len(indices):
        return "<p>Every utterance was classified correctly.</p>"
    rows = [(ids[i], result.y_true[i], result.y_pred[i]) for i in indices[:MAX_ERRORS]]
    limit = f", of which the first {MAX_ERRORS}" * (len(indices) > MAX_ERRORS)
    return (
        f"<details><summary>{format_count(len(indices), 'utterance')}{limit}</summary>"
        f"{_render_table([('id', 'language', 'decision'), *rows])}</details>"
    )
