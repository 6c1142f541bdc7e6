"""Tokens with their times in seconds, one on each line, as Audacity exports them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from .._utils.errors import FileError
from ._delimited import COMMENT_PREFIX, WHITE_SPACE, is_true_for_most, split_line
from ._entries import Entry, NumberedLine, is_number
from ._files import get_stem
from ._table import ID_NAMES, LABEL_NAMES, TOKENS_NAMES, has_name
from ._textgrid import PHONE_TIER, find_tier

START_NAMES = [re.compile(r"(start|begin|onset|[tx]min)(time)?(s|sec|seconds)?")]
START_TEXT = re.compile(r"start|begin|onset|min", re.IGNORECASE)
MAX_PHONE_LENGTH = 3
SYMBOL_NAMES = [re.compile(r"symbol|segment|word|mark")]
# Audacity writes a label's frequency range on a line that starts with a backslash.
SKIPPED_PREFIXES = (COMMENT_PREFIX, "\\\t")


class TimedLayout(NamedTuple):
    """The delimiter, the indices of the columns, and any header's line number."""

    delimiter: str
    start: int
    token: int
    id: int | None = None
    header_line: int | None = None
    # Praat's tables call this column "tier", and the Montreal Forced Aligner's "Type".
    tier: int | None = None
    type: int | None = None


def detect_timed_layout(head: list[NumberedLine]) -> TimedLayout | None:
    """Return the layout if the first lines are timed tokens, and otherwise None."""
    head = [(n, line) for n, line in head if not line.startswith(SKIPPED_PREFIXES)]
    if not (head and re.search(r"\d", head[-1][1][:200])):
        return None
    for delimiter in "\t", WHITE_SPACE, ";", ",":
        # Where tabs separate the cells, a space separates the tokens of one cell.
        if delimiter not in head[-1][1] or (
            delimiter == WHITE_SPACE and re.match(r"(\S+\t){2}\S", head[-1][1])
        ):
            continue
        rows = [split_line(line[:200], delimiter) for _, line in head]
        if START_TEXT.search(head[0][1]) and (layout := _match_header(rows, delimiter)):
            return layout._replace(header_line=head[0][0])
        if layout := _match_times(rows, delimiter):
            return layout
        has_other_header = len(rows) > 2 and not re.search(r"\d", head[0][1])
        if has_other_header and (layout := _match_times(rows[1:], delimiter)):
            return layout._replace(header_line=head[0][0])
    return None


def _match_header(rows: list[list[str]], delimiter: str) -> TimedLayout | None:
    def find_column(*patterns: re.Pattern[str]) -> int | None:
        matches = (
            i for p in patterns for i, name in enumerate(rows[0]) if has_name(name, [p])
        )
        return next(matches, None)

    if (start := find_column(*START_NAMES)) is None:
        return None
    token = find_column(*TOKENS_NAMES, *SYMBOL_NAMES, LABEL_NAMES[0])
    if token is None or not all(_is_time(row, start) for row in rows[1:]):
        return None
    tier, type_index = (find_column(re.compile(name)) for name in ("tier", "type"))
    id_index = find_column(*ID_NAMES)
    id_index = None if id_index == token else id_index
    if id_index is not None:
        for index, name in enumerate(rows[0]):
            ids = [row[index : index + 1] for row in rows[1:]]
            is_id = index != token and has_name(name, ID_NAMES)
            if is_id and all(first != second for first, second in pairwise(ids)):
                return None  # A table of segments has an id for each row.
    elif tier is None and any(
        " " in "".join(row[token : token + 1]) for row in rows[1:]
    ):
        return None
    return TimedLayout(delimiter, start, token, id_index, tier=tier, type=type_index)


def _match_times(rows: list[list[str]], delimiter: str) -> TimedLayout | None:
    """Match ``[id] start end [token ...]``, ``token start end``, ``time token``."""
    width = max(len(row) - (not row[-1]) for row in rows if row)
    layouts: dict[int, list[tuple[tuple[int, ...], int, int | None]]] = {
        2: [((0, 1), 2, None), ((0,), 1, None)],
        3: [((0, 1), 2, None), ((1, 2), 0, None)],
        4: [((1, 2), 3, 0), ((0, 1), 2, None)],
    }
    for times, token, id_index in layouts.get(min(width, 4), []):
        if not all(_is_time(row, index) for row in rows for index in times):
            continue
        # Further columns may follow a token, as in HTK's label files.
        if width > token + 1 > 2 and (
            id_index is not None or any(_is_time(row, token) for row in rows)
        ):
            continue
        if (token < 2 or width > token + 1) and any(
            " " in "".join(row[token : token + 1]) for row in rows
        ):
            continue
        if _has_plausible_times(rows, times, token):
            return TimedLayout(delimiter, times[0], token, id_index)
    return None


def _has_plausible_times(
    rows: list[list[str]], times: tuple[int, ...], token: int
) -> bool:
    """Return whether the numbers are seconds, and not ids, labels or integer tokens."""
    has_fraction = [any(re.search(r"[.,]", row[i]) for row in rows) for i in times]
    cells = ["".join(row[token : token + 1]) for row in rows]
    if len(rows) > 1 and is_true_for_most(lambda cell: " " in cell, cells):
        return all(has_fraction)  # An id and a duration are not a start and an end.
    if len(times) == 1 and float(rows[0][0].replace(",", ".")) >= 1:
        # A word list has ids such as 1.10.
        return has_fraction[0] and is_true_for_most(
            lambda cell: len(cell) <= MAX_PHONE_LENGTH, cells
        )
    return any(has_fraction)


def _is_time(cells: list[str], index: int) -> bool:
    return index < len(cells) and bool(is_number(cells[index].replace(",", ".")))


def _select_tier_rows(
    path: Path, rows: list[list[str]], layout: TimedLayout, tier: str | None
) -> list[list[str]]:
    """Return one tier's rows, so that words and phones are not interleaved."""
    index = layout.type if layout.tier is None else layout.tier
    if index is None or not rows:
        return rows
    names = list(dict.fromkeys(cells[index] for cells in rows))
    if layout.tier is None and not any(map(PHONE_TIER.fullmatch, names)):
        return rows  # Types such as "vowel" are not tiers.
    name = names[find_tier(path, names, tier)]
    return [cells for cells in rows if cells[index] == name]


def parse_timed_labels(
    path: Path, lines: Iterable[NumberedLine], layout: TimedLayout, tier: str | None
) -> Iterator[Entry]:
    """Yield the file's utterance, or that of each id, with tokens in order of time."""
    indices = layout.token, layout.id, layout.tier, layout.type
    rows, padding = [], [""] * max(index or 0 for index in indices)
    for number, line in lines:
        if number == layout.header_line or line.startswith(SKIPPED_PREFIXES):
            continue
        if not any(cells := split_line(line, layout.delimiter)):
            continue
        if not _is_time(cells, layout.start):
            problem = f"expected times in seconds and a token. Correct {line[:80]!r}."
            raise FileError(path, number, problem)
        rows.append(cells + padding)
    timed_tokens, stem = defaultdict(list), get_stem(path)
    for cells in _select_tier_rows(path, rows, layout, tier):
        start = float(cells[layout.start].replace(",", "."))
        key = stem if layout.id is None else cells[layout.id]
        timed_tokens[key].append((start, cells[layout.token]))
    for key, pairs in timed_tokens.items():
        text = " ".join(token for _, token in sorted(pairs, key=itemgetter(0)))
        yield Entry(key, " ".join(text.split()), path, None)
