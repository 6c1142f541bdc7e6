"""Splitting the lines of a table into cells."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .._utils.atomic import StrPath
from .._utils.errors import FileError, Parameter
from ._entries import NumberedLine
from ._files import MAX_LINE_LENGTH, get_suffix

DELIMITERS = "\t,;|"
WHITE_SPACE = " "
TABLE_SUFFIXES = {".csv", ".psv", ".tsv"}
COMMENT_PREFIX = "# "
MARKDOWN_LINE = re.compile(r"```\w*\s*|(\| *:?---+:? *)+\|\s*")  # A fence or a rule.
QUOTED_CELL = re.compile(r'"(?:[^"]++|"")*+"')
DELIMITER_PARAMETER = Parameter("delimiter")


class Row(NamedTuple):
    """A row's first line number, and its stripped cells."""

    line: int
    cells: list[str]


def is_true_for_most[T](condition: Callable[[T], object], items: Iterable[T]) -> bool:
    """Return whether there are items, and at least half of them meet a condition."""
    results = [bool(condition(item)) for item in items]
    return any(results) and 2 * sum(results) >= len(results)


def detect_delimiter(path: StrPath, head: list[NumberedLine]) -> str:
    """Return the delimiter that most of the first lines have, or else white space."""
    lines = [line for _, line in head if line.strip(DELIMITERS + " ")]
    lines = [line for line in lines if not line.startswith(COMMENT_PREFIX)] or lines
    # An id alone on its line is an empty utterance with any delimiter.
    spaced = [line for line in lines if re.search(r"\S\s+\S|\t", line)]
    suffix = get_suffix(path)
    if is_true_for_most(lambda line: "\t" in line, spaced):
        is_kaldi = suffix not in TABLE_SUFFIXES and _has_stray_tabs(spaced)
        return WHITE_SPACE if is_kaldi or _has_tabs_for_spaces(lines) else "\t"
    if not any(d in line for line in lines for d in ",;|"):
        return WHITE_SPACE
    masked = [QUOTED_CELL.sub("_", line.strip()) for line in lines]
    candidates = [
        d for d in ",;|" if is_true_for_most(re.compile(f"[{d}]").search, masked)
    ]
    if suffix not in TABLE_SUFFIXES:
        # These characters are also tokens, so they must follow the first word.
        candidates = [
            d
            for d in candidates
            if is_true_for_most(
                re.compile(rf"[^\s{d}]+([{d}]| (?=,)[{d}] )").match, masked
            )
        ] or [d for d in candidates if _is_column_separator(path, d, masked)]
    if len(candidates) > 1:
        consistent = [d for d in candidates if _has_constant_count(d, masked)]
        if suffix == ".csv" and len(consistent) > 1 and "|" in consistent:
            consistent.remove("|")
        if len(consistent) != 1:
            problem = t"any of {candidates} could be the delimiter."
            raise FileError(path, head[0][0], t"{problem} Set {DELIMITER_PARAMETER}.")
        candidates = consistent
    return candidates[0] if candidates else WHITE_SPACE


def _has_stray_tabs(lines: list[str]) -> bool:
    """Return whether the tabs only surround the lines, or follow only some ids."""
    rows = [re.split(r"\s*\t\s*", line.strip()) for line in lines]
    if not (pairs := [cells for cells in rows if len(cells) > 1]):
        return True
    others = [cells[0] for cells in rows if len(cells) == 1 and " " in cells[0]]
    return (
        bool(others)
        and all(len(cells) == 2 and " " not in cells[0] for cells in pairs)
        and all(re.match(r"\S*\d", cells[0]) for cells in rows)  # Unlike a title.
    )


def _has_tabs_for_spaces(lines: list[str]) -> bool:
    """Return whether the tabs align two columns, or separate all of the tokens."""
    if any(" " in cell.strip() for line in lines for cell in line.split("\t")):
        return False
    tab_counts = {line.count("\t") for line in lines} - {0}
    return len(tab_counts) > 1 and max(len(line.split()) for line in lines) != 3


def _has_constant_count(delimiter: str, lines: list[str]) -> bool:
    return len({line.count(delimiter) for line in lines}) == 1


def _is_column_separator(path: StrPath, delimiter: str, lines: list[str]) -> bool:
    """Return whether ``delimiter`` splits a column of single words off every line."""
    if len(lines) < 2 or not _has_constant_count(delimiter, lines):
        return False
    columns = zip(*(line.split(delimiter) for line in lines), strict=True)
    if not any(all(len(cell.split()) == 1 for cell in cells) for cells in columns):
        return False
    if len({line.split()[0] for line in lines}) == len(lines):  # They could be ids.
        raise make_split_error(path, lines[0], delimiter)
    return True


def make_split_error(path: StrPath, line: str, delimiter: str) -> FileError:
    """Return the error for lines that ``delimiter`` and white space both split."""
    problem = (
        t"{line[:80]!r} can be split in two ways. Set {DELIMITER_PARAMETER} to "
        t"{delimiter!r} or to {WHITE_SPACE!r}."
    )
    return FileError(path, None, problem)


def remove_comments(
    lines: Iterable[NumberedLine], head: list[NumberedLine], delimiter: str
) -> Iterator[NumberedLine]:
    """Skip comments and Markdown syntax. A first column of tokens may have ``#``."""
    first_cells = [
        (quoted[0] if (quoted := QUOTED_CELL.match(line)) else line.split(delimiter)[0])
        for _, line in head
        if delimiter in line and not line.startswith(delimiter)
    ]
    starts_with_tokens = len(first_cells) < 2 * sum(
        " " in cell.strip() for cell in first_cells
    )
    for number, line in lines:
        if line[0] in "`|" and MARKDOWN_LINE.fullmatch(line):
            continue
        if (
            COMMENT_PREFIX not in line
            or not line.lstrip(" ").startswith(COMMENT_PREFIX)
            or (starts_with_tokens and delimiter in line)
        ):
            yield number, line


def split_rows(
    path: StrPath, lines: Iterable[NumberedLine], delimiter: str
) -> list[Row]:
    """Return the rows that have a nonempty cell. Only CSV rows can span lines."""
    if delimiter in ",;":
        rows = _split_csv(path, list(lines), delimiter)
    elif delimiter == WHITE_SPACE:
        return [Row(number, cells) for number, x in lines if (cells := x.split())]
    else:
        rows = [Row(number, split_line(line, delimiter)) for number, line in lines]
    return [row for row in rows if any(row.cells)]


def split_line(line: str, delimiter: str) -> list[str]:
    """Split at every delimiter. A quote is literal unless a pair encloses the cell."""
    if delimiter == WHITE_SPACE:
        return line.split()
    cells = list(map(str.strip, line.split(delimiter)))
    if '"' not in line:
        return cells
    return [
        cell[1:-1].replace('""', '"').strip() if QUOTED_CELL.fullmatch(cell) else cell
        for cell in cells
    ]


def _split_csv(path: StrPath, lines: list[NumberedLine], delimiter: str) -> list[Row]:
    reader = csv.reader(
        (line.rstrip() + "\n" for _, line in lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    rows, row_start = [], 0
    # The limit is global. Restoring it would race with other threads' readers.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    try:
        for cells in reader:
            rows.append(Row(lines[row_start][0], list(map(str.strip, cells))))
            row_start = reader.line_num
    except csv.Error as error:
        problem = (
            f"this row is not valid CSV ({error}). Double the quotes inside a cell and "
            "enclose it in quotes, or save the table with tabs."
        )
        raise FileError(path, lines[row_start][0], problem) from None
    return rows
