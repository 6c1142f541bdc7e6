"""Values keyed by utterance id, and Kaldi's text tables, which list them."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._utils.atomic import StrPath
from .._utils.errors import FileError, Message
from .._utils.unicode import normalize_text

type NumberedLine = tuple[int, str]

# Stricter than float(), which accepts the labels "nan" and "inf".
NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
is_number = re.compile(NUMBER).fullmatch


class Entry(NamedTuple):
    """One utterance's value, with the file and the line that it was read from."""

    id: str
    value: Any
    path: StrPath
    line: int | None
    channel: str | None = None

    def make_error(self, problem: Message) -> FileError:
        """Return an error with this entry's file, line and id."""
        return FileError(self.path, self.line, problem, self.id)


def normalize_id(text: str) -> str:
    """Return the spelling in which ids are compared: NFC, no invisible characters."""
    return normalize_text(text)


def parse_kaldi_table(path: StrPath, lines: Iterable[NumberedLine]) -> Iterator[Entry]:
    """Yield each line's first field as the id, and the rest of it as the value."""
    for line_number, line in lines:
        utterance_id, *rest = line.split(maxsplit=1)
        if utterance_id != "#":
            yield Entry(utterance_id, "".join(rest), path, line_number)


def index_by_id(entries: Iterable[Entry], path: StrPath) -> dict[str, Any]:
    """Return the values by normalized id. Raise FileError for a duplicate or none."""
    entry_by_id: dict[str, Entry] = {}
    for entry in entries:
        if (
            first := entry_by_id.setdefault(normalize_text(entry.id), entry)
        ) is not entry:
            line = "" if first.line is None else f", line {first.line}"
            raise entry.make_error(
                f"this id is also in {os.fspath(first.path)}{line}. Rename or remove "
                "one of them."
            )
    if not entry_by_id:
        raise FileError(path, None, "it has no utterances. Check what wrote it.")
    return {key: entry.value for key, entry in entry_by_id.items()}


def merge_by_id(files: Iterable[tuple[StrPath, dict[str, Any]]]) -> dict[str, Any]:
    """Merge the values of several files. Raise FileError if two share an id."""
    entries = (
        Entry(*item, path, None) for path, values in files for item in values.items()
    )
    return index_by_id(entries, "The input")
