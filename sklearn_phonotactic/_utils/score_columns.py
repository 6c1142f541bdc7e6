"""Matching the column names of a data frame of scores to classes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from .unicode import normalize_text

INTEGER = re.compile(r"([-+]?\d+)(\.0*)?")


@runtime_checkable
class DataFrame(Protocol):
    """A data frame of any library."""

    columns: Any

    def __getitem__(self, key: Any) -> Any: ...


def get_column_names(scores: object) -> list[Any]:
    """Return a data frame's column names, or [] for an array or a default index."""
    names = list(scores.columns) if isinstance(scores, DataFrame) else []
    return [] if names == list(range(len(names))) else names


def normalize_name(name: object) -> str:
    """Return one spelling for any case, spacing, Unicode form or integer format."""
    text = normalize_text(normalize_text(str(name)).casefold())
    return str(int(match[1])) if (match := INTEGER.fullmatch(text)) else text


def match_names(names: Sequence[Any], classes: Sequence[Any]) -> list[Any] | None:
    """Replace each name with the class that it denotes. None if no name denotes one.

    A name that denotes no class is returned as it is. All names may have the same
    prefix and suffix, as in "llr(cs)" and "llr(fr)".
    """
    classes_by_key = defaultdict(list)
    for label in dict.fromkeys(classes):
        classes_by_key[normalize_name(label)].append(label)

    def find_classes(name: object) -> list[Any]:
        labels = classes_by_key.get(normalize_name(name), [])
        if len(labels) > 1:  # The classes differ only in spelling.
            labels = [label for label in labels if str(label) == str(name)]
        return labels

    matches = list(map(find_classes, names))
    if not all(matches) and len(names) > 1:
        keys = list(map(normalize_name, names))
        for label_key in filter(None, classes_by_key):
            for start in re.finditer(f"(?={re.escape(label_key)})", keys[0]):
                prefix = keys[0][: start.start()]
                suffix = keys[0][start.start() + len(label_key) :]
                if all(x.startswith(prefix) and x.endswith(suffix) for x in keys):
                    stems = (x.removeprefix(prefix).removesuffix(suffix) for x in keys)
                    if all(stem_matches := list(map(find_classes, stems))):
                        return [labels[0] for labels in stem_matches]
    if not all(matches) and is_numbered(names):
        return None  # "0", "1", "2" are positions if the classes are 1, 2, 3.
    pairs = zip(matches, names, strict=True)
    return [x[0] if x else name for x, name in pairs] if any(matches) else None


def is_numbered(names: Sequence[Any]) -> bool:
    """Return whether the names only give positions, as "x0", "x1" and "x2" do."""
    prefix = str(names[0]).removesuffix("0") if names else ""
    return all(str(name) == f"{prefix}{index}" for index, name in enumerate(names))
