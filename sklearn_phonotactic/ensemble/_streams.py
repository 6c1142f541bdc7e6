"""The input of `FusionClassifier`: several streams of the same utterances."""

from collections.abc import Mapping, Sequence
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from .._utils.folds import hash_matrix_rows
from .._utils.labels import is_missing_label
from .._utils.score_columns import DataFrame, get_column_names
from .._utils.tokens import list_samples
from .._utils.upstream import safe_indexing

type Column = str | int | list[str] | list[int]


class Streams:
    """The stream of each member: a list, a matrix or a data frame of utterances."""

    def __init__(
        self, by_name: dict[str, Any], column_names: dict[str, list[Any]]
    ) -> None:
        self.by_name, self.column_names = by_name, column_names
        row_counts = {name: count_rows(stream) for name, stream in by_name.items()}
        if len(set(row_counts.values())) > 1:
            raise ValueError(
                f"The streams have different numbers of utterances: {row_counts}. "
                "Align them, with None for a missing utterance."
            )
        self.shape = (max(row_counts.values()),)
        if not len(self):
            raise ValueError("Found no utterances. Pass at least one.")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: NDArray) -> Streams:
        by_name = {name: select_rows(x, rows) for name, x in self.by_name.items()}
        return Streams(by_name, self.column_names)


def read_streams(X: Any, columns: Mapping[str, Column]) -> Streams:
    """Select each member's column from a data frame, a dict or a list of rows."""
    if isinstance(X, Streams):
        return X
    if not isinstance(X, DataFrame | Mapping):
        X = _transpose_rows(X)
    available = list(X.columns if isinstance(X, DataFrame) else X)
    cache: dict[Any, Any] = {}  # Two members may share a generator.

    def read_column(key: Any) -> Any:
        if available.count(key) != 1:
            raise ValueError(
                f"X must have one column {key!r}. Its columns are {available[:20]}."
            )
        if key not in cache:
            is_matrix = issparse(X[key]) or getattr(X[key], "ndim", 1) == 2
            is_table = is_matrix or isinstance(X[key], DataFrame)
            cache[key] = X[key] if is_table else list_samples(X[key])
        return cache[key].tocsr() if issparse(cache[key]) else cache[key]

    def read_stream(column: Column) -> Any:
        if not isinstance(column, list):
            return read_column(column)
        values = list(map(read_column, column))
        return X[column] if isinstance(X, DataFrame) else np.column_stack(values)

    by_name = {name: read_stream(column) for name, column in columns.items()}
    column_names = {name: get_column_names(x) for name, x in by_name.items()}
    for name, column in columns.items():
        if isinstance(column, list) and all(isinstance(key, str) for key in column):
            column_names[name] = column
    return Streams(by_name, column_names)


def count_rows(stream: Any) -> int:
    """Return the number of utterances."""
    return len(stream) if isinstance(stream, list) else stream.shape[0]


def select_rows(stream: Any, rows: NDArray) -> Any:
    """Return the utterances at ``rows``. Counts keep their layout."""
    return stream[rows] if issparse(stream) else safe_indexing(stream, rows)


def find_nonempty(stream: Any) -> NDArray:
    """Return whether each utterance is not missing, blank or without any count."""
    if issparse(stream):
        return stream.count_nonzero(axis=1) > 0
    return np.array([not _is_empty(x) for x in _to_rows(stream)], bool)


def hash_rows(stream: Any) -> NDArray:
    """Return a number for each utterance, which is equal for duplicates."""
    is_numeric = isinstance(stream, np.ndarray) and not stream.dtype.hasobject
    if is_numeric or issparse(stream):
        return hash_matrix_rows(stream)
    return np.fromiter(map(_hash_sample, _to_rows(stream)), float)


def _transpose_rows(X: Any) -> dict[Any, list[Any]]:
    rows = [] if issparse(X) else list_samples(X)
    if rows and all(isinstance(row, Mapping) for row in rows):
        keys = dict.fromkeys(key for row in rows for key in row)
        return {key: [row.get(key) for row in rows] for key in keys}
    is_row = [isinstance(row, list | tuple | np.ndarray) for row in rows]
    if not all(is_row) or len(set(map(len, rows))) != 1:
        raise ValueError(
            "X must be a data frame, a dict of columns, or a list of rows that are all "
            f"dicts or all tuples of one length. Got a {type(X).__name__} without "
            "columns."
        )
    return dict(enumerate(map(list, zip(*rows, strict=True))))


def _to_rows(stream: Any) -> Sequence[Any]:
    return stream if isinstance(stream, list) else list(np.asarray(stream))


def _is_empty(sample: Any) -> bool:
    if isinstance(sample, str | bytes):
        return not sample.strip()
    if isinstance(sample, np.ndarray) and sample.dtype.kind == "f":
        return bool(np.isnan(sample).all())
    if isinstance(sample, list | tuple | np.ndarray):
        return all(not isinstance(x, str) and is_missing_label(x) for x in sample)
    return is_missing_label(sample)


def _hash_sample(sample: Any) -> int:
    if _is_empty(sample):
        return 0
    try:
        return hash(sample)
    except TypeError:
        return hash(joblib.hash(sample, coerce_mmap=True))
