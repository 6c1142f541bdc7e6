"""Joining utterances to their labels by id."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from os import PathLike
from typing import Any, Literal, NamedTuple

import numpy as np

from .._utils.errors import InputError, Parameter
from .._utils.labels import is_missing_label
from .._utils.protocols import SupportsItems
from ._entries import normalize_id
from ._formats import FORMAT_BY_SUFFIX

type ValuesById = Mapping[Any, Any] | Iterable[tuple[Any, Any]]

MAX_IDS_SHOWN = 10
INPUT_SUFFIXES = {*FORMAT_BY_SUFFIX, ".phn", ".txt"}


@dataclass(frozen=True)
class TableReference:
    """An error message's field for a table. The command line shows its path."""

    index: int

    def __str__(self) -> str:
        return f"Table {self.index + 1}"


def align(
    utterances: ValuesById,
    *tables: ValuesById,
    missing: Literal["raise", "drop"] = "raise",
    extra: Literal["raise", "drop"] = "raise",
) -> tuple[Any, ...]:
    """Put utterances and their labels in one order, by id.

    Parameters
    ----------
    utterances : dict, or iterable of (id, value) pairs
        Transcripts, lattices or recordings, as the readers return them.
    *tables : dict, or iterable of (id, value) pairs
        Languages, speakers or other values, as `read_labels` returns them. A pandas
        Series is also accepted.
    missing : {"raise", "drop"}, default="raise"
        What to do with an utterance that a table lacks, or maps to None or NaN.
    extra : {"raise", "drop"}, default="raise"
        What to do with an id of a table that is not among the utterances.

    Returns
    -------
    ids : list
        The ids, in the order of `utterances`, normalized as the readers' ids are.
    X : list
        Each id's utterance.
    *columns : ndarray of shape (n_utterances,)
        Each id's value, in one array per table.

    Raises
    ------
    ValueError
        If ids are repeated, missing or extra, or no utterance is left.

    See Also
    --------
    read_transcripts, read_lattices, read_audio_list : Read `utterances`.
    read_labels : Read a table.

    Examples
    --------
    >>> from sklearn_phonotactic.io import align
    >>> align({"one": "a b", "two": "b c"}, {"two": "cs", "one": "es"})
    (['one', 'two'], ['a b', 'b c'], array(['es', 'cs'], dtype='<U2'))
    """
    for name, value in ("missing", missing), ("extra", extra):
        if value not in ("raise", "drop"):
            raise ValueError(f"{name} must be 'raise' or 'drop'. Got {value!r}.")
    # Validate the tables first, since the utterances may be slow to read.
    columns = [_to_dict(table, TableReference(i)) for i, table in enumerate(tables)]
    samples = _to_dict(utterances, "The first argument")
    try:
        ids = select_labeled_ids(samples, columns, missing, extra)
    except InputError as error:  # docs/files.md shows the exact type ValueError.
        raise ValueError(*error.args) from None
    arrays = (np.array([column[key] for key in ids]) for column in columns)
    return ids, [samples[key] for key in ids], *arrays


def select_labeled_ids(
    ids: Collection[Any], tables: list[dict[Any, Any]], missing: str, extra: str
) -> list[Any]:
    """Return the ``ids`` that have a value in every table, by the rules of `align`."""
    problems, dropped_ids = t"", set()
    for index, table in enumerate(tables):
        name = TableReference(index)
        missing_ids = [key for key in ids if _is_missing(table.get(key))]
        extra_ids = [key for key in table if key not in ids]
        dropped_ids.update(missing_ids)
        if len(dropped_ids) == len(ids):
            raise InputError(
                t"{name} leaves no utterance. The utterances have {_format_ids(ids)}, "
                t"and the table has {_format_ids(table)}. Use the same ids in both."
            )
        for action, parameter, invalid_ids, absent, dropped in (
            (missing, "missing", missing_ids, "value", "utterances"),
            (extra, "extra", extra_ids, "utterance", "rows"),
        ):
            if invalid_ids and action == "raise":
                problems += t"\n" if problems.interpolations else t""
                problems += (
                    t"{name} has no {absent} for {_format_ids(invalid_ids)}. Add them, "
                    t"or pass {Parameter(parameter, 'drop')} to leave those {dropped} "
                    t"out."
                )
    if problems.interpolations:
        raise InputError(problems)
    return [key for key in ids if key not in dropped_ids]


def map_paths_to_ids(table: dict[str, str], paths: dict[str, str]) -> dict[str, str]:
    """Rename each key that names an utterance's file to that utterance's id.

    ``paths`` has each id's file, or else the id itself. The key with the longest common
    ending wins, so ``es/1.wav`` names ``/data/es/1.wav`` and not ``/data/cs/1.wav``.
    """
    if paths.keys() <= table.keys() and not any("/" in k or "\\" in k for k in table):
        return table
    keys_by_ending = defaultdict(list)
    for key in table:
        parts, suffix = _split_path(key)
        for start, known_suffix in product(range(len(parts)), (suffix, None)):
            keys_by_ending[parts[start:], start == 0, known_suffix].append(key)
    matches = defaultdict(list)
    for utterance_id, path in paths.items():
        parts, suffix = _split_path(path)
        for start, is_whole, known_suffix in product(
            range(len(parts)), (True, False), (suffix, "", None)
        ):
            if keys := keys_by_ending.get((parts[start:], is_whole, known_suffix)):
                if len(keys) == 1:
                    rank = len(parts) - start, known_suffix == suffix
                    matches[keys[0]].append(_Match(rank, is_whole, parts, utterance_id))
                break
    # If the table's directories are those of the files, cs/1 is not es/1.
    all_matches = [match for group in matches.values() for match in group]
    has_directories = any(match.rank[0] > 1 for match in all_matches)
    renamed: dict[str, str] = {}
    used_keys = set()
    for key, group in matches.items():
        best_rank = max(match.rank for match in group)
        best = [match for match in group if match.rank == best_rank]
        is_unique = len({match.parts for match in best}) == 1
        if is_unique and (best[0].is_whole or best_rank[0] > 1 or not has_directories):
            renamed |= {match.utterance_id: table[key] for match in best}
            used_keys.add(key)
    return {k: value for k, value in table.items() if k not in used_keys} | renamed


class _Match(NamedTuple):
    rank: tuple[int, bool]  # The number of common parts; whether the suffix is equal.
    is_whole: bool
    parts: tuple[str, ...]
    utterance_id: str


def _split_path(path: str) -> tuple[tuple[str, ...], str]:
    """Return the directories and the stem, and any suffix of an input file."""
    *directories, name = re.split(r"[/\\]+", path.removeprefix("./"))
    stem, dot, suffix = name.removesuffix(".gz").rpartition(".")
    if (suffix := dot + suffix.lower()) not in INPUT_SUFFIXES:
        stem, suffix = name, ""
    return (*directories, stem), suffix


def _to_dict(argument: Any, name: object) -> dict[Any, Any]:
    pairs: Any = argument.items() if isinstance(argument, SupportsItems) else argument
    is_path = isinstance(pairs, str | PathLike)
    pairs = list(pairs) if isinstance(pairs, Iterable) and not is_path else [None]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError(
            f"{name} must be a dict or (id, value) pairs, as the readers return. Got "
            f"a {type(argument).__name__}."
        )
    pairs = [(normalize_id(k) if isinstance(k, str) else k, v) for k, v in pairs]
    if len(values := dict(pairs)) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        duplicates = _format_ids([key for key, count in counts.items() if count > 1])
        raise ValueError(f"{name} repeats {duplicates}. Rename or remove them.")
    return values


def _is_missing(value: Any) -> bool:
    return not isinstance(value, str) and is_missing_label(value)


def _format_ids(ids: Collection[Any]) -> str:
    shown = [
        *map(repr, list(ids)[:MAX_IDS_SHOWN]),
        *["..."] * (len(ids) > MAX_IDS_SHOWN),
    ]
    return f"{len(ids)} id{'s' * (len(ids) != 1)} ({', '.join(shown)})"
