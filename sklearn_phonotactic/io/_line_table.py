"""The values on the lines of a lattice file, stored without the text.

Parsing takes some 30 times the memory of its text. So the lattice readers convert one
block of text at a time to a `LineTable`, and build the lattices from the tables.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.errors import InputError, Message


class Block(NamedTuple):
    """Consecutive lines of a file, and whether they start and end between lattices."""

    text: bytes
    path: Path
    first_line: int
    is_start: bool = True
    is_end: bool = True


class LineError(InputError):
    """Invalid content on a line. The caller converts it to a `FileError`."""

    def __init__(self, problem: Message, line: int) -> None:
        super().__init__(problem)
        self.line = int(line)


class Column(NamedTuple):
    """One field's values in the ascending ``rows`` that have it.

    The values of a text field are indices into ``strings``.
    """

    rows: NDArray = np.empty(0, np.int32)
    values: NDArray = np.empty(0, np.int32)
    strings: Sequence[bytes] = ()


@dataclass
class LineTable:
    """A row for each line with content. An absent column is empty.

    After a syntax ``error``, only the columns that identify the utterances are valid.
    """

    line_numbers: NDArray
    columns: defaultdict[str, Column]
    arc_count: int
    error: LineError | None = None

    def reject_rows(self, rows: NDArray, problem: Message) -> None:
        """Raise `LineError` for the first of ``rows``, if there is one."""
        if len(rows):
            raise LineError(problem, self.line_numbers[rows[0]])

    def reject_values(self, column: Column, invalid: NDArray, problem: str) -> None:
        """Raise `LineError` for the first invalid value, which replaces ``{}``."""
        if invalid.any():
            value = column.values[invalid.argmax()]
            if column.strings:
                value = column.strings[value][:60].decode(errors="replace")
            self.reject_rows(column.rows[invalid], problem.format(repr(str(value))))

    def map_strings[T](self, column: Column, function: Callable[[bytes], T]) -> list[T]:
        """Apply ``function`` to each string, and add the line to a ``ValueError``."""
        results: list[T] = []
        try:
            results.extend(map(function, column.strings))
        except ValueError as error:
            is_binary = isinstance(error, UnicodeDecodeError)
            problem = "this is not UTF-8 text." if is_binary else t"{error}"
            row = column.rows[(column.values == len(results)).argmax()]
            raise LineError(problem, self.line_numbers[row]) from None
        return results


def concatenate_tables(tables: Sequence[LineTable]) -> LineTable:
    """Join the tables of consecutive blocks. Their columns are moved, not kept."""
    offsets = np.cumsum([0, *(len(table.line_numbers) for table in tables)]).tolist()
    columns = defaultdict[str, Column](Column)
    for name in {name for table in tables for name in table.columns}:
        string_indices = defaultdict[bytes, int](count().__next__)
        rows, values = [], []
        for table, offset in zip(tables, offsets, strict=False):
            if part := table.columns.pop(name, None):
                indices = np.array([string_indices[s] for s in part.strings], np.int32)
                values.append(indices[part.values] if part.strings else part.values)
                rows.append(np.add(part.rows, offset, dtype=np.int32))
        columns[name] = Column(
            np.concatenate(rows), np.concatenate(values), list(string_indices)
        )
    line_numbers = np.concatenate([table.line_numbers for table in tables])
    arc_count = sum(table.arc_count for table in tables)
    return LineTable(line_numbers, columns, arc_count, tables[-1].error)
