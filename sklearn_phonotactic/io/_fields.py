"""Vectorized parsing of whitespace-separated fields, for the lattice readers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.arrays import find_unique
from .._utils.errors import Message
from ._line_table import Column, LineError

SPACE, NEWLINE, ZERO, POINT, MINUS, COMMA = b" \n0.-,"
MAX_DIGITS = 15  # float64 represents every integer with this many digits.
MAX_INDEX = 2**31 - 1
KEY_BYTES = 8
POWERS_OF_TEN = 10.0 ** np.arange(MAX_DIGITS + 1)


class Spans(NamedTuple):
    """The start and end offsets of fields in a text."""

    starts: NDArray
    ends: NDArray

    def select_fields(self, indices: NDArray | np.integer) -> Spans:
        """Return the spans at ``indices``."""
        return Spans(self.starts[indices], self.ends[indices])


class Fields:
    """The fields of a text that ends with a newline, stored as ``spans``.

    Line ``i`` has ``field_counts[i]`` fields, starting at index ``first_fields[i]``.
    """

    def __init__(self, text: bytes, first_line: int = 1) -> None:
        self.text, self.first_line = text, first_line
        self.bytes = np.frombuffer(text + bytes(KEY_BYTES), np.uint8)
        is_separator = self.bytes[:-KEY_BYTES] <= SPACE
        is_separator |= self.bytes[:-KEY_BYTES] == COMMA
        self._separator_offsets = np.flatnonzero(is_separator)
        separators = self.bytes.take(self._separator_offsets)
        space_indices = np.flatnonzero(separators != COMMA)
        ends = self._separator_offsets.take(space_indices)
        starts = np.append(0, ends[:-1] + 1)
        nonempty = starts < ends
        self.spans = Spans(starts[nonempty], ends[nonempty])
        self._previous_separators = np.append(-1, space_indices[:-1])[nonempty]
        line_ends = nonempty.cumsum()[separators.take(space_indices) == NEWLINE]
        self.field_counts = np.diff(line_ends, prepend=0)
        self.first_fields = line_ends - self.field_counts

    def find_commas(self, indices: NDArray) -> list[NDArray]:
        """Return the offsets of three commas per field, >= its end where absent."""
        start = self._previous_separators.take(indices)
        return [self._separator_offsets.take(start + n, mode="clip") for n in (1, 2, 3)]

    def make_error(self, problem: Message, offset: int) -> LineError:
        """Return an error for the line that contains the byte at ``offset``."""
        return LineError(problem, self.first_line + self.text.count(b"\n", 0, offset))

    def reject_fields(self, spans: Spans, invalid: NDArray, problem: str) -> None:
        """Raise for the first invalid field. Its text replaces ``{}``."""
        if invalid.any():
            start, end = spans.select_fields(invalid.argmax())
            excerpt = self.text[start:end][:60].decode(errors="replace")
            raise self.make_error(problem.replace("{}", repr(excerpt)), int(start))

    def parse_indices(self, spans: Spans, advice: str = "") -> NDArray:
        """Return each field as an integer from 0 to `MAX_INDEX`, or raise."""
        values, n_digits, _ = self._parse_digits(spans, count_decimals=False)
        invalid = (n_digits != spans.ends - spans.starts) | (n_digits == 0)
        problem = f"{{}} is not an integer from 0 to {MAX_INDEX:,}. {advice}".rstrip()
        self.reject_fields(spans, invalid | (values > MAX_INDEX), problem)
        return values.astype(np.int32)

    def parse_floats(self, spans: Spans) -> NDArray:
        """Return exactly what `float` returns for each field, or raise."""
        values, n_digits, n_decimals = self._parse_digits(spans, count_decimals=True)
        values /= POWERS_OF_TEN.take(n_decimals, mode="clip")
        negative = self.bytes.take(spans.starts) == MINUS
        np.negative(values, out=values, where=negative)
        parsed = n_digits + negative + (n_decimals > 0) == spans.ends - spans.starts
        unparsed = np.flatnonzero(~parsed | (n_digits == 0))
        values[unparsed] = self.map_fields(spans.select_fields(unparsed), _parse_float)
        return values

    def parse_strings(self, spans: Spans, rows: NDArray) -> Column:
        """Return a column of the fields, which stores each distinct string once."""
        unique_spans, inverse_indices = self.find_unique_strings(spans)
        strings = self.map_fields(unique_spans, bytes)
        return Column(rows, inverse_indices.astype(np.int32, copy=False), strings)

    def find_unique_strings(self, spans: Spans) -> tuple[Spans, NDArray]:
        """Return one span per distinct string, and the inverse indices."""
        lengths = spans.ends - spans.starts
        # A short string is its own integer key. A long one gets a negative key.
        windows = np.ndarray(len(self.text), "<u8", self.bytes, strides=1)
        unused_bits = 8 * (KEY_BYTES - lengths.clip(1, KEY_BYTES)).astype(np.uint64)
        keys = (windows[spans.starts] << unused_bits >> unused_bits).view(np.int64)
        long_indices = np.flatnonzero(lengths >= KEY_BYTES)
        long_keys: dict[bytes, int] = {}
        keys[long_indices] = self.map_fields(
            spans.select_fields(long_indices),
            lambda text: long_keys.setdefault(text, ~len(long_keys)),
        )
        unique_keys, inverse_indices, _ = find_unique(keys)
        unique_indices = np.empty(len(unique_keys), np.int64)
        unique_indices[inverse_indices] = np.arange(len(inverse_indices))
        return spans.select_fields(unique_indices), inverse_indices

    def map_fields[T](self, spans: Spans, function: Callable[[bytes], T]) -> list[T]:
        """Apply ``function`` to each field, and add the line to a ``ValueError``."""
        values = []
        for start, end in zip(spans.starts.tolist(), spans.ends.tolist(), strict=True):
            try:
                values.append(function(self.text[start:end]))
            except ValueError as error:
                raise self.make_error(t"{error}", start) from None
        return values

    def _parse_digits(self, spans: Spans, count_decimals: bool) -> tuple[NDArray, ...]:
        """Return each field's digits as a number, and its digit and decimal counts."""
        lengths = np.minimum(spans.ends - spans.starts, MAX_DIGITS).astype(np.uint8)
        width = int(lengths.max(initial=0))
        values: NDArray = np.zeros(len(lengths), np.uint32 if width < 10 else np.uint64)
        n_digits, n_decimals = np.zeros((2, len(lengths)), np.uint8)
        after_point = np.zeros(len(lengths), bool)
        for offset in range(width):
            characters = self.bytes[offset:].take(spans.starts, mode="clip")
            characters *= offset < lengths
            digits = characters - np.uint8(ZERO)
            is_digit = (digits < 10).view(np.uint8)
            values *= is_digit * np.uint8(9) + np.uint8(1)
            values += digits * is_digit
            n_digits += is_digit
            if count_decimals:
                after_point |= characters == POINT
                n_decimals += is_digit & after_point
        return values.astype(np.float64), n_digits, n_decimals


def _parse_float(text: bytes) -> float:
    try:
        return float(text.replace(b"_", b"?"))  # float() would accept "1_2" as 12.
    except ValueError:
        excerpt = text[:60].decode(errors="replace")
        raise ValueError(f"{excerpt!r} is not a number.") from None
