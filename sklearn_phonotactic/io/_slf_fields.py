"""The syntax of HTK's SLF: ``name=value`` fields, grouped into lines and lattices."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._fields import POINT, Fields, Spans, TextError

EQUALS = ord("=")
ABSENT = -1
TRUNCATION_ADVICE = "If the file is truncated, copy or write it again."
DEFAULT_WEIGHTS = {"acscale": 1, "lmscale": 1, "wdpenalty": 0, "prscale": 1}
HEADER_NAMES = "V", "U", "N", "SUBLAT", "base", "dir", "start", "end", *DEFAULT_WEIGHTS
BODY_NAMES = "E", "W", "a", "l", "n", "r", "p"
# L and S occur in both the header and the body. A line with "." ends a lattice.
NAMES = "unknown", "malformed", ".", "I", "J", "L", "S", *HEADER_NAMES, *BODY_NAMES
UNKNOWN, MALFORMED, TERMINATOR = range(3)
UPPERCASE_ALIASES = "VERSION", "UTTERANCE", "NODES", "LINKS", "START", "END", "WORD"
LOWERCASE_ALIASES = "acoustic", "language", "ngram", "posterior"
CODES = {name: code for code, name in enumerate(NAMES) if code > TERMINATOR}
CODES |= {alias: CODES[alias[0]] for alias in UPPERCASE_ALIASES + LOWERCASE_ALIASES}
LETTER_CODES = np.array([CODES.get(chr(byte), UNKNOWN) for byte in range(256)], "u1")

# An unclosed quote is part of the word, as in 'em or SAMPA's "a.
QUOTED = re.compile(rb"""(["'])(?<==.)((?:\\.|(?!\1)[^\\\n])*+)\1(?!\S)""")
# Before another field, a backslash is the end of a word such as X-SAMPA's r\.
ESCAPED_SPACE = re.compile(rb"\\(?:(\\)| (?!\s|\w+=|#))")
COMMENT = re.compile(rb"#(?<!\S#)[^\n]*")


class Column(NamedTuple):
    """The values of one named field, with the line and lattice index of each."""

    values: Spans
    lines: NDArray
    lattices: NDArray


class SlfFields(Fields):
    """The fields of a text of complete SLF lattices. Line indices start at 0.

    Attributes
    ----------
    is_header, is_body, is_node, is_link : ndarray of shape (n_lines,)
        Masks of the line types. The body consists of the nodes and the links.
    line_lattices : ndarray of shape (n_lines,)
        The index of the lattice that contains each line.
    first_lines : ndarray of shape (n_lattices,)
        The index of each lattice's first line.
    """

    def __init__(self, text: bytes) -> None:
        super().__init__(_normalize_text(text) + b"\n")
        starts, ends = self.spans
        line_count = len(self.field_counts)
        self._lines = np.arange(line_count, dtype=np.int32).repeat(self.field_counts)
        self._codes = LETTER_CODES.take(self.bytes.take(starts))
        self._values = Spans(starts + 2, ends)
        self._parse_long_names(np.flatnonzero(self.bytes[1:].take(starts) != EQUALS))
        self._has_code = np.bincount(self._codes, minlength=len(NAMES)) > 0

        self.is_node, self.is_link = self._mask_lines("I"), self._mask_lines("J")
        self.is_body = self.is_node | self.is_link
        self.link_lines = np.flatnonzero(self.is_link)
        self._lacks_id = self._mask_lines(*BODY_NAMES) & ~self.is_body
        self.is_header = self._mask_lines("L", "S", *HEADER_NAMES)
        self.is_header &= ~(self.is_body | self._lacks_id)

        # Like HTK, skip the lines that have only unknown fields.
        is_terminator = self._mask_lines(".")
        lines = np.flatnonzero(self.is_header | self.is_body | is_terminator)
        is_first = np.append(True, is_terminator[lines[:-1]]) & ~is_terminator[lines]
        is_first[1:] |= self.is_header[lines[1:]] & self.is_body[lines[:-1]]
        self.first_lines = lines[is_first]
        self.n_lattices = len(self.first_lines)
        boundaries = np.bincount(self.first_lines[1:], minlength=line_count)
        self.line_lattices = boundaries.cumsum()

    def check_syntax(self) -> None:
        """Raise `TextError` for a malformed line or an unsupported feature."""
        problem = "{} is not a field such as W=word. Quote a value that has spaces. "
        malformed = self._codes == MALFORMED
        self.reject_fields(self.spans, malformed, problem + TRUNCATION_ADVICE)
        if not self.n_lattices:
            raise TextError("there is no SLF header, node or link.", 0)
        self.reject_lines(
            np.flatnonzero(self._lacks_id | self.is_node & self.is_link),
            "expected one node with I= or one link with J= on the line.",
        )
        header = self.is_header
        for name, line_mask in ("SUBLAT", header), ("S", header), ("L", self.is_node):
            problem = "sub-lattices are not supported. Expand them with HTK's HBuild."
            self.reject_lines(self.get_column(name, line_mask).lines, problem)
        directions = self.get_header_column("dir").values
        problem = "the direction is {}, but only forward lattices are supported."
        self.reject_fields(
            directions, self.bytes[directions.starts] != ord("f"), problem
        )

    def get_column(self, name: str, line_mask: NDArray) -> Column:
        """Return the field ``name`` from the lines in ``line_mask`` that have it."""
        code = CODES[name]
        indices = np.flatnonzero(self._codes == code if self._has_code[code] else [])
        indices = indices[line_mask.take(self._lines.take(indices))]
        lines = self._lines.take(indices)
        self.reject_fields(
            self.spans.select_fields(indices[1:]),
            lines[1:] == lines[:-1],
            "{} repeats a field of its line. Give each node and link its own line.",
        )
        values = self._values.select_fields(indices)
        return Column(values, lines, self.line_lattices.take(lines))

    def require_link_column(self, name: str, line_mask: NDArray) -> Column:
        """Return the field ``name``, which every link in ``line_mask`` must have."""
        column, missing = self.get_column(name, line_mask), line_mask.copy()
        missing[column.lines] = False
        problem = f"the link has no {name}=. {TRUNCATION_ADVICE}"
        self.reject_lines(np.flatnonzero(missing), problem)
        return column

    def get_header_column(self, name: str) -> Column:
        """Return the header field ``name``, which occurs at most once per lattice."""
        column = self.get_column(name, self.is_header)
        self.reject_lines(
            column.lines[1:][column.lattices[1:] == column.lattices[:-1]],
            f"{name}= occurs twice in the header. {TRUNCATION_ADVICE}",
        )
        return column

    def parse_header_values(self, name: str, default: float | None = None) -> NDArray:
        """Return a float per lattice, or with no ``default`` an index or `ABSENT`."""
        column = self.get_header_column(name)
        values = np.full(self.n_lattices, ABSENT if default is None else float(default))
        if len(column.lines):
            parse = self.parse_indices if default is None else self.parse_floats
            values[column.lattices] = parse(column.values)
        return values

    def count_lines(self, lines: NDArray) -> NDArray:
        """Return how many of ``lines`` (a mask or indices) are in each lattice."""
        return np.bincount(self.line_lattices[lines], minlength=self.n_lattices)

    def reject_lines(self, lines: NDArray, problem: str) -> None:
        """Raise `TextError` for the first of the indices ``lines``, if there is one."""
        if len(lines):
            raise TextError(problem, self.spans.starts[self.first_fields[lines[0]]])

    def reject_lattices(self, invalid: NDArray, problem: str) -> None:
        """Raise `TextError` at the first line of the first invalid lattice."""
        self.reject_lines(self.first_lines[invalid], problem)

    def _mask_lines(self, *names: str) -> NDArray:
        """Return a mask of the lines that have a field in ``names``."""
        code_mask = np.array([name in names for name in NAMES])
        line_mask = np.zeros(len(self.field_counts), bool)
        line_mask[self._lines[code_mask.take(self._codes)]] = True
        return line_mask

    def _parse_long_names(self, indices: NDArray) -> None:
        """Set the codes and values of the fields whose name is not one letter."""
        starts, ends = self.spans.select_fields(indices)
        name_ends = np.append(np.flatnonzero(self.bytes == EQUALS), len(self.text))
        name_ends = np.minimum(name_ends.take(name_ends.searchsorted(starts)), ends)
        self._values.starts[indices] = name_ends + 1
        names, inverse_indices = self.find_unique_strings(Spans(starts, name_ends))
        is_terminator = (self.bytes.take(starts) == POINT) & (ends - starts == 1)
        self._codes[indices] = np.where(
            (starts < name_ends) & (name_ends < ends),
            np.array(self.map_fields(names, _get_code), int).take(inverse_indices),
            np.where(is_terminator, TERMINATOR, MALFORMED),
        )


def strip_quotes(value: bytes) -> bytes:
    """Remove the quotes around a value."""
    quoted = QUOTED.fullmatch(b"=" + value, 1)
    return quoted[2] if quoted else value


def _get_code(name: bytes) -> int:
    return CODES.get(name.decode(), UNKNOWN) if name.isascii() else MALFORMED


def _normalize_text(text: bytes) -> bytes:
    """Remove comments, and replace the spaces inside values with octal escapes."""
    if not text.isascii():  # Concatenated files can each have a byte order mark.
        text = text.replace(b"\n\xef\xbb\xbf", b"\n")
    if b"\\" in text:
        text = ESCAPED_SPACE.sub(lambda match: match[0] if match[1] else rb"\040", text)
    if b'"' in text or b"'" in text:
        text = QUOTED.sub(lambda match: re.sub(rb"\s", rb"\\040", match[0]), text)
    return COMMENT.sub(b"", text) if b"#" in text else text
