"""Tables of labels, of groups and of token replacements."""

import re
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from .._utils.atomic import StrPath
from .._utils.errors import FileError, Parameter
from .._utils.labels import explain_spellings, find_spelling_variants, is_missing_label
from ._columns import TableColumns
from ._delimited import (
    QUOTED_CELL,
    TABLE_SUFFIXES,
    WHITE_SPACE,
    make_split_error,
    split_rows,
)
from ._entries import Entry, index_by_id
from ._files import HEAD_LINES, get_suffix, iter_numbered_lines
from ._formats import reject_other_formats
from ._table import (
    GROUP_NAMES,
    TOKENS_NAMES,
    TableOptions,
    find_delimiter,
    format_cells,
    has_name,
    normalize_name,
    parse_table,
)

TOKEN_MAP_HEADER = re.compile(
    r"(from|old|source|original|token|phone)\w* (to|new|target|replacement|mapped)\w*"
)
# Unlike the entries "# sil" and "# <space>".
ONE_WORD_COMMENT = re.compile(r"\s*# +([^\W\d_]{4}|[-=#*]{2})\S*\s*")


def read_labels(
    path: StrPath,
    *,
    column: str | int | None = None,
    id_column: str | int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    missing: Literal["raise", "drop"] = "raise",
) -> dict[str, str]:
    r"""Read one value per utterance from a Kaldi-style, CSV or TSV table.

    If the layout is ambiguous, the error names the parameter to pass.

    Parameters
    ----------
    path : path
        A table such as ``utt2lang``, ``utt2spk`` or ``labels.csv``, gzipped or not.
    column : str or int, default=None
        The labels' column, by name or by index from 0. None takes the one with a name
        such as "label" or "language", or the only one besides the ids and the tokens.
    id_column : str or int, default=None
        The ids' column. None takes the one with a name such as "id" or "path", or else
        the one with distinct values. A table of only tokens and labels has none, and
        its rows are numbered as `read_transcripts` numbers them.
    header : bool, default=None
        Whether a row names the columns. None infers it from the usual names, and from
        whether the first row resembles the others.
    delimiter : str, default=None
        One character, where " " stands for any white space. None detects tabs, commas,
        semicolons, vertical bars or white space.
    encoding : str, default="utf-8"
        The file's text encoding, such as "cp1252" or "utf-16".
    missing : {"raise", "drop"}, default="raise"
        What to do with a row whose label is empty, or is a marker such as ``#N/A``.

    Returns
    -------
    labels : dict of str to str
        Each id's label, in the order of the file. Ids and labels are in Unicode's NFC,
        without invisible characters.

    Raises
    ------
    ValueError
        If the table is ambiguous or malformed, a label is missing, two labels differ
        only in case or a final full stop, or an id occurs twice.

    See Also
    --------
    align : Join the labels to the utterances.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_phonotactic.io import read_labels
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "labels.csv")
    ...     _ = path.write_text("id;voice;language\none;Ana;es\ntwo;Jan;cs\n")
    ...     read_labels(path), read_labels(path, column="voice")
    ({'one': 'es', 'two': 'cs'}, {'one': 'Ana', 'two': 'Jan'})
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop'. Got {missing!r}.")
    options = TableOptions(
        id_column,
        label_column=column,
        header=header,
        delimiter=delimiter,
        encoding=encoding,
    )
    table = read_table(path, options)
    index = table.find_labels()
    # Speakers and tokens may differ in case alone.
    name = table.names[index] if table.names else Path(path).name.partition("2")[2]
    is_class = not has_name(name.removesuffix(".gz"), [*GROUP_NAMES, *TOKENS_NAMES])
    return index_labels(table.iter_cells(index), path, missing, is_class)


def read_table(
    path: StrPath, options: TableOptions, needs_ids: bool = False
) -> TableColumns:
    """Read a table of labels or groups."""
    lines = iter_numbered_lines(path, strip=False, encoding=options.encoding)
    head = list(islice(lines, HEAD_LINES))
    source = find_delimiter(path, chain(head, lines), options)
    is_detected = not options.delimiter and get_suffix(path) not in TABLE_SUFFIXES
    reject_other_formats(path, head, "a table of labels")
    if is_detected and source.delimiter in ",;|":
        pair = re.compile(rf"\s*\S*[^\s{source.delimiter}]\s+\S+\s*")
        if all(pair.fullmatch(line) for _, line in head):
            raise make_split_error(path, head[0][1], source.delimiter)
    table = parse_table(source, options)
    if len(table.rows[0].cells) < 2:
        problem = (
            t"expected an id and a label. Add it, or set {Parameter('delimiter')}."
        )
        raise FileError(path, table.rows[0].line, problem)
    return TableColumns(table, options, needs_ids)


def index_labels(
    entries: Iterable[Entry], path: StrPath, missing: str, is_class: bool = True
) -> dict[str, str]:
    """Return the labels by id. With ``is_class``, each must have one spelling."""
    entries = list(entries)
    labels = index_by_id(entries, path)
    first_entries = {entry.value: entry for entry in reversed(entries)}
    if markers := set(filter(is_missing_label, first_entries)):
        labels = {key: label for key, label in labels.items() if label not in markers}
        if missing == "raise" or not labels:
            entry = next(entry for entry in entries if entry.value in markers)
            state = f"{entry.value!r}, a missing value" if entry.value else "empty"
            drop = t", or pass {Parameter('missing', 'drop')}" if labels else t""
            raise entry.make_error(
                t"the label is {state}, in {len(entries) - len(labels):,} of "
                t"{len(entries):,} rows. Fill it in{drop}."
            )
    if is_class and (
        variants := find_spelling_variants(first_entries.keys() - markers)
    ):
        first, *_, last = sorted(
            (first_entries[label] for label in variants), key=entries.index
        )
        raise last.make_error(
            f"{explain_spellings(variants)} {first.value!r} is in line {first.line}."
        )
    return labels


def read_token_map(path: StrPath, encoding: str = "utf-8") -> dict[str, str]:
    """Read a token and its replacement from each row."""
    lines = list(iter_numbered_lines(path, strip=False, encoding=encoding))
    entries = [(n, line) for n, line in lines if not line.lstrip().startswith("#")]
    source = find_delimiter(path, entries, TableOptions(header=False))
    delimiter = source.delimiter
    # Tokens have no spaces, so spaces and tabs can be mixed, unless cells are quoted.
    cells = [cell.strip() for _, line in entries for cell in line.split("\t")]
    if delimiter == "\t" and not any(map(QUOTED_CELL.fullmatch, cells)):
        delimiter = WHITE_SPACE
    # "#" is also a token, so a line that starts with it is an entry if it is a pair.
    separator = r"\s+" if delimiter == WHITE_SPACE else rf"\s*[{delimiter}]\s*"
    is_pair = re.compile(rf"\s*#[^\s,;]*{separator}\S+\s*").fullmatch
    tokens = {token for _, line in entries for token in line.split()}
    pairs = [
        (number, line)
        for number, line in lines
        if is_pair(line)
        and (line.split()[-1] in tokens or not ONE_WORD_COMMENT.fullmatch(line))
    ]
    entries = [(n, re.sub(r"(?<=\S)\s+#\s+\S.*", "", x)) for n, x in source.lines]
    token_map: dict[str, str] = {}
    for line, cells in split_rows(path, sorted(entries + pairs), delimiter):
        old, new, *others = [*cells, ""]
        header = f"{normalize_name(old)} {normalize_name(new)}"
        if not token_map and TOKEN_MAP_HEADER.fullmatch(header):
            continue
        is_valid = not any(others) and len(old.split()) == len(new.split()) == 1
        if not is_valid or token_map.setdefault(old, new) != new:
            problem = (
                "expected a token not yet listed, then its replacement. Correct "
                f"{format_cells(cells)}, or start a comment with '# '."
            )
            raise FileError(path, line, problem)
    if not token_map:
        raise FileError(path, None, "it lists no token and replacement. Add them.")
    return token_map
