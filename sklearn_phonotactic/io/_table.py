"""The one reader of tables: it finds the delimiter, the header and the data rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from .._utils.atomic import StrPath
from .._utils.errors import FileError, InputError, Parameter
from .._utils.unicode import normalize_text
from ._delimited import (
    DELIMITER_PARAMETER,
    DELIMITERS,
    TABLE_SUFFIXES,
    WHITE_SPACE,
    Row,
    detect_delimiter,
    is_true_for_most,
    remove_comments,
    split_line,
    split_rows,
)
from ._entries import NumberedLine, is_number
from ._files import HEAD_LINES, get_suffix

type ColumnKey = str | int | None

# The usual names of each role, as normalize_name spells them, by decreasing priority.
ID_NAMES = (
    re.compile(r"(utt|utterance|seg|segment|rec|recording|clip)(id)?|id|key"),
    re.compile(r"(audio|wav)?(file|path|filename|filepath|fileid)|audio|wav"),
)
TOKENS_NAMES = (
    re.compile(r"(phone|phoneme|token)(s|string|sequence)?|ipa"),
    re.compile(r"text|transcript|transcription|sentence|words"),
)
LABEL_NAMES = (
    re.compile(r"(label|lang|language|locale|dialect|accent|class|target)(id|code)?"),
    re.compile(r"labels|accents|variety"),
)
GROUP_NAMES = (re.compile(r"(spk|speaker|client|voice|group)(id)?"),)
OTHER_NAMES = (re.compile(r"dur|duration|seconds|start|end|age|gender|fold|split"),)
USUAL_NAMES = (*ID_NAMES, *TOKENS_NAMES, *LABEL_NAMES, *GROUP_NAMES, *OTHER_NAMES)

MAX_TITLE_LINES = 20
MAX_NAME_LENGTH = 100
MAX_SAMPLE_ROWS = 2000
MAX_COLUMNS = 20_000  # A spreadsheet has up to 16,384.
MAX_OMITTED_CELLS = 100


@dataclass(frozen=True)
class TableOptions:
    """What the caller says about a table. None leaves it to inference."""

    id_column: ColumnKey = None
    tokens_column: ColumnKey = None
    label_column: ColumnKey = None
    group_column: ColumnKey = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        header, delimiter = self.header, self.delimiter
        if header not in (None, True, False) or type(header) is int:
            raise ValueError(f"header must be True, False or None. Got {header!r}.")
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise InputError(
                t"{DELIMITER_PARAMETER} must be one character. Got {delimiter!r}."
            )

    @property
    def column_keys(self) -> list[str | int]:
        """The names and indices of the columns that the caller selected."""
        keys = self.id_column, self.tokens_column, self.label_column, self.group_column
        return [key for key in keys if key is not None]

    @property
    def column_names(self) -> set[str]:
        """The normalized names among `column_keys`."""
        return {normalize_name(key) for key in self.column_keys if isinstance(key, str)}


class Table(NamedTuple):
    """Data rows of one length, and the header if there is one."""

    path: StrPath
    header: Row | None
    rows: list[Row]
    delimiter: str


class DelimitedLines(NamedTuple):
    """A file's nonblank lines, the first of them again, and their delimiter."""

    path: StrPath
    lines: Iterator[NumberedLine]
    head: list[NumberedLine]
    delimiter: str


def normalize_name(cell: str) -> str:
    """Return a column name in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", normalize_text(cell[:MAX_NAME_LENGTH]).casefold())


def has_name(cell: str, patterns: Iterable[re.Pattern[str]] = USUAL_NAMES) -> bool:
    """Return whether a cell is one of the column names that ``patterns`` match."""
    name = normalize_name(cell)
    return cell.count(" ") < 3 and any(pattern.fullmatch(name) for pattern in patterns)


def is_named_header(cells: list[str], delimiter: str, options: TableOptions) -> bool:
    """Return whether a row has the selected column names, or two usual ones."""
    if options.header is False or len(cells) > MAX_COLUMNS:
        return False
    if names := options.column_names:
        return names <= set(map(normalize_name, cells))
    if delimiter == WHITE_SPACE and not (
        has_name(cells[0]) and is_true_for_most(has_name, cells)  # Not just a sentence.
    ):
        return False
    return len({normalize_name(cell) for cell in cells if has_name(cell)}) > 1


def find_delimiter(
    path: StrPath, lines: Iterable[NumberedLine], options: TableOptions
) -> DelimitedLines:
    """Take the delimiter from ``options``, the header or the first lines."""
    lines, delimiter = iter(lines), options.delimiter
    head = list(islice(lines, HEAD_LINES))
    if head and (declaration := re.fullmatch(r'"?sep=(.)"? *', head[0][1])):  # Excel's.
        head, delimiter = head[1:], delimiter or declaration[1]
    header_delimiters = (
        candidate
        for _, line in head[:MAX_TITLE_LINES]
        for candidate in DELIMITERS
        if candidate in line.strip()
        and is_named_header(split_line(line, candidate), candidate, options)
        and is_true_for_most(lambda cell: cell.count(" ") < 4, line.split(candidate))
        and candidate in head[-1][1] + head[len(head) // 2][1]
    )
    delimiter = delimiter or next(header_delimiters, "") or detect_delimiter(path, head)
    return DelimitedLines(path, chain(head, lines), head, delimiter)


def parse_table(source: DelimitedLines, options: TableOptions) -> Table:
    """Split the lines, remove any title and header, and pad the short rows."""
    path, lines, head, delimiter = source
    lines = remove_comments(
        lines, head, "\t" if delimiter == WHITE_SPACE else delimiter
    )
    rows = split_rows(path, lines, delimiter)
    header = None
    if rows and (index := _find_header(path, rows, delimiter, options)) is not None:
        header = rows[index]
        rows = [row for row in rows[index + 1 :] if row.cells != header.cells]
    if not rows:
        raise FileError(path, None, "it has no utterances. Check what wrote it.")
    if (width := _count_columns(header, rows)) > MAX_COLUMNS:
        problem = t"the table has over {MAX_COLUMNS:,} columns. Remove the unused ones."
        raise FileError(path, (header or rows[0]).line, problem)
    # With white space as the delimiter, a last column of tokens takes the rest.
    is_spaced = delimiter == WHITE_SPACE
    ends_in_tokens = is_spaced and header and has_name(header.cells[-1], TOKENS_NAMES)
    for line, cells in rows:
        if len(cells) == width:
            continue
        if ends_in_tokens and len(cells) >= width - 1:
            cells[width - 1 :] = [" ".join(cells[width - 1 :])]
        elif any(cells[width:]) or _is_ambiguous_short_row(cells, width, is_spaced):
            problem = (
                t"this row has {len(cells)} column{'s' * (len(cells) > 1)}, and the "
                t"table has {width}. Correct the row, put a header below any title, or "
                t"set {DELIMITER_PARAMETER}."
            )
            raise FileError(path, line, problem)
        cells[:] = (cells + [""] * width)[:width]
    return Table(path, header, rows, delimiter)


def _count_columns(header: Row | None, rows: list[Row]) -> int:
    if header:
        return len(header.cells)
    frequencies = Counter([len(cells) for _, cells in rows])
    return max(frequencies, key=lambda width: (width > 1, frequencies[width], width))


def _is_ambiguous_short_row(cells: list[str], width: int, is_spaced: bool) -> bool:
    """Return whether a row may lack something other than its last, empty cells."""
    if width - len(cells) > MAX_OMITTED_CELLS:
        return True
    if len(cells) > 1:
        return is_spaced
    return " " in cells[0] or cells[0].endswith('"')


def sample_rows(rows: list[Row]) -> list[Row]:
    """Return evenly spaced rows, so that inference takes a bounded time."""
    return rows[:: len(rows) // MAX_SAMPLE_ROWS + 1]


def _find_header(
    path: StrPath, rows: list[Row], delimiter: str, options: TableOptions
) -> int | None:
    if options.header is False:
        return None
    n_filled = [sum(map(bool, row.cells)) for row in rows[:MAX_TITLE_LINES]]
    for index, row in enumerate(rows[:MAX_TITLE_LINES]):
        if not is_named_header(row.cells, delimiter, options):
            continue
        # A title is narrower than the header, or an empty line follows it.
        if (
            index
            and max(n_filled[:index]) >= n_filled[index]
            and rows[index - 1].line + 1 == row.line
            and delimiter != WHITE_SPACE
        ):
            problem = (
                "this header has rows above it. Move it to the top, or leave an empty "
                "line below a title."
            )
            raise FileError(path, row.line, problem)
        return index
    if n_filled[0] == len(rows[0].cells) == 1 and has_name(
        rows[0].cells[0], TOKENS_NAMES
    ):
        return 0 if delimiter == WHITE_SPACE or max(n_filled) == 1 else None
    # pandas leaves the index of a Series unnamed, so that header has one name.
    is_pair = len(rows[0].cells) == 2 and not rows[0].cells[0]
    index = 0 if is_pair else next((i for i, n in enumerate(n_filled) if n > 1), 0)
    if options.header or (options.column_names and len(rows) > 1):
        return index
    is_header = _is_header_by_form(path, rows[index], rows[index + 1 :], delimiter)
    if index and not is_header:
        _reject_title(path, rows[0], rows[index:])
    return index if is_header else None


def _reject_title(path: StrPath, row: Row, rows: list[Row]) -> None:
    """Raise if a first row with one cell is unlike the id of an empty utterance."""
    cell, values = row.cells[0], get_filled_cells(sample_rows(rows), 0)
    if not cell or not values or _is_like_column(cell, values):
        return
    if " " in cell or _is_unlike_column(cell, values):
        problem = (
            t"{cell[:80]!r} could be a title or an utterance. Remove it, put a header "
            t"below it, or pass {Parameter('header', False)}."
        )
        raise FileError(path, row.line, problem)


def _is_header_by_form(
    path: StrPath, row: Row, rows: list[Row], delimiter: str
) -> bool:
    """Return whether a row without two usual names is a header, or raise if unsure."""
    rows = [other for other in sample_rows(rows) if other.cells != row.cells]
    if not rows or len(row.cells) > MAX_COLUMNS:
        return False
    names = row.cells[not row.cells[0] :]
    if names == list(map(str, range(len(names)))):  # pandas' default names.
        return not any(map(is_number, get_filled_cells(rows, not row.cells[0])))
    columns = [
        (cell, values)
        for index, cell in enumerate(row.cells)
        if cell and (values := get_filled_cells(rows, index))
    ]
    if any(_is_like_column(*column) for column in columns):
        return False
    # An id's name counts only in the first column: as a label, "id" is Indonesian.
    if has_name(row.cells[0]) or any(
        has_name(cell) and not has_name(cell, ID_NAMES) for cell in row.cells
    ):
        return True
    n_differences = sum(_is_unlike_column(*column) for column in columns)
    is_kaldi_table = (
        delimiter in (WHITE_SPACE, "\t")
        and get_suffix(path) not in TABLE_SUFFIXES
        and len(row.cells) == 2
        and not any(" " in other.cells[0] for other in rows)
    )
    if n_differences > 1:
        return True
    if is_kaldi_table and not (columns and _is_unlike_column(*columns[0])):
        return False
    if not n_differences and (
        not row.cells[0] or re.search(r"[\d ]", "".join(row.cells))
    ):
        return False
    problem = (
        t"{format_cells(row.cells)} could be a header or an utterance. Pass "
        t"{Parameter('header', True)} or {Parameter('header', False)}."
    )
    raise FileError(path, row.line, problem)


def _is_like_column(cell: str, values: list[str]) -> bool:
    if cell in values or (is_number(cell) and any(map(is_number, values))):
        return True
    if is_file_name(cell) and all(map(is_file_name, values)):
        return True
    if " " in cell:
        words = {word for value in values for word in value[:1000].split()}
        return is_true_for_most(words.__contains__, cell[:1000].split())
    return bool(has_digit(cell)) and mask_digits(cell) in map(mask_digits, values)


def _is_unlike_column(cell: str, values: list[str]) -> bool:
    """Return whether only ``cell`` lacks digits, spaces, a suffix or a repetition."""
    if all(map(is_file_name, values)):
        return not (is_file_name(cell) or has_digit(cell))
    if is_true_for_most(lambda value: " " in value, values):
        return " " not in cell and not any(cell in v[:1000].split() for v in values)
    if len(values) < 2:
        return False
    lacks_digits = all(map(has_digit, values)) and not has_digit(cell)
    is_code = {len(value) for value in values} == {len(cell)}  # Such as "en" and "fr".
    return lacks_digits or (not is_code and min(Counter(values).values()) > 1)


def get_filled_cells(rows: list[Row], index: int) -> list[str]:
    """Return the nonempty cells of a column."""
    return [cells[index] for _, cells in rows if index < len(cells) and cells[index]]


has_digit = re.compile(r"\d").search


def is_file_name(cell: str) -> bool:
    """Return whether a cell ends in a suffix such as ``.wav``."""
    return bool(re.search(r"[^\s.]\.[A-Za-z][A-Za-z\d]{1,4}$", cell[-10:]))


def mask_digits(cell: str) -> str:
    """Return a cell's pattern, which ids such as ``u1`` and ``u20`` share."""
    return re.sub(r"\d+", "\0", cell[:1000])


def format_cells(cells: list[str]) -> str:
    """Return the start of a row, for a message."""
    return repr([cell[:40] for cell in cells[:20]])
