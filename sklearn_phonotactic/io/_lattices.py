"""Streaming lattices from files of any supported format."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .._utils.atomic import StrPath
from .._utils.errors import FileError
from .._utils.parallel import run_prefetched
from .._utils.tokens import normalize_token
from ..lattice._graphs import MAX_ARCS, TOO_MANY_ARCS_MESSAGE
from ..lattice._lattice import Lattice
from ._entries import Entry
from ._files import StrPaths, list_files, open_bytes
from ._formats import UTF8_BOM, FileFormat, detect_lattice_format
from ._kaldi_lattices import (
    COMPLETE_ENTRIES_PATTERN,
    build_archive_entries,
    parse_archive_block,
)
from ._line_table import Block, LineError, LineTable, concatenate_tables
from ._slf import COMPLETE_LATTICES_PATTERN, build_slf_entries, parse_slf_batch
from ._slf_fields import parse_slf_block
from ._symbols import read_symbols

BLOCK_BYTES = 1 << 22
LOOKBEHIND_BYTES = 1 << 16  # Kept to find a lattice's end where two reads meet.
MAX_LINE_BYTES = 1 << 22
MAX_LATTICE_BYTES = 1 << 30

type Symbols = Mapping[int, str] | None


class _Parser(NamedTuple):
    """The functions of one format."""

    complete_lattices: re.Pattern[bytes]
    parse_block: Callable[[Block], LineTable]
    build_entries: Callable[[LineTable, Path, Symbols], list[Entry]]


class _Fragment(NamedTuple):
    """A parsed block of a lattice that spans several."""

    parser: _Parser
    block: Block
    table: LineTable


SLF_PARSER = _Parser(COMPLETE_LATTICES_PATTERN, parse_slf_block, build_slf_entries)
ARCHIVE_PARSER = _Parser(
    COMPLETE_ENTRIES_PATTERN, parse_archive_block, build_archive_entries
)


def read_lattices(
    path: StrPaths,
    *,
    symbols: StrPath | Mapping[int, str] | None = None,
    acoustic_scale: float | None = None,
    lm_scale: float | None = None,
    insertion_penalty: float | None = None,
) -> Iterator[tuple[str, Lattice]]:
    r"""Stream lattices from HTK SLF files and Kaldi text archives, gzipped or not.

    Parameters
    ----------
    path : path or list of paths
        Files, or directories that hold only lattices. Each file's format is detected.
    symbols : path or dict from int to str, default=None
        The table that names Kaldi's integer labels, such as ``phones.txt``. Without
        it, tokens are as written.
    acoustic_scale, lm_scale, insertion_penalty : float, default=None
        The weights of the acoustic and language-model scores, and the score that each
        token adds. None keeps the file's value. They are relative: an SLF file's
        ``lmscale`` is already divided out, so its `lm_scale` is 1 and its
        `acoustic_scale` is ``acscale / lmscale``.

    Yields
    ------
    id : str
        The utterance's id. An id that occurs twice is an error.
    lattice : Lattice
        It has no tokens for an empty entry of a Kaldi archive.

    See Also
    --------
    align : Join the lattices to their labels.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import mkdtemp
    >>> archive = Path(mkdtemp(), "lat.txt")
    >>> _ = archive.write_text("utt1\n0 1 1 2.5,9,\n0 1 2 1.5,9,\n1\n\n")
    >>> dict(read_lattices(archive, symbols={1: "p", 2: "b"}))
    {'utt1': <Lattice of 3 arcs: b>}
    """
    weights = acoustic_scale, lm_scale, insertion_penalty
    Lattice([]).reweight(*weights)  # Validates them now, not at the first item.
    files, symbol_table = list_files(path), _check_symbols(symbols)
    should_reweight = weights != (None, None, None)

    def iter_lattices() -> Iterator[tuple[str, Lattice]]:
        path_by_id: dict[str, StrPath] = {}
        results: Any = run_prefetched(_iter_parse_tasks(files, symbol_table))
        with closing(results):  # After an error, stop the threads now.
            for entry in _join_fragments(results, symbol_table):
                if entry.id in path_by_id:
                    problem = f"this id is also in {path_by_id[entry.id]}. Rename one."
                    raise entry.make_error(problem)
                path_by_id[entry.id], lattice = entry.path, entry.value
                if should_reweight:
                    lattice = lattice.reweight(*weights)
                yield entry.id, lattice

    return iter_lattices()


def _check_symbols(symbols: StrPath | Symbols) -> Symbols:
    if not isinstance(symbols, Mapping):
        return None if symbols is None else read_symbols(symbols)
    if any(isinstance(label, str) for label in symbols):
        raise ValueError("symbols must map integers to names. Invert it.")
    return {int(label): normalize_token(name) for label, name in symbols.items()}


def _iter_parse_tasks(
    files: list[Path], symbols: Symbols
) -> Iterator[Callable[[], list[Entry] | _Fragment]]:
    """Batch blocks of one format, since SLF often has a small file per utterance."""
    batch: list[Block] = []
    batch_parser, batch_bytes = ARCHIVE_PARSER, 0
    for parser, block in chain.from_iterable(map(_iter_blocks, files)):
        is_complete = block.is_start and block.is_end
        batch_bytes += len(block.text)
        if not is_complete or parser is not batch_parser or batch_bytes > BLOCK_BYTES:
            yield partial(_parse_batch, batch_parser, batch, symbols)
            batch, batch_parser, batch_bytes = [], parser, len(block.text)
        if is_complete:
            batch.append(block)
        else:
            yield partial(_parse_fragment, parser, block)
    yield partial(_parse_batch, batch_parser, batch, symbols)


def _parse_batch(parser: _Parser, blocks: list[Block], symbols: Symbols) -> list[Entry]:
    if parser is SLF_PARSER:
        return parse_slf_batch(blocks, symbols)
    return [
        entry
        for block in blocks
        for entry in parser.build_entries(
            parser.parse_block(block), block.path, symbols
        )
    ]


def _parse_fragment(parser: _Parser, block: Block) -> _Fragment:
    return _Fragment(parser, block, parser.parse_block(block))


def _join_fragments(
    results: Iterable[list[Entry] | _Fragment], symbols: Symbols
) -> Iterator[Entry]:
    """Yield all entries. Large lattices are built one at a time, to bound memory."""
    tables: list[LineTable] = []
    for result in results:
        if isinstance(result, list):
            yield from result
            continue
        parser, block, table = result
        if block.is_start:
            first_line, byte_count, arc_count, row_count = block.first_line, 0, 0, 0
        tables.append(table)
        byte_count += len(block.text)
        arc_count += table.arc_count
        row_count += len(table.line_numbers)
        # The last block can hold further lattices, so it does not count.
        if not block.is_end and (
            problem := _find_exceeded_limit(
                arc_count, row_count - arc_count, byte_count
            )
        ):
            table.error = LineError(problem, first_line)
        if block.is_end or table.error:
            try:
                table, tables = concatenate_tables(tables), []
                entries = parser.build_entries(table, block.path, symbols)
            except MemoryError:
                problem = "the lattice does not fit in memory. Prune or split it."
                raise FileError(block.path, first_line, problem) from None
            del table
            yield from entries


def _find_exceeded_limit(arc_count: int, node_count: int, byte_count: int) -> str:
    if arc_count > MAX_ARCS:
        return TOO_MANY_ARCS_MESSAGE
    if node_count > MAX_ARCS + 100:  # The header lines are included.
        return f"the lattice has over {MAX_ARCS:,} nodes. Prune or split it."
    if byte_count > MAX_LATTICE_BYTES:
        return f"the lattice is over {MAX_LATTICE_BYTES >> 20:,} MB. Prune or split it."
    return ""


def _iter_blocks(path: Path) -> Iterator[tuple[_Parser, Block]]:
    """Split a file between lattices or, within a large lattice, between lines."""
    with open_bytes(path) as file:
        buffer, first_line, is_start = _read_chunk(file).removeprefix(UTF8_BOM), 1, True
        while buffer.isspace() and (chunk := _read_chunk(file)):
            buffer, first_line = chunk, first_line + _count_lines(buffer)
        is_slf = detect_lattice_format(path, buffer) == FileFormat.SLF
        parser = SLF_PARSER if is_slf else ARCHIVE_PARSER
        while chunk := _read_chunk(file):
            line_start, line_end = buffer.rfind(b"\n") + 1, chunk.find(b"\n")
            line_bytes = len(buffer) - line_start
            if line_bytes + (len(chunk) if line_end < 0 else line_end) > MAX_LINE_BYTES:
                problem = f"the line is over {MAX_LINE_BYTES >> 20} MB. Check the file."
                raise FileError(path, first_line + _count_lines(buffer), problem)
            match = parser.complete_lattices.match(buffer)
            limit = max(len(buffer) - LOOKBEHIND_BYTES, 0)
            size = match.end() if match else buffer.rfind(b"\n", 0, limit) + 1
            text, buffer = buffer[:size], buffer[size:] + chunk
            # Blank lines matter only where they end a lattice.
            if (text and not text.isspace()) or (match and not is_start):
                content = _remove_inner_boms(text)
                yield parser, Block(content, path, first_line, is_start, bool(match))
                is_start = bool(match)
            first_line += _count_lines(text)
        yield parser, Block(_remove_inner_boms(buffer), path, first_line, is_start)


def _read_chunk(file: BinaryIO) -> bytes:
    """Read the next bytes, and convert all line endings to LF."""
    chunk = file.read(BLOCK_BYTES)
    if b"\r" not in chunk:
        return chunk
    for _ in range(2):  # Do not split a line ending.
        chunk += file.read(chunk.endswith(b"\r"))
    # Converting to CRLF twice gives CR CR LF.
    return chunk.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _remove_inner_boms(text: bytes) -> bytes:
    """Remove the byte order marks that concatenated files leave at line starts."""
    if text.isascii():
        return text
    return text.removeprefix(UTF8_BOM).replace(b"\n" + UTF8_BOM, b"\n")


def _count_lines(text: bytes) -> int:
    # Faster than bytes.count.
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
