"""HTK's label files and master label files."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from .._utils.errors import FileError, Parameter
from ._entries import Entry, NumberedLine, is_number
from ._files import get_stem, get_suffix

MLF_HEADER = "#!MLF!#"
# A quote that is not closed is part of the name, as in 'em or SAMPA's "a.
FIELD = re.compile(r"""(["'])((?:\\.|(?!\1)[^\\])+)\1(?!\S)|((?:\\.|\S)+)""")
ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
WINDOWS_SEPARATOR = re.compile(r"""\\(?![23][0-7]{2}|["' ])""")
LABEL_FILE = re.compile(r".*\.(lab|rec)\"?", re.IGNORECASE)


def parse_htk(path: Path, lines: Iterable[NumberedLine]) -> Iterator[Entry]:
    """Yield the utterances of a master label file, or the one of a label file."""
    lines = iter(lines)
    first_line = next(lines, None)
    if first_line and first_line[1] == MLF_HEADER:
        yield from _parse_mlf(path, lines)
        return
    if get_suffix(path) == ".mlf":
        problem = f"a master label file starts with {MLF_HEADER}. Add that line."
        raise FileError(path, first_line[0] if first_line else None, problem)
    labels = list(chain([first_line] if first_line else [], lines))
    if labels and labels[-1][1] == ".":  # An excerpt of a master label file.
        labels.pop()
    fields = labels[0][1].split() if len(labels) == 1 else []
    if len(fields) > 1 and not any(map(is_number, fields[:2])):
        raise FileError(
            path,
            labels[0][0],
            t"HTK has one label on each line, and this file's only line has several. "
            t"If they are the utterance's tokens, pass {Parameter('format', 'plain')}.",
        )
    yield Entry(get_stem(path), _parse_labels(path, get_stem(path), labels), path, None)


def _parse_mlf(path: Path, lines: Iterator[NumberedLine]) -> Iterator[Entry]:
    for start_line, pattern in lines:
        if pattern == MLF_HEADER:  # Concatenated files.
            continue
        utterance_id, labels = _parse_id(path, start_line, pattern), []
        for numbered_line in lines:
            if numbered_line[1] == ".":
                break
            labels.append(numbered_line)
        else:
            problem = "no line with '.' ends it. Add one, or copy the file again."
            raise FileError(path, start_line, problem, utterance_id)
        yield Entry(
            utterance_id, _parse_labels(path, utterance_id, labels), path, start_line
        )


def _parse_id(path: Path, line_number: int, pattern: str) -> str:
    if re.search(r"[\"\s][-=]>", pattern):
        problem = (
            "this line points to label files elsewhere, and pointers are not followed. "
            "Pass their directory instead."
        )
        raise FileError(path, line_number, problem)
    if quoted := re.fullmatch(r"""(["'])(.+)\1""", pattern):
        pattern = quoted[2]
    file = _decode_text(WINDOWS_SEPARATOR.sub("/", pattern), path, line_number)
    stem = get_stem(Path(file.rpartition("/")[2].lstrip("*")))
    if not (quoted or re.fullmatch(r'[^\s"]+\.[a-zA-Z]\w*', pattern)):
        problem = f'expected a name such as "*/id.lab". Correct {pattern[:80]!r}.'
        raise FileError(path, line_number, problem)
    if not stem or stem[0] == "." or "*" in stem or "?" in stem:
        problem = f"{pattern[:80]!r} can match many utterances. Name each in full."
        raise FileError(path, line_number, problem)
    return stem


def _parse_labels(path: Path, utterance_id: str, labels: list[NumberedLine]) -> str:
    """Parse lines of ``[start [end]] name [score] {auxiliary [score]} [comment]``."""
    tokens, expected_n_times = [], None
    for line_number, line in labels:
        if line == "///":
            break
        fields = line.split(None, 3)
        n_times = 0
        while n_times < min(2, len(fields) - 1) and (
            fields[n_times].isdigit() or is_number(fields[n_times])
        ):
            n_times += 1
        token, problem = fields[n_times], None
        if token[0] in "\"'" or "\\" in token:
            field = FIELD.match(line.split(None, n_times)[-1])
            assert field
            token = _decode_text(field[2] or field[3], path, line_number)
            if token.split() != [token]:
                problem = (
                    f"the label {token[:80]!r} has a space, so it is not one token. "
                    "Rename it, or write a backslash that ends a label as \\\\."
                )
        if expected_n_times is None:
            expected_n_times = n_times
        if n_times == 0 and (line == MLF_HEADER or LABEL_FILE.fullmatch(token)):
            problem = (
                "a new utterance starts inside another. End each with a line with '.', "
                f"and start the file with {MLF_HEADER}."
            )
        elif n_times != expected_n_times or (n_times == 1 and is_number(fields[1])):
            problem = (
                f"expected a label with the same times as the others, as in '0 900000 "
                f"pau'. Correct {line[:80]!r}, or remove any header above it."
            )
        if problem:
            raise FileError(path, line_number, problem, utterance_id)
        tokens.append(token)
    return " ".join(tokens)


def decode_htk_escapes(value: bytes) -> bytes:
    """Replace backslash escapes and octal codes."""
    return ESCAPE.sub(
        lambda code: bytes([int(code[1], 8)]) if len(code[1]) == 3 else code[1], value
    )


def _decode_text(text: str, path: Path, line_number: int) -> str:
    try:
        return decode_htk_escapes(text.encode()).decode()
    except UnicodeDecodeError:
        problem = f"the octal codes in {text[:80]} are not UTF-8. Convert the labels."
        raise FileError(path, line_number, problem) from None
