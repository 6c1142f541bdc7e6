"""Count matrices with their layout and row ids, as ``.npz`` files."""

from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._utils.atomic import StrPath, open_atomic
from .._utils.errors import FileError, Function
from ..feature_extraction._layout import (
    PADDING,
    POOLED,
    POOLED_NAME,
    NgramCounts,
    NgramLayout,
    build_counts,
    require_layout,
)
from ..feature_extraction._validation import check_count_values
from ..feature_extraction._vectorizer import MAX_ORDER

FORMAT_VERSION = 1
VERSION_KEY = "ngram_counts_version"
# The allowed dtype kinds and the ndim of each array.
SCHEMA = {
    "data": ("fiub", 1),
    "indices": ("i", 1),
    "indptr": ("i", 1),
    "shape": ("i", 1),
    "tokens": ("U", 1),
    "ngrams": ("i", 2),
    "ids": ("U", 1),  # Required even if empty: corruption can hide a zip member.
}
MAX_STRING_BYTES = 4 * 1024  # NumPy pads all strings to 4 bytes times the longest.
SIZE_MARGIN_BYTES = 1 << 27  # For unused tokens, long strings and duplicate entries.


def save_counts(
    path: StrPath,
    counts: NgramCounts,
    ids: Iterable[str | int] | None = None,
    *,
    compress: bool = True,
) -> None:
    """Save a count matrix with its layout, as an ``.npz`` file without pickles.

    Parameters
    ----------
    path : path
        The output file, which is replaced atomically. No suffix is added.
    counts : NgramCounts of shape (n_utterances, n_columns)
        Counts from 0 to 1e12, with a layout.
    ids : iterable of n_utterances str or int, default=None
        Distinct ids for the rows. They are saved as strings.
    compress : bool, default=True
        False writes a larger file that loads faster, which suits `ShardedCounts`.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_phonotactic import NgramCountVectorizer
    >>> counts = NgramCountVectorizer().fit_transform(["a b", "b"])
    >>> with TemporaryDirectory() as directory:
    ...     save_counts(f"{directory}/train.npz", counts, [7, "x"])
    ...     load_counts(f"{directory}/train.npz")[0]
    ['7', 'x']
    """
    layout = require_layout(counts, "counts")
    row_ids = [] if ids is None else check_row_ids(ids, counts.shape[0])
    arrays: dict[str, Any] = {
        VERSION_KEY: np.array(FORMAT_VERSION),
        "data": counts.data,
        "indices": counts.indices,
        "indptr": counts.indptr,
        "shape": np.array(counts.shape),
        "tokens": np.array(layout.tokens, str),
        "ngrams": layout.ngrams,
        "ids": np.array(row_ids, str),
    }
    if arrays["tokens"].tolist() != layout.tokens:
        raise ValueError("A token ends in a NUL character. Rename it with token_map.")
    if problem := _find_inconsistency(arrays):
        raise ValueError(f"The counts cannot be saved: {problem}. Count them again.")
    check_count_values(counts, "save_counts")
    with open_atomic(path) as file:
        # The two extra entries let scipy.sparse.load_npz read the matrix too.
        save_arrays = np.savez_compressed if compress else np.savez
        save_arrays(file, format=b"csr", _is_array=True, **arrays)


def load_counts(path: StrPath) -> tuple[list[str] | None, NgramCounts]:
    """Load and validate a file written by `save_counts`, without running any code.

    Parameters
    ----------
    path : path
        The ``.npz`` file.

    Returns
    -------
    ids : list of n_utterances str, or None
        The ids of the rows, if any were saved.
    counts : NgramCounts of shape (n_utterances, n_columns)
        The counts, with their layout.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_phonotactic import NgramCountVectorizer
    >>> counts = NgramCountVectorizer().fit_transform(["a b"])
    >>> with TemporaryDirectory() as directory:
    ...     save_counts(f"{directory}/train.npz", counts)
    ...     ids, counts = load_counts(f"{directory}/train.npz")
    >>> ids, counts.layout.names()
    (None, ['a', 'b', 'a b'])
    """
    arrays = _read_arrays(path)
    version = arrays.get(VERSION_KEY, np.array(None)).tolist()
    if not isinstance(version, int) or version < 1:
        raise FileError(path, None, "save_counts did not write it. Try numpy.load.")
    if version > FORMAT_VERSION:
        message = (
            f"the counts were saved in format {version}, and this release reads "
            f"formats up to {FORMAT_VERSION}. Upgrade sklearn_phonotactic."
        )
        raise FileError(path, None, message)
    if problem := _find_inconsistency(arrays):
        raise FileError(path, None, f"the file is corrupt: {problem}. Save it again.")
    layout = NgramLayout(arrays["tokens"].tolist(), arrays["ngrams"].astype(np.int32))
    data, indices, indptr = arrays["data"], arrays["indices"], arrays["indptr"]
    matrix = csr_array((data, indices, indptr), tuple(arrays["shape"]))
    try:
        matrix = check_count_values(matrix, "load_counts")
    except ValueError as error:
        raise FileError(path, None, t"{error}") from None
    counts = build_counts(matrix.data, matrix.indices, matrix.indptr, layout)
    return arrays["ids"].tolist() or None, counts


def check_row_ids(ids: Iterable[str | int], n_rows: int) -> list[str]:
    """Return one distinct, printable string for each row, or raise ``ValueError``."""
    if isinstance(ids, set | frozenset | str | bytes) or not isinstance(ids, Iterable):
        raise ValueError(f"ids is a {type(ids).__name__}. Pass a list in row order.")
    row_ids = []
    for row, row_id in enumerate(ids):
        if not (isinstance(row_id, str | Integral) and str(row_id).isprintable()):
            raise ValueError(
                f"The id of row {row} is {row_id!r:.60}. Use an integer, or a string "
                "without line breaks, tabs or other unprintable characters."
            )
        row_ids.append(str(row_id))
    if len(row_ids) != n_rows:
        raise ValueError(f"Got {len(row_ids)} ids for {n_rows} rows. Pass one per row.")
    if duplicates := [name for name, count in Counter(row_ids).items() if count > 1]:
        raise ValueError(f"ids must be distinct, but {duplicates[:5]} are repeated.")
    return row_ids


def _read_arrays(path: StrPath) -> dict[str, NDArray]:
    """Read the known arrays, each after those that limit its size."""
    arrays: dict[str, NDArray] = {}
    with Path(path).open("rb") as file:
        try:
            with ZipFile(file) as archive:
                members = {
                    m.filename.removesuffix(".npy"): m for m in archive.infolist()
                }
                for name in dict.fromkeys([VERSION_KEY, "shape", "indptr", *SCHEMA]):
                    if name in members:
                        max_bytes = _compute_max_bytes(name, arrays) + SIZE_MARGIN_BYTES
                        arrays[name] = _read_member(archive, members[name], max_bytes)
                    elif name == VERSION_KEY:
                        break
        except MemoryError:
            problem = "the counts do not fit in memory. Save them in several parts."
            raise FileError(path, None, problem) from None
        except Exception as error:  # zipfile and numpy raise many types on corruption.
            message = (
                t"this is not a valid .npz file of plain arrays ({error!s:.100}). Copy "
                t"or save it again. For text, use {Function('read_ngram_counts')}."
            )
            raise FileError(path, None, message) from None
    return arrays


def _compute_max_bytes(name: str, arrays: Mapping[str, NDArray]) -> int:
    """Return the size that the array ``name`` can need, given those read so far."""

    def get_integer(name: str, index: int) -> int:
        values = arrays.get(name, np.empty(0))
        return (
            int(values.flat[index]) if values.size and values.dtype.kind == "i" else 0
        )

    n_rows, n_columns = get_integer("shape", 0), get_integer("shape", -1)
    n_values = min(get_integer("indptr", -1), n_rows * n_columns)
    return {
        "indptr": 8 * n_rows,
        "data": 8 * n_values,
        "indices": 8 * n_values,
        "ngrams": 8 * MAX_ORDER * n_columns,
        "tokens": MAX_STRING_BYTES * n_columns,
        "ids": MAX_STRING_BYTES * n_rows,
    }.get(name, 0)


def _read_member(archive: ZipFile, member: ZipInfo, max_bytes: int) -> NDArray:
    if member.file_size > max_bytes:  # ZipFile never reads more than file_size.
        size = f"{member.file_size:,} bytes"
        raise ValueError(f"{member.filename} has {size}, more than the shape can need")
    with archive.open(member) as stream:
        values = np.lib.format.read_array(stream, allow_pickle=False)
        # Reaching the end verifies the CRC, unlike numpy.load.
        if stream.read(1) or values.size > member.file_size:
            raise ValueError(f"the size of {member.filename} does not match its header")
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _find_inconsistency(arrays: Mapping[str, NDArray]) -> str | None:
    """Describe a violation of the invariants that SciPy and the estimators assume."""
    for name, (kinds, ndim) in SCHEMA.items():
        array = arrays.get(name)
        if array is None or array.dtype.kind not in kinds or array.ndim != ndim:
            return f"the array {name!r} is missing or has the wrong type"
    data, indices, indptr, shape, tokens, ngrams, ids = (arrays[key] for key in SCHEMA)
    n_rows = len(indptr) - 1
    if shape.tolist() != [n_rows, len(ngrams)] or len(ids) not in (0, n_rows):
        return "the shape, the ids and the layout disagree"
    is_sorted = (indptr[1:] >= indptr[:-1]).all()
    if not (is_sorted and indptr[0] == 0 and indptr[-1] == len(indices) == len(data)):
        return "the row pointers do not match the data"
    if not ((indices >= 0) & (indices < len(ngrams))).all():
        return "a column index is out of range"
    if data.dtype == np.float16:
        return "the dtype float16 is not supported"
    if len(set(tokens.tolist()) - {"", POOLED_NAME}) < len(tokens):
        return "a token is repeated, empty or reserved"
    if not (ngrams.size and ngrams.shape[1] <= MAX_ORDER):
        return f"the layout is empty, or its order exceeds {MAX_ORDER}"
    if ngrams.min() < POOLED or ngrams.max() >= len(tokens):
        return "a token index is out of range"
    continues_after_end = (ngrams[:, :-1] < 0) & (ngrams[:, 1:] != PADDING)
    if (ngrams[:, 0] == PADDING).any() or continues_after_end.any():
        return "an n-gram has a gap"
    if len(np.unique(ngrams, axis=0)) < len(ngrams):
        return "an n-gram has two columns"
    return None
