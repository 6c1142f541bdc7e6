"""Listing files, and reading them with or without gzip."""

import codecs
import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from io import TextIOWrapper
from pathlib import Path
from typing import Any

from .._utils.atomic import StrPath, open_atomic
from .._utils.errors import FileError, InputError, Message, Parameter

type StrPaths = StrPath | Iterable[StrPath]

GZIP_SIGNATURE = b"\x1f\x8b"
INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")  # NUL, or an escaped bad byte.
HEAD_LINES = 50  # Formats are detected from this many nonblank lines.
BLOCK_LENGTH = 1 << 16
MAX_LINE_LENGTH = 32_000_000
# Real text shrinks by a factor of 3 to 30, and one repeated line by about 1,000.
MAX_EXPANSION = 300
MIN_LENGTH_FOR_EXPANSION_LIMIT = 64_000_000
LINE_OVERHEAD = 100  # About the bytes of memory that a parsed line adds.


def list_files(paths: StrPaths) -> list[Path]:
    """Return the given files, and all non-hidden files under the given directories."""
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        path.stat()  # Raises FileNotFoundError with the path.
        if not (descendants := sorted(_walk_files(path), key=_get_natural_sort_key)):
            raise FileError(path, None, "the directory has no files.")
        files += descendants
    if not files:
        raise ValueError("The list of files is empty.")
    return files


def _get_natural_sort_key(path: Path) -> list[tuple[str, int]]:
    """Return a key that sorts digits by value, so that 2 comes before 10."""
    runs = re.findall(r"([^0-9]*)([0-9]*)", os.fspath(path))
    return [(text, int(digits or -1)) for text, digits in runs]


def _walk_files(path: Path, hidden: bool = False) -> Iterator[Path]:
    if not path.is_dir():
        if not hidden:
            yield path
        return
    for child in path.iterdir():
        if not child.name.startswith("."):
            yield from _walk_files(child, hidden)
        elif hidden:
            yield child


def list_hidden_files(paths: Iterable[Path]) -> list[Path]:
    """Return the hidden files and directories that `list_files` leaves out."""
    return sorted(file for path in paths for file in _walk_files(path, hidden=True))


def get_stem(path: Path) -> str:
    """Return a file's name without its suffix, and without ``.gz`` after that."""
    return Path(path.stem if path.suffix.lower() == ".gz" else path).stem


def get_suffix(path: StrPath) -> str:
    """Return a file's suffix in lower case, not counting ``.gz``."""
    name = os.path.basename(path).lower()  # noqa: PTH119 (pathlib is slow per file)
    return os.path.splitext(name.removesuffix(".gz"))[1]  # noqa: PTH122


@contextmanager
def open_bytes(path: StrPath) -> Iterator[Any]:
    """Open a file for reading, gzipped or not."""
    with Path(path).open("rb") as file:
        try:
            is_gzip = file.peek(2).startswith(GZIP_SIGNATURE)
            yield gzip.GzipFile(fileobj=file) if is_gzip else file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            problem = f"the gzip data is truncated or damaged ({error}). Copy it again."
            raise FileError(path, None, problem) from None


@contextmanager
def open_text_output(path: StrPath) -> Iterator[Any]:
    """Write UTF-8 text atomically, gzipped if the suffix is ``.gz``."""
    is_gzip = Path(path).suffix.lower() == ".gz"
    with (
        open_atomic(path) as file,
        # An empty name and mtime=0 in the gzip header make the output reproducible.
        gzip.GzipFile("", "wb", 6, file, 0) if is_gzip else nullcontext(file) as stream,
    ):
        yield codecs.getwriter("utf-8")(stream)


def iter_numbered_lines(
    path: StrPath, strip: bool = True, encoding: str | None = None
) -> Iterator[tuple[int, str]]:
    """Yield each nonblank line without its line end, with its number from 1.

    ``encoding`` is None, and the file UTF-8, for a reader without that parameter.
    """
    for first_number, block in _iter_line_blocks(path, encoding):
        is_plain = block.isascii() and "\0" not in block
        for number, line in enumerate(block.split("\n"), first_number):
            if not (is_plain or (line.isascii() and "\0" not in line)):
                if INVALID_CHARACTER.search(line):
                    raise FileError(path, number, _explain_encoding(encoding))
                line = line.lstrip("\ufeff")  # Concatenation leaves inner BOMs.
            if stripped := line.strip():
                yield number, stripped if strip else line


def _iter_line_blocks(path: StrPath, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Yield whole lines in nonblank blocks, each with the number of its first line."""
    line_number, expanded_length = 1, 0
    with open_bytes(path) as file, _decode_stream(file, encoding) as text:
        while True:
            try:
                block = text.read(BLOCK_LENGTH)
                line_start = block.rfind("\n") + 1
                block += text.readline(MAX_LINE_LENGTH + 1)
            except UnicodeError:
                raise FileError(path, None, _explain_encoding(encoding)) from None
            if not block:
                return
            if len(block) - block.endswith("\n") - line_start > MAX_LINE_LENGTH:
                problem = (
                    f"the line is longer than {MAX_LINE_LENGTH:,} characters. If this "
                    "is the right file, split the line."
                )
                raise FileError(path, line_number + block.count("\n", 0, -1), problem)
            n_lines = block.count("\n")
            if not block.isspace():
                expanded_length += len(block) + LINE_OVERHEAD * n_lines
                _check_expansion(file, expanded_length, path, line_number)
                yield line_number, block
            line_number += n_lines


def _check_expansion(file: Any, length: int, path: StrPath, line: int) -> None:
    """Raise FileError if a small gzip file is about to fill the memory."""
    if length <= MIN_LENGTH_FOR_EXPANSION_LIMIT or not isinstance(file, gzip.GzipFile):
        return
    compressed: Any = file.fileobj
    if compressed.seekable() and length > MAX_EXPANSION * compressed.tell():
        problem = (
            f"the gzip data expands to over {MAX_EXPANSION} times its size. If this is "
            "the right file, decompress it first."
        )
        raise FileError(path, line, problem)


def _decode_stream(file: Any, encoding: str | None) -> TextIOWrapper:
    try:
        return TextIOWrapper(file, encoding or "utf-8", "surrogateescape")
    except LookupError:
        parameter = Parameter("encoding", encoding)
        raise InputError(t"{parameter} is not a known text encoding.") from None


def _explain_encoding(encoding: str | None) -> Message:
    name = (encoding or "utf-8").upper()
    problem = t"this is not {name} text. If it is the right file, save it as {name}"
    if encoding is None:
        return t"{problem}."
    return t"{problem}, or set {Parameter('encoding')}, such as to cp1252 or utf-16."
