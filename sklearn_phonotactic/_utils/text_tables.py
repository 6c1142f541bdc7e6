"""Plain-text tables. The command line imports this at startup, so it uses no NumPy."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

NUMERIC_CELL = re.compile(r"-?[\d.,]*%?")
ZERO_WIDTH_CATEGORIES = ("Mn", "Me", "Cf")

# A spreadsheet evaluates these, also in full width. Leading apostrophes match too, so
# that the escape is reversible.
FORMULA_PREFIX = re.compile(r"'*\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def format_text_table(rows: Iterable[Iterable[str]], alignments: str = "") -> str:
    """Return a header and its rows as aligned lines, with no final newline.

    ``alignments`` has ``<`` or ``>`` for each column. By default, columns of numbers
    are right-aligned and the others are left-aligned.
    """
    columns = list(zip(*rows, strict=True))
    alignments = alignments or "".join(map(_infer_alignment, columns))
    padded_columns = map(_pad_cells, columns, alignments, strict=True)
    padded_rows = zip(*padded_columns, strict=True)
    return "\n".join("  ".join(row).rstrip() for row in padded_rows)


def _infer_alignment(column: Sequence[str]) -> str:
    return ">" if all(map(NUMERIC_CELL.fullmatch, column[1:])) else "<"


def _pad_cells(column: Sequence[str], alignment: str) -> list[str]:
    widths = list(map(_measure_display_width, column))
    column_width = max(widths)
    pad = str.rjust if alignment == ">" else str.ljust
    return [
        pad(cell, len(cell) + column_width - width)
        for cell, width in zip(column, widths, strict=True)
    ]


def _measure_display_width(text: str) -> int:
    """Count terminal cells: 2 for a wide character, and 0 for a combining mark."""
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(character) in "WF")
        for character in text
        if unicodedata.category(character) not in ZERO_WIDTH_CATEGORIES
    )
