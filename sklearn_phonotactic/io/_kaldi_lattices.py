"""Lattices in Kaldi text archives.

An entry is a line with an id, then lines for arcs and final states, then an empty line.
The first line's state is the start state. Weights are costs, and are optional. An id
without states is an empty lattice, which Kaldi writes when no path survives.

============== ===================================== =========================
Type           Arc                                   Final state
============== ===================================== =========================
CompactLattice source target label graph,acoustic,i  state graph,acoustic,i
Lattice        source target in label graph,acoustic state graph,acoustic
============== ===================================== =========================
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._utils.arrays import find_unique
from .._utils.errors import FileError
from .._utils.tokens import normalize_token
from ..lattice._graphs import EPSILON_LABEL, Arcs, GraphError, canonicalize_graphs
from ..lattice._lattice import Lattice
from ._entries import Entry
from ._fields import Fields, Spans
from ._line_table import Block, Column, LineError, LineTable
from ._symbols import (
    EPSILON,
    NON_INTEGER_LABEL_MESSAGE,
    UNKNOWN_LABEL_MESSAGE,
    is_integer_label,
)

COMPLETE_ENTRIES_PATTERN = re.compile(rb".*\n[ \t]*+\n", re.DOTALL)
EMPTY_LATTICE = Lattice([])
FINAL_TARGET = -1  # The target in the row of a final state.


def parse_archive_block(block: Block) -> LineTable:
    """Return a table with a row for each id, arc and final state."""
    return _ArchiveFields(block).parse_table()


def build_archive_entries(
    table: LineTable, path: Path, symbols: Mapping[int, str] | None
) -> list[Entry]:
    """Return the lattices of a table of complete entries."""
    ids = table.columns["id"]
    id_lines = table.line_numbers[ids.rows]
    try:
        if table.error:
            raise table.error
        names = table.map_strings(ids, bytes.decode)
        lattices = _build_lattices(table, symbols)
    except LineError as error:
        preceding = ids.values[id_lines <= error.line][-1:]
        name = next((ids.strings[i].decode(errors="replace") for i in preceding), None)
        raise FileError(path, error.line, error.message, name) from None
    entries = zip(ids.values.tolist(), lattices, id_lines.tolist(), strict=True)
    return [Entry(names[i], lattice, path, line) for i, lattice, line in entries]


class _ArchiveFields(Fields):
    """A vectorized parser of the lines. A final state is parsed as an arc."""

    def __init__(self, block: Block) -> None:
        self._block = block
        text = block.text if block.text.endswith(b"\n") else block.text + b"\n"
        super().__init__(text, block.first_line)
        nonempty = self.field_counts > 0
        self._lines = np.flatnonzero(nonempty)
        self._is_id = np.append(block.is_start, ~nonempty[:-1]).take(self._lines)
        self._rows = np.flatnonzero(~self._is_id)
        arc_lines = self._lines.take(self._rows)
        self._starts = self.first_fields.take(arc_lines)
        self._sizes = self.field_counts.take(arc_lines)

    def parse_table(self) -> LineTable:
        """Return the result of `parse_archive_block`."""
        line_numbers = self._lines + self.first_line
        table = LineTable(line_numbers, defaultdict(Column), len(self._rows))
        id_rows, id_lines = np.flatnonzero(self._is_id), self._lines[self._is_id]
        is_valid = self.field_counts[id_lines] == 1
        ids = self.spans.select_fields(self.first_fields[id_lines[is_valid]])
        table.columns["id"] = self.parse_strings(ids, id_rows[is_valid])
        try:
            problem = (
                "expected an utterance id alone on its line, as in a Kaldi archive."
            )
            table.reject_rows(id_rows[~is_valid], problem)
            table.reject_rows(
                self._rows[self._sizes > 5], "the line has too many fields."
            )
            self._parse_arcs(table.columns)
        except LineError as error:
            table.error = error
        if self._block.is_end and self.field_counts[-1]:
            is_bare = self.field_counts[-1:] == 1
            is_bare &= not self._block.text.endswith(b"\n")
            last_row = np.array([len(line_numbers) - 1])
            table.columns["unterminated"] = Column(last_row, is_bare)
        return table

    def _parse_arcs(self, columns: dict[str, Column]) -> None:
        rows, starts, is_arc = self._rows, self._starts, self._sizes > 2
        advice = "If it is an utterance id, put an empty line before it."
        sources = self.parse_indices(self.spans.select_fields(starts), advice)
        targets = self.parse_indices(self.spans.select_fields(starts + is_arc), advice)
        columns["source"] = Column(rows, sources)
        columns["target"] = Column(rows, np.where(is_arc, targets, FINAL_TARGET))
        has_weight, costs = self._parse_weights()
        columns["language"], columns["acoustic"] = (Column(rows, -c) for c in costs)
        labels = self.spans.select_fields(
            (starts + self._sizes - 1 - has_weight)[is_arc]
        )
        columns["label"] = self.parse_strings(labels, rows[is_arc])

    def _parse_weights(self) -> tuple[NDArray, NDArray]:
        """Return a mask of the arcs with a weight, and the graph and acoustic costs."""
        sizes, last_fields = self._sizes, self._starts + self._sizes - 1
        starts, ends = weights = self.spans.select_fields(last_fields)
        first_comma, second_comma, third_comma = self.find_commas(last_fields)
        is_compact = second_comma < ends
        has_weight = (sizes == 2) | (sizes == 5) | ((sizes == 4) & is_compact)

        # All arcs of an entry have the same type, so a mismatch is a truncated weight.
        entries = self._rows - np.arange(len(sizes))
        n_compact = np.bincount(entries, is_compact & has_weight | (sizes == 3))
        is_noncompact = (sizes == 5) | (sizes % 2 == 0) & ~is_compact
        self.reject_fields(
            weights,
            has_weight & ((first_comma >= ends) | (third_comma < ends))
            | (n_compact > 0).take(entries) & is_noncompact,
            "{} is not a weight such as '5.2,13.1,' in a CompactLattice, or '5.2,13.1' "
            "in a Lattice. The line may be truncated.",
        )
        costs, arcs = np.zeros((2, len(sizes))), np.flatnonzero(has_weight)
        costs[0, arcs] = self.parse_floats(Spans(starts[arcs], first_comma[arcs]))
        acoustic = Spans(first_comma + 1, np.minimum(second_comma, ends))
        costs[1, arcs] = self.parse_floats(acoustic.select_fields(arcs))
        return has_weight, costs


def _build_lattices(
    table: LineTable, symbols: Mapping[int, str] | None
) -> list[Lattice]:
    """Return the lattice of each id, or raise `LineError`."""
    columns = table.columns
    id_rows, rows = columns["id"].rows, columns["source"].rows
    arc_counts = np.diff(id_rows, append=len(table.line_numbers)) - 1
    if len(id_rows) and not arc_counts[-1]:
        table.reject_rows(
            columns["unterminated"].rows,
            "the file ends after an utterance id, so it may be truncated. Copy it "
            "again or, if the lattice is empty, add the empty line that ends it.",
        )
    if not len(rows):
        return [EMPTY_LATTICE] * len(id_rows)
    sizes = arc_counts[arc_counts > 0]
    entries = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
    labels, tokens = _decode_labels(table, entries, symbols)
    sources, targets, starts, ends = _renumber_states(columns, entries, sizes)
    if len((last_line := columns["unterminated"]).rows):
        last_arcs = slice(-sizes[-1], None)
        if np.setdiff1d(targets[last_arcs], sources[last_arcs]).tolist() != [ends[-1]]:
            problem = "the file ends in the middle of a lattice. Copy it again."
            table.reject_rows(last_line.rows, problem)
        table.reject_rows(
            last_line.rows[last_line.values],
            "the file ends in a state number without a newline, which may be a "
            "truncated arc. Copy it again or, if it is complete, add the newline.",
        )
    scores = (columns.pop(name).values for name in ("acoustic", "language"))
    try:
        graphs = canonicalize_graphs(
            Arcs(sources, targets, labels, *scores), starts, ends
        )
    except GraphError as error:
        id_row = id_rows[arc_counts > 0][error.graph]
        row = id_row if error.arc is None else rows[error.arc]
        raise LineError(t"{error}", table.line_numbers[row]) from None
    lattices = (Lattice._from_arcs(graph, tokens) for graph in graphs)
    return [next(lattices) if n else EMPTY_LATTICE for n in arc_counts.tolist()]


def _renumber_states(
    columns: dict[str, Column], entries: NDArray, arc_counts: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return consecutive sources and targets, and each entry's start and added end."""
    sources, targets = columns.pop("source").values, columns.pop("target").values
    first_arcs = arc_counts.cumsum() - arc_counts
    sizes = np.maximum.reduceat(np.maximum(sources, targets), first_arcs) + np.int64(2)
    ends = sizes.cumsum() - 1
    offsets = (ends + 1 - sizes).take(entries)
    targets = np.where(targets == FINAL_TARGET, ends.take(entries), targets + offsets)
    # Use ranks, so that gaps in the state numbers allocate no memory.
    ranks = find_unique(np.concatenate([sources + offsets, targets, ends]))[1]
    sources, targets, ends = np.split(ranks, [len(offsets), 2 * len(offsets)])
    return sources, targets, sources[first_arcs], ends


def _decode_labels(
    table: LineTable, entries: NDArray, symbols: Mapping[int, str] | None
) -> tuple[NDArray, list[str]]:
    """Return the label of each arc, and the tokens that the labels index."""
    column = table.columns.pop("label")
    arcs = np.flatnonzero(table.columns["target"].values != FINAL_TARGET)
    indices, entries = column.values, entries[arcs]
    tokens = table.map_strings(column, lambda text: normalize_token(text.decode()))
    numbers = np.array(
        [int(t) if is_integer_label(t) else -1 for t in tokens], np.int64
    )
    # 0 is epsilon, except in a lattice with symbolic labels, where it is a symbol.
    symbolic = (np.bincount(entries, (numbers < 0).take(indices)) > 0).take(entries)
    is_epsilon = ~symbolic & (numbers == 0).take(indices)
    if symbols is not None:
        table.reject_rows(column.rows[symbolic], NON_INTEGER_LABEL_MESSAGE)
        known = np.array([n in symbols or n == 0 for n in numbers.tolist()], bool)
        table.reject_values(column, ~known.take(indices), UNKNOWN_LABEL_MESSAGE)
        tokens = [symbols.get(number, EPSILON) for number in numbers.tolist()]
    is_epsilon |= np.array([token == EPSILON for token in tokens], bool)[indices]
    labels = np.full(table.arc_count, EPSILON_LABEL, np.int32)
    labels[arcs] = np.where(is_epsilon, EPSILON_LABEL, indices)
    return labels, tokens
