"""Counts that stay on disk, or on the workers of a cluster."""

import os
from collections import Counter
from collections.abc import Iterator
from copy import copy
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.utils import check_array

from .._base import register_public_class
from .._utils.cluster import DaskExecutor
from .._utils.errors import FileError
from .._utils.parallel import open_parallel_map
from .._utils.partitions import Partition, PartitionedMatrix, ShardedInput, TaskResult
from ..feature_extraction._layout import NgramCounts, NgramLayout, get_layout
from ..feature_extraction._validation import FLOAT_DTYPES, check_count_values
from ._files import list_files
from ._saved_counts import load_counts


@register_public_class("io")
class ShardedCounts(ShardedInput):
    """A count matrix that the estimators read a shard at a time.

    `SnGMTransformer` and `SMMTransformer` take it in place of a matrix. The classifiers
    take it for prediction.

    Parameters
    ----------
    source : path, list of paths, or matrix
        Files of `save_counts` with one layout, or a directory of them, which is read
        in order of name, with 2 before 10. Each file is a shard, and about 2,000
        utterances is a good size. A matrix in memory is useful with `client`.
    client : distributed.Client, default=None
        The Dask cluster whose workers hold the shards and work on them. They read files
        themselves, under the same paths. None works in this process.

    Attributes
    ----------
    shape : tuple (n_utterances, n_columns)
        The shape of the whole matrix.
    layout : NgramLayout or None
        The n-gram of each column.
    ids : list of n_utterances str, or None
        The names of the rows, if every file has them.

    Examples
    --------
    >>> from tempfile import mkdtemp
    >>> from sklearn_phonotactic import NgramCountVectorizer, SnGMTransformer, io
    >>> batches = ["t a t a t a k", "t i t i t i k"], ["t a t a k"]
    >>> vectorizer, directory = NgramCountVectorizer().fit(batches[0]), mkdtemp()
    >>> for i, batch in enumerate(batches):
    ...     io.save_counts(f"{directory}/{i:04}.npz", vectorizer.transform(batch))
    >>> SnGMTransformer(1).fit_transform(io.ShardedCounts(directory)).shape
    (3, 1)
    """

    def __init__(self, source: Any, *, client: Any = None) -> None:
        self.layout, self._matrix = get_layout(source), None
        self.ids: list[str] | None = None
        is_list = isinstance(source, list | tuple | Iterator)
        paths = list(source) if is_list else [source]
        if is_list and any(map(issparse, paths)):
            raise ValueError("Pass one matrix, from stack_counts, or a list of files.")
        if all(isinstance(path, str | os.PathLike) for path in paths):
            self._open_files(list(map(Path, paths)), client)
        else:
            X = check_array(source, "csr", dtype=FLOAT_DTYPES, ensure_all_finite=False)
            self._matrix = check_count_values(X, type(self).__name__)
            matrix = PartitionedMatrix.from_matrix(self._matrix)
            if client is not None:
                matrix.executor = DaskExecutor(client, matrix.partitions)
            self.partitioned_matrix = matrix
        self.shape = self.partitioned_matrix.shape

    def matrices(self) -> Iterator[NgramCounts]:
        """Yield the counts of each file in order, or the one matrix."""
        files = (file.load_counts() for file in self.partitioned_matrix.partitions)
        for matrix in files if self._matrix is None else [self._matrix]:
            counts = NgramCounts(matrix)
            counts.layout = self.layout
            yield counts

    def __getitem__(self, rows: object) -> NoReturn:
        raise ValueError(
            "ShardedCounts cannot select rows, which cross-validation requires. Create "
            "one from a subset of the files, or use stack_counts."
        )

    def __getstate__(self) -> dict[str, Any]:
        if self.partitioned_matrix.executor:
            raise ValueError("ShardedCounts on a cluster cannot be pickled or copied.")
        return vars(self)

    def __repr__(self) -> str:
        n_shards = len(self.partitioned_matrix.partitions)
        return f"<ShardedCounts of shape {self.shape} in {n_shards} shards>"

    def _open_files(self, paths: list[Path], client: Any) -> None:
        """Read every file once, to validate it and to get its size and ids."""
        files = [path.absolute() for path in list_files(paths)]
        first_shard = load_counts(files[0])[1]
        self.layout, n_columns = first_shard.layout, first_shard.shape[1]
        dtype = np.dtype("f8" if first_shard.dtype == np.float64 else "f4")
        partitions = [_FilePartition(f, files[0], self.layout, dtype) for f in files]
        matrix = PartitionedMatrix(partitions, [], (0, n_columns), 0, dtype)
        matrix.directories = [path.resolve() for path in paths if path.is_dir()]
        matrix.executor = None if client is None else DaskExecutor(client, partitions)
        with open_parallel_map(None) as parallel_map:
            _, shards = matrix.map_partitions(_describe_shard, files, parallel_map)
        offsets = np.cumsum([0, *(shard.n_rows for shard in shards)]).tolist()
        matrix.row_slices = [slice(*bounds) for bounds in pairwise(offsets)]
        matrix.shape, matrix.nnz = (offsets[-1], n_columns), sum(s.nnz for s in shards)
        self.partitioned_matrix = matrix
        if all(shard.ids is not None for shard in shards):
            self.ids = [name for shard in shards for name in shard.ids or ()]
            if len(set(self.ids)) < len(self.ids):
                duplicate = Counter(self.ids).most_common(1)[0][0]
                raise ValueError(f"The id {duplicate!r} is in several files. Keep one.")


class _FilePartition(Partition):
    """A file of `save_counts`, which must not change while it is in use."""

    is_resident = False

    def __init__(
        self, path: Path, first_path: Path, layout: NgramLayout | None, dtype: np.dtype
    ) -> None:
        self.path, self.first_path, self.dtype = path, first_path, dtype
        self.fingerprint = layout and layout.fingerprint
        self.size_and_mtime = self._get_size_and_mtime()

    def load_counts(self) -> csr_array:
        return self.read_file()[1]

    def read_file(self) -> tuple[list[str] | None, csr_array]:
        ids, counts = load_counts(self.path)
        if self._get_size_and_mtime() != self.size_and_mtime:
            problem = "it has changed. Create a new ShardedCounts."
            raise FileError(self.path, None, problem)
        if counts.layout and counts.layout.fingerprint != self.fingerprint:
            problem = (
                f"its columns are not those of {self.first_path}. Count every shard "
                "with the transform method of one fitted vectorizer."
            )
            raise FileError(self.path, None, problem)
        counts = counts.astype(self.dtype, copy=False)
        return ids, check_count_values(counts, str(self.path))

    def copy_for_worker(self) -> Partition:
        partition = copy(self)
        partition.is_resident = True
        return partition

    def _get_size_and_mtime(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns


class _ShardSummary(NamedTuple):
    n_rows: int
    nnz: int
    ids: list[str] | None


def _describe_shard(partition: Any, _: object) -> TaskResult[_ShardSummary]:
    ids, counts = partition.read_file()
    return TaskResult(per_partition=_ShardSummary(counts.shape[0], counts.nnz, ids))
