"""Printing: results to standard output, and diagnostics to standard error."""

import csv
import json
import logging
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from typing import Any

from .._utils.text_tables import FORMULA_PREFIX, format_text_table
from .messages import join_lines

PROGRAM = "sklearn-phonotactic"
# Control characters, line breaks, bidirectional overrides, and invalid UTF-8 or XML.
UNPRINTABLE_CHARACTER = re.compile(
    "[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)

logger = logging.getLogger(__package__)


class FormattedNumber(str):
    """A table cell that is a number, so that a minus sign needs no escape."""


def escape_unprintable(value: object) -> str:
    """Return ``str(value)`` with backslash escapes for the unprintable characters."""
    return UNPRINTABLE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(value))


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, as in "2 utterances"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_first_item(first: object, count: int) -> str:
    """Return the first of ``count`` items, as in "a.txt and 2 more"."""
    return f"{first} and {count - 1:,} more" if count > 1 else str(first)


def print_diagnostic(message: str) -> None:
    """Print one line to standard error, prefixed with the program's name."""
    _print_to_stderr(f"{PROGRAM}: {message}")


def _print_to_stderr(line: str) -> None:
    with suppress(OSError):  # A closed log must not abort a long training run.
        print(escape_unprintable(line), file=sys.stderr, flush=True)


class _ProgressHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _print_to_stderr(record.getMessage())


@contextmanager
def configure_output(quiet: bool) -> Iterator[None]:
    """Log progress unless ``quiet``, and print each warning as one line."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger.handlers, logger.propagate = [_ProgressHandler()], False
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    with warnings.catch_warnings():
        warnings.showwarning = _print_warning
        yield


def _print_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    print_diagnostic(f"warning: {join_lines(str(message))}")


def print_json(records: Iterable[dict[str, Any]], file: Any = None) -> None:
    """Print one JSON object per line. The output is ASCII, so it needs no escaping."""
    for record in records:
        print(json.dumps(record), file=file)


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns to a terminal, and tab-separated ones otherwise."""
    if sys.stdout.isatty():
        print_aligned(rows)
    else:
        write_table(rows, sys.stdout, "\t")


def write_table(rows: Iterable[Sequence[object]], file: Any, delimiter: str) -> None:
    """Write CSV or TSV in which no spreadsheet evaluates the text."""
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerows(map(_escape_cell, row) for row in rows)


def print_aligned(rows: Iterable[Sequence[object]]) -> None:
    """Print a header and its rows in aligned columns."""
    cells = (map(_escape_cell, row) for row in rows)
    # This format has no quoting, and an opening quote would merge rows on import.
    print(format_text_table(("'" * (x[:1] == '"') + x for x in row) for row in cells))


def _escape_cell(cell: object) -> str:
    """Return a number as it is, and text in a form that no spreadsheet evaluates."""
    if isinstance(cell, FormattedNumber) or not isinstance(cell, str):
        return str(cell)
    text = escape_unprintable(cell)
    return f"'{text}" if FORMULA_PREFIX.match(text) else text
