"""Reading transcripts of any format."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from os import PathLike
from pathlib import Path

from .._utils.errors import FileError, Parameter
from ._columns import KALDI_FORMAT, TableColumns
from ._ctm import add_channels_to_ids, parse_ctm
from ._delimited import COMMENT_PREFIX, TABLE_SUFFIXES, WHITE_SPACE
from ._entries import Entry, NumberedLine, index_by_id, parse_kaldi_table
from ._files import (
    HEAD_LINES,
    StrPaths,
    get_stem,
    get_suffix,
    iter_numbered_lines,
    list_files,
)
from ._formats import TRANSCRIPT_SUFFIXES, FileFormat, detect_transcript_format
from ._htk_labels import parse_htk
from ._table import (
    TOKENS_NAMES,
    DelimitedLines,
    TableOptions,
    find_delimiter,
    has_name,
    is_named_header,
    parse_table,
)
from ._textgrid import get_textgrid_encoding, parse_textgrid
from ._timed_labels import detect_timed_layout, parse_timed_labels
from ._token_table import TOKEN_TABLE_HEADER

FORMATS = ["kaldi", "htk", "ctm", "plain", "table", "textgrid"]
TIMED_FORMAT = "timed tokens"
# A master label file, integer times, quotes or octal codes.
HTK_SYNTAX = re.compile(r'^#!MLF|^\d+\s+\d{3,}\s|"\S*"|\\\d{3}')
# What `ali-to-phones --write-lengths` writes: each phone with its number of frames.
PHONE_LENGTHS = re.compile(r"(\S+ \d+( ; \S+ \d+)*+)?")
# A word, but not one of Kaldi's position-dependent phones.
LABEL = re.compile(r"[^\W\d]\S+(?<!_[BES])")
MIN_UTTERANCES_PER_LABEL = 3
MAX_UTTERANCES_CHECKED = 500


def read_transcripts(
    path: StrPaths,
    *,
    format: str | None = None,
    tokens_column: str | int | None = None,
    id_column: str | int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    tier: str | None = None,
) -> dict[str, str]:
    r"""Read token strings from tables, or from Kaldi, HTK, CTM or Praat files.

    Parameters
    ----------
    path : path, or list of paths
        Files, gzipped or not, or directories, which are read recursively.
    format : {"kaldi", "htk", "ctm", "plain", "table", "textgrid"}, default=None
        None detects all but "plain" from each file's suffix and first lines, and
        rejects what looks like another kind of file. It also detects one token on each
        line with its times in seconds, as Audacity exports them.

        - "kaldi": on each line an id, then its tokens.
        - "htk": a master label file, or one utterance's label file. The id is the label
          file's name without directory or suffix. The lowest level of the first
          alternative is read.
        - "ctm": tokens are put in order of time, without their ``;`` tags, and the
          first alternative is read. The id is the recording's name. If any recording
          has several channels, every id is ``recording-channel``.
        - "plain": a file holds only the tokens of one utterance, and is named after it.
        - "table": CSV or TSV, with an utterance in each row. Without a column of ids,
          the rows of ``train.tsv`` are ``train-0``, ``train-1`` and so on.
        - "textgrid": one tier of a Praat file, which is named after it. This needs the
          ``praat`` extra.
    tokens_column : str or int, default=None
        A table's column of tokens, by name or by index from 0. None takes the one with
        a name such as "phones" or "text", or else the one with spaces in its cells.
    id_column : str or int, default=None
        A table's column of ids, as in `read_labels`.
    header : bool, default=None
        Whether a row of a table names the columns. None infers it.
    delimiter : str, default=None
        A table's delimiter. None detects it.
    encoding : str, default="utf-8"
        The files' text encoding, such as "cp1252" or "utf-16".
    tier : str, default=None
        The name of a tier in a TextGrid or in a table of timed tokens. None takes the
        only tier, or the only one with a name such as "phones".

    Returns
    -------
    transcripts : dict of str to str
        Each utterance's tokens between single spaces, in the order of the files. An
        utterance without tokens is the empty string.

    Raises
    ------
    ValueError
        If a file is malformed, ambiguous or no transcript, or an id occurs twice.

    See Also
    --------
    align : Join the transcripts to their labels.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_phonotactic.io import read_transcripts
    >>> with TemporaryDirectory() as directory:
    ...     _ = Path(directory, "one.rec").write_text("0 9000 pau\n9000 15000 a:\n")
    ...     read_transcripts(directory)
    {'one': 'pau a:'}
    """
    if format not in (None, *FORMATS):
        raise ValueError(f"format must be None or in {FORMATS}. Got {format!r}.")
    options = TableOptions(
        id_column, tokens_column, header=header, delimiter=delimiter, encoding=encoding
    )
    return TranscriptReader(format, options, tier).read_paths(path)


class TranscriptReader:
    """Reads transcripts, and keeps the ``tables`` among them for their labels."""

    def __init__(
        self, format: str | None, options: TableOptions, tier: str | None
    ) -> None:
        self.format, self.options, self.tier = format, options, tier
        self.tables: list[TableColumns] = []

    def read_paths(self, path: StrPaths) -> dict[str, str]:
        """Return the transcripts by id."""
        paths = [path] if isinstance(path, str | PathLike) else list(path)
        if not paths:
            raise ValueError("The list of files is empty.")
        entries = [entry for p in paths for entry in self._read_files(list_files(p))]
        return index_by_id(add_channels_to_ids(entries), paths[0])

    def _read_files(self, files: list[Path]) -> Iterator[Entry]:
        """Read one file, or the files of one directory, which must share a format."""
        first_format = first_file = None
        entries_by_file = {}
        for file in files:
            file_format, entries = self._open_file(file)
            if file_format and not first_format:
                first_format, first_file = file_format, file
            # Without this check, any README would parse as a Kaldi table.
            if file_format and file_format != first_format:
                problem = (
                    f"this looks like format '{file_format}', and {first_file} like "
                    f"'{first_format}'. Glob the directory's transcripts, as in *.rec."
                )
                raise FileError(file, None, problem)
            entries_by_file[file] = list(entries)
        for file, entries in entries_by_file.items():
            if not entries and first_format in (TIMED_FORMAT, FileFormat.HTK):
                yield Entry(get_stem(file), "", file, None)
            yield from entries

    def _open_file(self, path: Path) -> tuple[str | None, Iterable[Entry]]:
        """Return a file's format, which an empty file may lack, and its entries."""
        options, file_format, encoding = (
            self.options,
            self.format,
            self.options.encoding,
        )
        if (file_format or get_suffix(path)[1:]) == FileFormat.TEXTGRID:
            encoding = get_textgrid_encoding(path, encoding)
        lines = iter_numbered_lines(path, strip=False, encoding=encoding)
        head = list(islice(lines, HEAD_LINES))
        lines = chain(head, lines)
        if file_format == FileFormat.TABLE or options.tokens_column is not None:
            source = find_delimiter(path, lines, options)
            if _is_single_column(source, options):
                source = source._replace(delimiter="\t")
            return FileFormat.TABLE, self._parse_table(source)
        if not file_format:
            if not head and get_suffix(path) not in TRANSCRIPT_SUFFIXES:
                return None, []
            # Rows of integer tokens could otherwise be taken for timed labels.
            if head and TOKEN_TABLE_HEADER.fullmatch(head[0][1]):
                source = find_delimiter(path, lines, options)
                return FileFormat.KALDI, self._parse_table(source)
            file_format = detect_transcript_format(path, head)
            is_htk = file_format == FileFormat.HTK
            if (
                file_format == FileFormat.KALDI
                or (is_htk and not any(HTK_SYNTAX.search(line) for _, line in head))
            ) and (layout := detect_timed_layout(head)):
                name = file_format if is_htk else TIMED_FORMAT
                return name, parse_timed_labels(path, lines, layout, self.tier)
            if file_format == FileFormat.KALDI:
                source = find_delimiter(path, lines, options)
                if self._is_table(source):
                    entries = list(self._parse_table(source))
                    if self.tables[-1].has_only_tokens and not self.tables[-1].header:
                        _reject_label_column(entries)
                    return file_format, entries
                lines = source.lines
        lines = ((number, line.strip()) for number, line in lines)
        match file_format:
            case FileFormat.HTK:
                return file_format, parse_htk(path, lines)
            case FileFormat.CTM:
                return file_format, parse_ctm(path, lines)
            case FileFormat.TEXTGRID:
                return file_format, [parse_textgrid(path, lines, self.tier)]
            case FileFormat.PLAIN:
                text = " ".join(" ".join(line.split()) for _, line in lines)
                return file_format, [Entry(get_stem(path), text, path, None)]
        entries = _parse_kaldi_text(path, lines)
        if not self.format:
            _reject_missing_ids(entries)
            _reject_label_column(entries)
        return file_format, entries

    def _is_table(self, source: DelimitedLines) -> bool:
        options = self.options
        if source.delimiter != WHITE_SPACE or options.header or options.column_keys:
            return True
        lines = [x for _, x in source.head if not x.startswith(COMMENT_PREFIX)]
        if lines and is_named_header(lines[0].split(), WHITE_SPACE, options):
            return True
        if get_suffix(source.path) not in TABLE_SUFFIXES or not lines:
            return False
        if has_name(lines[0], TOKENS_NAMES):
            return True
        if get_suffix(source.path) == ".csv":
            problem = (
                t"this table has one column and no header. Add the header 'text', set "
                t"{Parameter('delimiter')}, or pass {KALDI_FORMAT}."
            )
            raise FileError(source.path, source.head[0][0], problem)
        return False

    def _parse_table(self, source: DelimitedLines) -> Iterator[Entry]:
        table = TableColumns(parse_table(source, self.options), self.options)
        self.tables.append(table)
        return table.iter_tokens()


def _is_single_column(source: DelimitedLines, options: TableOptions) -> bool:
    """Return whether each line of a table is only an utterance's tokens."""
    if source.delimiter != WHITE_SPACE or options.delimiter or not source.head:
        return False
    rows = [line.split() for _, line in source.head]
    widths = set(map(len, rows))
    if widths in ({2}, {3}) or is_named_header(rows[0], WHITE_SPACE, options):
        return False  # Spaces may separate the tokens, the labels and the ids.
    if options.column_keys:
        return options.column_keys == [0] and options.tokens_column == 0
    return max(widths) > 2 and len({row[0] for row in rows}) < len(rows)


def _reject_missing_ids(entries: list[Entry]) -> None:
    """Raise if the first fields repeat and are also tokens, so they are not ids."""
    sample = entries[:MAX_UTTERANCES_CHECKED]
    ids = {entry.id for entry in sample}
    tokens = (token for entry in sample for token in entry.value.split())
    if 2 * len(ids) < len(sample) and not ids.isdisjoint(tokens):
        problem = (
            t"the lines seem to start with tokens, not with ids. Add the ids, or pass "
            t"{Parameter('format', 'table')} to number the lines."
        )
        raise FileError(sample[0].path, sample[0].line, problem)


def _parse_kaldi_text(path: Path, lines: Iterable[NumberedLine]) -> list[Entry]:
    entries = [
        Entry(entry.id, " ".join(entry.value.split()), path, entry.line)
        for entry in parse_kaldi_table(path, lines)
    ]
    if all(PHONE_LENGTHS.fullmatch(entry.value) for entry in entries) and any(
        " ; " in entry.value for entry in entries
    ):
        return [e._replace(value=" ".join(e.value.split()[::3])) for e in entries]
    return entries


def _reject_label_column(entries: list[Entry]) -> None:
    """Raise if the first or last tokens are a few words that occur nowhere else."""
    sample = entries[:: len(entries) // MAX_UTTERANCES_CHECKED + 1]
    if len(sample) < 2 * MIN_UTTERANCES_PER_LABEL or not all(x.value for x in sample):
        return
    first = [entry.value.partition(" ")[::2] for entry in sample]
    last = [entry.value.rpartition(" ")[::-2] for entry in sample]
    for position, pairs in ("first", first), ("last", last):
        labels, texts = {label for label, _ in pairs}, {text for _, text in pairs}
        if (
            1 < len(labels) <= len(pairs) / MIN_UTTERANCES_PER_LABEL
            and 2 * len(texts) > len(pairs)
            and all(map(LABEL.fullmatch, labels))
            and _collect_words(labels).isdisjoint(_collect_words(texts))
        ):
            problem = (
                t"the {position} tokens, such as {sorted(labels)[:5]}, occur nowhere "
                t"else, so they look like labels. Put tabs only between the columns, "
                t"or pass {KALDI_FORMAT} if they are tokens."
            )
            raise FileError(sample[0].path, sample[0].line, problem)


def _collect_words(texts: Iterable[str]) -> set[str]:
    """Return the tokens without the capital and punctuation that a sentence adds."""
    tokens = {token for text in texts for token in text.split()}
    return {(x.lower() if x.istitle() else x).rstrip(".!?") for x in tokens}
