"""Which columns of a table hold the ids, the tokens, the labels and the groups."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from numbers import Integral
from pathlib import Path

from .._utils.errors import FileError, Message, Parameter
from .._utils.tokens import BYTE_ORDER_MARK
from .._utils.unicode import normalize_text
from ._entries import Entry, is_number
from ._files import get_stem, get_suffix
from ._table import (
    GROUP_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    TOKENS_NAMES,
    ColumnKey,
    Table,
    TableOptions,
    format_cells,
    get_filled_cells,
    has_digit,
    has_name,
    is_file_name,
    mask_digits,
    normalize_name,
    sample_rows,
)
from ._token_table import TOKENS_HEADING

MAX_CLASSES_IN_SMALL_TABLE = 10
KALDI_FORMAT = Parameter("format", "kaldi")
PARAMETER_BY_ROLE = {
    "ids": "id_column",
    "tokens": "tokens_column",
    "labels": "column",
    "groups": "groups_column",
}
LONG_WORD = re.compile(r"[^\W\d_]{4}")
# These columns have spaces, but never the tokens.
DESCRIPTION_NAMES = [re.compile(r"name|title|(note|comment|remark)s?|description")]


class ColumnProfile:
    """What a sample of a column's nonempty cells looks like."""

    def __init__(self, values: list[str]) -> None:
        n_values, n_distinct = len(values), len(set(values))
        self.is_unique = n_distinct == n_values
        self.has_digits = bool(values) and all(map(has_digit, values))
        self.is_numeric = self.has_digits and all(map(is_number, values))
        self.is_real = self.is_numeric and any("." in value for value in values)
        self.is_class_index = self.is_numeric and all(len(x) == 1 for x in values)
        self.is_row_index = values == list(map(str, range(n_values)))
        self.is_categorical = not self.is_unique and (
            2 * n_distinct <= n_values
            or (n_distinct <= MAX_CLASSES_IN_SMALL_TABLE and not self.has_digits)
        )
        self.is_path = bool(values) and all(map(is_file_name, values))
        is_numbered_name = (  # Such as "clip 1" and "clip 2".
            self.has_digits
            and self.is_unique
            and all(value.count(" ") < 4 for value in values)
            and 2 * len(set(map(mask_digits, values))) <= n_values
            and any(len(word) > 2 and word.isalpha() for word in values[0].split())
        )
        is_class_name = self.is_categorical and all(  # Such as "US English".
            value.count(" ") < 3 and LONG_WORD.search(value) for value in values
        )
        self.mean_spaces = (
            0.0
            if self.is_path or is_numbered_name or is_class_name
            else sum(value.count(" ") for value in values) / max(n_values, 1)
        )


class TableColumns:
    """A table whose columns get their roles from options, names or else content.

    With ``needs_ids``, the table is for other files' utterances, so it has ids.
    """

    def __init__(
        self, table: Table, options: TableOptions, needs_ids: bool = False
    ) -> None:
        self.path, self.header, self.rows, self.delimiter = table
        self.options, self.needs_ids = options, needs_ids
        self.first_row = self.header or self.rows[0]
        self.names = self.header.cells if self.header else []
        # Without repeated rows, so that a file's second copy leaves ids distinct.
        sample = list(
            {tuple(row.cells): row for row in sample_rows(self.rows)}.values()
        )
        self.profiles = {
            index: ColumnProfile(get_filled_cells(sample, index))
            for index in range(len(self.first_row.cells))
            if any(row.cells[index] for row in self.rows)
        }
        selected = {i for key in options.column_keys for i in self._find_by_key(key)}
        self.free = [index for index in self.profiles if index not in selected]
        self.unnamed = [
            i for i in self.free if not (self.names and has_name(self.names[i]))
        ]

    def iter_tokens(self) -> Iterator[Entry]:
        """Yield each row's tokens, between single spaces."""
        key, remedy = self.options.tokens_column, t""
        if not self.header and key is None:
            remedy = t" If each line is an id and its tokens, pass {KALDI_FORMAT}."
        index = self._require_one(self._tokens_indices, "tokens", key, remedy)
        return self._iter_entries(
            index, lambda cell: " ".join(cell.lstrip(BYTE_ORDER_MARK).split())
        )

    def iter_cells(self, index: int) -> Iterator[Entry]:
        """Yield each row's cell in one column, normalized as ids are."""
        return self._iter_entries(index, normalize_text)

    def find_labels(self) -> int:
        """Return the index of the labels."""
        return self._find_values(self.options.label_column, LABEL_NAMES, "labels")

    def find_groups(self) -> int:
        """Return the index of the groups."""
        return self._find_values(self.options.group_column, GROUP_NAMES, "groups")

    def _find_values(
        self, key: ColumnKey, patterns: Iterable[re.Pattern[str]], role: str
    ) -> int:
        if key is not None:
            return self._require_one(self._find_by_key(key), role, key)
        id_index = self._id_index
        if indices := [i for i in self._match_names(patterns) if i != id_index]:
            return self._require_one(indices, role, key)
        if empty := [
            index
            for index, name in enumerate(self.names)
            if index not in self.profiles and has_name(name, patterns)
        ]:
            return empty[0]  # Reading it reports the missing values.
        if id_index is not None and len({*self.profiles, 0, 1}) == 2:
            return 1 - id_index
        indices = [
            index
            for index in self.unnamed
            if index not in (id_index, *self._tokens_indices)
            and not self._is_row_index(index)
        ]
        indices = [i for i in indices if not self.profiles[i].is_real] or indices
        return self._require_one(indices, role, key)

    @property
    def has_only_tokens(self) -> bool:
        """Whether no column is left besides the ids and the tokens."""
        return not self.profiles.keys() - {self._id_index, *self._tokens_indices}

    @cached_property
    def _tokens_indices(self) -> list[int]:
        """The columns that could hold the tokens."""
        if self.options.tokens_column is not None:
            return self._find_by_key(self.options.tokens_column)
        if named := self._match_names(TOKENS_NAMES):
            return named
        if TOKENS_HEADING in self.names and not self.unnamed:  # All cells are empty.
            return [self.names.index(TOKENS_HEADING)]
        # "utterance" names a text as often as an id, and only ids are single words.
        candidates = self.unnamed + [
            index
            for index in self._match_names([re.compile("utterance")])
            if self.profiles[index].mean_spaces >= 1
        ]
        excluded = self._match_names(DESCRIPTION_NAMES)
        spaces = {
            i: self.profiles[i].mean_spaces for i in candidates if i not in excluded
        }
        if self.needs_ids and len(self.profiles) == 2:
            return []
        if not any(spaces.values()):
            last = max(self.profiles)
            return [last] if last in spaces and self._has_single_tokens() else []
        indices = [i for i in spaces if 2 * spaces[i] > max(spaces.values())]
        varied = [index for index in indices if not self.profiles[index].is_categorical]
        others = [p for index, p in self.profiles.items() if index not in indices]
        distinct = [p for p in others if not (p.is_categorical or p.is_real)]
        # Repeated phrases may be the labels, if another column could hold the tokens.
        is_ambiguous = (
            len(distinct) > 1
            or any(p.mean_spaces for p in others)
            or any(not (p.has_digits or p.is_path) for p in distinct)
        )
        return varied or ([] if is_ambiguous else indices)

    def _has_single_tokens(self) -> bool:
        """Return whether the last of two columns without spaces holds the tokens."""
        if len(self.profiles) != 2:
            return False
        first, last = self.profiles.values()
        if first.is_categorical and (last.has_digits or last.is_path):
            return len(self.rows) < 4  # Labels and then ids, or else a repeated id.
        # Repeated words are labels, except in Kaldi text with a tab after each id.
        is_kaldi = self.delimiter == "\t" and not self.header
        has_ids = first.has_digits or not get_suffix(self.path)
        return not last.is_categorical or (is_kaldi and has_ids)

    @cached_property
    def _id_index(self) -> int | None:
        """The ids' column, or None if the rows are to be numbered."""
        if (key := self.options.id_column) is not None:
            return self._require_one(self._find_by_key(key), "ids", key)
        tokens = self._tokens_indices if len(self._tokens_indices) == 1 else []
        named = [
            [index for index in self._match_names([pattern]) if index not in tokens]
            for pattern in ID_NAMES
        ]
        complete = [list(filter(self._is_key, indices)) for indices in named]
        if indices := next(filter(None, complete + named), None):
            return self._require_one(indices, "ids", None)
        candidates = {
            index: self.profiles[index]
            for index in self.unnamed
            if index not in tokens and not self.profiles[index].is_categorical
        }
        indices = [
            index
            for index, profile in candidates.items()
            if (profile.has_digits or profile.is_path)
            and not (profile.is_real and index)
            and not profile.is_row_index
        ]
        is_pair = len(self.profiles) == 2 and not self.options.column_keys
        if (
            is_pair
            and tokens == [0]
            and self.profiles[max(self.profiles)].is_class_index
        ):
            return None
        if 0 in candidates and (0 in indices or not indices or is_pair):
            return 0
        if not indices and len(self.rows) > MAX_CLASSES_IN_SMALL_TABLE:
            indices = [
                i for i, p in candidates.items() if p.is_unique and not p.is_real
            ]
        if not indices and self._has_text(tokens):
            return None
        if not indices and (len(self.first_row.cells) == 2 or not self.header):
            # Reading them reports the empty or repeated id.
            labels = self._find_by_key(self.options.label_column)
            return int((labels or self._match_names(LABEL_NAMES)) == [0])
        return self._require_one(indices, "ids", None)

    def _has_text(self, tokens: list[int]) -> bool:
        if not tokens or self.needs_ids:
            return False
        is_named = (
            self.options.tokens_column is not None or tokens[0] not in self.unnamed
        )
        return is_named or self.profiles[tokens[0]].mean_spaces > 0

    def _is_key(self, index: int) -> bool:
        rows = sample_rows(self.rows)
        is_filled = 2 * len(get_filled_cells(rows, index)) > len(rows)
        return is_filled and self.profiles[index].is_unique

    def _is_row_index(self, index: int) -> bool:
        return index == 0 and self.profiles[index].is_row_index

    def _match_names(self, patterns: Iterable[re.Pattern[str]]) -> list[int]:
        """Return the unselected columns that the first successful pattern matches."""
        for pattern in patterns if self.names else []:
            if indices := [i for i in self.free if has_name(self.names[i], [pattern])]:
                return indices
        return []

    def _find_by_key(self, key: ColumnKey) -> list[int]:
        if not isinstance(key, str):
            width = len(self.first_row.cells)
            is_index = isinstance(key, Integral)
            return [i for i in range(width) if is_index and key in (i, i - width)]
        return [i for i, name in enumerate(self.names) if name == key] or [
            i
            for i, name in enumerate(self.names)
            if normalize_name(name) == normalize_name(key)
        ]

    def _require_one(
        self, indices: list[int], role: str, key: ColumnKey, remedy: Message = ""
    ) -> int:
        if len(indices) == 1:
            return indices[0]
        name, cells = PARAMETER_BY_ROLE[role], format_cells(self.first_row.cells)
        cause = (
            t"it is not clear which of the columns {cells} holds the {role}"
            if key is None
            else t"{Parameter(name, key)} does not select one of the columns {cells}"
        )
        problem = (
            t"{cause}. Set {Parameter(name)} to a name in the header, or to an index "
            t"from 0.{remedy}"
        )
        raise FileError(self.path, self.first_row.line, problem)

    def _iter_entries(
        self, index: int, normalize: Callable[[str], str]
    ) -> Iterator[Entry]:
        id_index, stem = self._id_index, get_stem(Path(self.path))
        for number, (line, cells) in enumerate(self.rows):
            key = f"{stem}-{number}" if id_index is None else cells[id_index]
            if not (key := normalize_text(key)):
                problem = "the id is empty. Fill it in, or remove the row."
                raise FileError(self.path, line, problem)
            yield Entry(key, normalize(cells[index]), self.path, line)
