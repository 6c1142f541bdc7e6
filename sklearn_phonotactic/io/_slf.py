"""Lattices in HTK's standard lattice format (SLF).

A lattice is a header that gives its size, then a line for each node and each link::

    UTTERANCE=one.plp lmscale=12
    N=2 L=1
    I=0 W=!NULL
    I=1 W=ah
    J=0 S=0 E=1 a=-310.5 l=-2.7

A node's word is assigned to its incoming links.
"""

import re
from bisect import bisect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._utils.arrays import find_unique
from .._utils.errors import FileError, InputError
from .._utils.tokens import normalize_token
from ..lattice._graphs import EPSILON_LABEL, Arcs, GraphError, canonicalize_graphs
from ..lattice._lattice import Lattice
from ._entries import Entry
from ._files import get_stem
from ._htk_labels import WINDOWS_SEPARATOR, decode_htk_escapes
from ._line_table import Block, Column, LineError, LineTable
from ._slf_fields import (
    ABSENT,
    HEADER_NAMES,
    TRUNCATION_ADVICE,
    SlfTable,
    has_quoting,
    parse_slf_block,
    strip_quotes,
)
from ._slf_scores import Topology, compute_scores
from ._symbols import (
    EPSILON,
    NON_INTEGER_LABEL_MESSAGE,
    UNKNOWN_LABEL_MESSAGE,
    is_integer_label,
)

NULL_WORD = "!NULL"
# The escapes that HTK and SRILM write. Other backslashes are literal, as in X-SAMPA.
WORD_ESCAPE = re.compile(rb"""\\(?:[0-3][0-7]{2}|\\)|^\\["']""")
RECORDING_SUFFIX = re.compile(
    r"\.(plp|mfcc?|mfsc|fea|feats?|fbk|fbank|htk|par|prm|lpc|lop|wav|wv1|sph|flac|raw"
    r"|pcm|ogg|mp3|lat|slf)(\.gz)?$",
    re.IGNORECASE,
)
COMPLETE_LATTICES_PATTERN = re.compile(
    rb".*\n[ \t]*+[IJ]=[^\n]*+\n"
    rb"(?=(?:[\s.]|#[^\n]*+)*+(?:VERSION|UTTERANCE|NODES|%b)=)"
    % "|".join(HEADER_NAMES).encode(),
    re.DOTALL,
)


def build_slf_entries(
    table: LineTable, path: Path, symbols: Mapping[int, str] | None
) -> list[Entry]:
    """Return the lattices of a table of complete entries."""
    slf_table, stem = SlfTable(table), get_stem(path)
    try:
        return [
            Entry(_make_utterance_id(name, stem), lattice, path, line)
            for name, line, lattice in _build_lattices(slf_table, symbols)
        ]
    except LineError as error:
        first_lines = table.line_numbers[slf_table.first_rows]
        index = first_lines[1:].searchsorted(error.line, "right")
        names = table.columns["U"]
        indices = names.values[slf_table.row_lattices[names.rows] == index]
        name = (
            _decode_name(names.strings[indices[0]], "replace") if len(indices) else ""
        )
        utterance_id = _make_utterance_id(name, stem)
        raise FileError(path, error.line, error.message, utterance_id) from None


def parse_slf_batch(
    blocks: Sequence[Block], symbols: Mapping[int, str] | None
) -> list[Entry]:
    """Return the lattices of blocks of complete entries, parsing them in one pass."""
    texts = [block.text for block in blocks]
    if len(texts) > 1 and all(text.endswith(b"\n") for text in texts):
        offsets = [0, *accumulate(text.count(b"\n") + 1 for text in texts)]
        entries: list[list[Entry]] = [[] for _ in texts]
        table = SlfTable(parse_slf_block(Block(b".\n".join(texts), Path(), 0)))
        with suppress(LineError):  # It is reported below, with the file's path.
            for name, line, lattice in _build_lattices(table, symbols):
                i = bisect(offsets, line) - 1
                path, first_line = blocks[i].path, blocks[i].first_line
                line_number = first_line + line - offsets[i]
                utterance_id = _make_utterance_id(name, get_stem(path))
                entries[i].append(Entry(utterance_id, lattice, path, line_number))
        if all(entries):
            return [*chain.from_iterable(entries)]
    return [
        entry
        for block in blocks
        for entry in build_slf_entries(parse_slf_block(block), block.path, symbols)
    ]


def _make_utterance_id(name: str, file_stem: str) -> str:
    """Convert ``UTTERANCE=``, which HTK sets to a feature file's path, to an id."""
    _, slash, name = name.rpartition("/")
    stem = re.sub(r"\.[a-zA-Z]\w*$", "", name)
    if name != file_stem:  # An id can contain dots, so not every suffix is removed.
        name = stem if slash or stem == file_stem else RECORDING_SUFFIX.sub("", name)
    return name or file_stem


def _decode_name(value: bytes, errors: str = "strict") -> str:
    name = strip_quotes(value).decode(errors=errors).replace(r"\040", " ")
    path = WINDOWS_SEPARATOR.sub("/", name)
    return decode_htk_escapes(path.encode()).decode(errors=errors)


def _unquote_word(value: bytes) -> bytes:
    if (content := strip_quotes(value)) != value:
        return decode_htk_escapes(content)
    return WORD_ESCAPE.sub(lambda escape: decode_htk_escapes(escape[0]), value)


def _decode_word(value: bytes, symbols: Mapping[int, str] | None) -> str:
    word = value.decode()
    if word.split() != [word]:
        raise ValueError(
            f"the word {word[:60]!r} is empty or has a space, so it is not one token. "
            f"Rename it, or write {NULL_WORD} for no word."
        )
    if symbols is None or word[0] in "!<":
        return normalize_token(word)
    if not is_integer_label(word):
        raise InputError(NON_INTEGER_LABEL_MESSAGE)
    symbol = symbols.get(int(word), None if int(word) else EPSILON)
    if symbol is None:
        raise ValueError(UNKNOWN_LABEL_MESSAGE.format(repr(word)))
    return symbol


def _build_lattices(
    table: SlfTable, symbols: Mapping[int, str] | None
) -> list[tuple[str, int, Lattice]]:
    """Return each lattice's ``UTTERANCE=``, first line number and `Lattice`."""
    if table.error:
        raise table.error
    if not table.n_lattices:
        raise LineError("there is no SLF header, node or link.", 1)
    node_counts = _check_sizes(table)
    # The extra element is at index ABSENT.
    names = [*table.map_strings(table.columns["U"], _decode_name), ""]
    names = [names[index] for index in table.get_header_values("U").tolist()]

    topology = _build_topology(table, node_counts)
    labels, tokens = _decode_words(table, topology, symbols)
    with np.errstate(all="ignore"):  # canonicalize_graphs validates the scores.
        acoustic, language, weights = compute_scores(table, topology, labels, tokens)
    arcs = Arcs(topology.sources, topology.targets, labels, acoustic, language)
    try:
        graphs = canonicalize_graphs(arcs, topology.starts, topology.ends)
    except GraphError as error:
        row = ABSENT if error.arc is None else topology.arc_rows[error.arc]
        row = table.first_rows[error.graph] if row == ABSENT else row
        raise LineError(t"{error}", table.line_numbers[row]) from None
    lattices = [
        Lattice._from_arcs(graph, tokens).reweight(*row)
        for graph, row in zip(graphs, weights.tolist(), strict=True)
    ]
    first_lines = table.line_numbers[table.first_rows].tolist()
    return list(zip(names, first_lines, lattices, strict=True))


def _check_sizes(table: SlfTable) -> NDArray:
    """Check ``N=`` and ``L=`` against the lines, and return each lattice's ``N=``."""
    n_nodes, n_links = map(table.get_header_values, "NL")
    problem = f"the header has no N= and L= to give its size. {TRUNCATION_ADVICE}"
    table.reject_lattices(np.minimum(n_nodes, n_links) == ABSENT, problem)
    n_node_lines = table.count_rows(table.columns["I"].rows)  # They are optional.
    n_link_lines = table.count_rows(table.link_rows)
    invalid = (n_link_lines != n_links) | (n_node_lines > 0) & (n_node_lines != n_nodes)
    i = invalid.argmax()
    table.reject_lattices(
        invalid,
        f"the header declares {n_nodes[i]:,} nodes and {n_links[i]:,} links, but "
        f"{n_node_lines[i]:,} and {n_link_lines[i]:,} follow. {TRUNCATION_ADVICE}",
    )
    problem = "the lattice has no links, so no path. Decode it again, or remove it."
    table.reject_lattices((n_links == 0) & (n_nodes != 1), problem)
    if not table.is_from_srilm()[-1]:  # SRILM omits the fields that a link lacks.
        problem = f"the last link has fewer fields than others. {TRUNCATION_ADVICE}"
        table.reject_rows(table.columns["incomplete"].rows, problem)
    return n_nodes


def _renumber_nodes(table: SlfTable, columns: list[Column]) -> list[NDArray]:
    """Return consecutive numbers for each column, then the added starts and ends."""
    lattices = [table.row_lattices.take(column.rows) for column in columns]
    max_ids = np.full(table.n_lattices, ABSENT, np.int32)
    for column, indices in zip(columns, lattices, strict=True):
        np.maximum.at(max_ids, indices, column.values)
    sizes = max_ids + np.int64(3)
    end_keys = sizes.cumsum() - 1
    start_keys = end_keys + 1 - sizes
    keys = np.append(start_keys + 1, [start_keys, end_keys]).take(
        np.concatenate(
            [*lattices, np.arange(len(sizes), 3 * len(sizes), dtype=np.int32)]
        )
    )
    splits = np.cumsum([*map(len, lattices), table.n_lattices])
    keys[: splits[-2]] += np.concatenate([column.values for column in columns])
    # Use the ranks of the keys, so that gaps in the ids allocate no memory.
    return np.split(find_unique(keys)[1].astype(np.int32, copy=False), splits)


def _build_topology(table: SlfTable, node_counts: NDArray) -> Topology:
    """Renumber the nodes of all lattices consecutively, and connect the terminals."""
    n_lattices = table.n_lattices
    is_declared = [table.get_header_values(name) != ABSENT for name in ("start", "end")]
    columns = [
        table.columns.pop(name, Column()) for name in ("I", "S", "E", "start", "end")
    ]
    *numbers, starts, ends = _renumber_nodes(table, columns)
    nodes, sources, targets, *declared = numbers

    definitions, node_rows = columns[0], np.full(ends[-1] + 1, ABSENT, np.int32)
    node_rows[nodes] = definitions.rows
    is_duplicate = node_rows.take(nodes) != definitions.rows
    table.reject_values(definitions, is_duplicate, "node {} is defined twice.")
    # Without I= lines, the ids below N= are defined.
    id_limits = np.where(table.count_rows(definitions.rows), 0, node_counts)
    for column, column_nodes in zip(columns[1:], numbers[1:], strict=True):
        if (is_undefined := node_rows.take(column_nodes) == ABSENT).any():
            is_undefined &= column.values >= id_limits[table.row_lattices[column.rows]]
            table.reject_values(column, is_undefined, "node {} is not defined.")

    def find_terminals(name: str, is_declared: NDArray, declared: NDArray) -> NDArray:
        """Return each lattice's declared node, or else its only source or sink."""
        is_candidate = np.zeros(ends[-1], bool)
        if (has_no_links := table.count_rows(table.link_rows) == 0).any():
            is_candidate[nodes] = has_no_links[table.row_lattices[definitions.rows]]
        is_candidate[sources if name == "start" else targets] = True
        is_candidate[targets if name == "start" else sources] = False
        candidates = np.flatnonzero(is_candidate)
        candidate_lattices = ends.searchsorted(candidates)
        ambiguous = np.bincount(candidate_lattices, minlength=n_lattices) > 1
        problem = f"several nodes could be the {name}. Set {name}= in the header."
        table.reject_lattices(ambiguous & ~is_declared, problem)
        terminals = np.full(n_lattices, ABSENT, np.int32)
        terminals[candidate_lattices] = candidates
        terminals[is_declared] = declared
        return terminals

    initial, final = map(
        find_terminals, ("start", "end"), is_declared, declared, strict=True
    )
    # ABSENT means an empty lattice, or a cycle, which canonicalize_graphs reports.
    sources = np.concatenate([sources, starts, np.where(final < 0, starts, final)])
    targets = np.concatenate([targets, np.where(initial < 0, ends, initial), ends])
    rows = np.append(table.link_rows, np.full(2 * n_lattices, ABSENT, np.int32))
    return Topology(sources, targets, rows, node_rows, starts.copy(), ends.copy())


def _unquote_words(table: SlfTable) -> Column:
    """Return the words without quoting, except those from Kaldi's convert_slf.pl."""
    rows, indices, strings = column = table.columns.pop("W")
    if not any(map(has_quoting, strings)):
        return column
    is_verbatim = table.has_field("verbatim")[table.row_lattices[rows]]
    keys, indices, _ = find_unique(2 * indices + is_verbatim)
    words = [strings[k // 2] if k % 2 else _unquote_word(strings[k // 2]) for k in keys]
    return Column(rows, indices, words)


def _decode_words(
    table: SlfTable, topology: Topology, symbols: Mapping[int, str] | None
) -> tuple[NDArray, list[str]]:
    """Return the label of each arc, and the tokens that the labels index."""
    column = _unquote_words(table)
    words = table.map_strings(column, partial(_decode_word, symbols=symbols))
    tokens = [word for word in dict.fromkeys(words) if word not in (NULL_WORD, EPSILON)]
    indices = {token: index for index, token in enumerate(tokens)}
    labels = np.array([indices.get(word, EPSILON_LABEL) for word in words], np.int32)
    labels = labels.take(column.values)
    if symbols is None and "0" in indices:
        # As in a Kaldi archive, 0 is epsilon in a lattice whose labels are integers.
        # Version 1.0 is HTK's, where it is a word. Kaldi writes 1.1.
        is_symbol = np.array([*(not is_integer_label(t) for t in tokens), False])
        is_htk = np.array([*(v == b"1.0" for v in table.columns["V"].strings), False])
        has_zero_word = is_htk[table.get_header_values("V")]
        has_zero_word |= table.count_rows(column.rows[is_symbol[labels]]) > 0
        is_word = has_zero_word[table.row_lattices[column.rows]]
        labels[(labels == indices["0"]) & ~is_word] = EPSILON_LABEL
    link_labels, node_labels = topology.gather_values(
        table, Column(column.rows, labels), EPSILON_LABEL
    )
    has_both = np.minimum(link_labels, node_labels) != EPSILON_LABEL
    table.reject_rows(
        topology.arc_rows[has_both & (link_labels != node_labels)],
        "the link and its end node have different words. Keep one of them.",
    )
    return np.maximum(link_labels, node_labels), tokens
