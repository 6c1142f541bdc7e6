"""A count matrix split by rows, and map-reduce over its partitions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .parallel import ParallelMap

MAX_PARTITION_ROWS = 2048  # The iVectors and their gradient should stay in cache.
MIN_PARTITION_NNZ, MAX_PARTITION_NNZ = 10_000, 8_000_000


class Partition(ABC):
    """Rows of a count matrix that can be loaded at any time.

    If ``is_resident``, a task may keep preprocessed counts in ``cache``, which is not
    sent to other processes.
    """

    is_resident = True
    cache: Any = None

    @abstractmethod
    def load_counts(self) -> csr_array:
        """Return the counts, in canonical format."""

    def copy_for_worker(self) -> Partition:
        """Return the partition to send to another process."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "cache": None}


class MatrixPartition(Partition):
    """Rows of a matrix in memory."""

    def __init__(self, matrix: csr_array, rows: slice = slice(None)) -> None:
        self.matrix, self.rows = matrix, rows

    def load_counts(self) -> csr_array:
        """Return a copy of the rows, or the matrix itself if they are all its rows."""
        n_rows = self.matrix.shape[0]
        rows = range(n_rows)[self.rows]
        return self.matrix if len(rows) == n_rows else self.matrix[list(rows)]

    def copy_for_worker(self) -> Partition:
        """Return a partition that does not reference the other rows."""
        return MatrixPartition(self.load_counts())


class TaskResult[Output](NamedTuple):
    """Arrays that are summed over the partitions, and output that is listed."""

    sums: Sequence[NDArray] = ()
    per_partition: Output = None  # type: ignore[assignment]


# Called with a partition and its own argument. It must be picklable to run on Dask.
type PartitionTask[Arg, Output] = Callable[[Partition, Arg], TaskResult[Output]]


class RemoteExecutor(Protocol):
    """Holds the partitions in other processes, and runs tasks there."""

    def run_task[Arg, Output](
        self, task: PartitionTask[Arg, Output], partition_args: Sequence[Arg]
    ) -> TaskResult[list[Output]]:
        """Implement `PartitionedMatrix.map_partitions`."""


@dataclass
class PartitionedMatrix:
    """A count matrix whose partitions are in memory, in files or on a cluster."""

    partitions: Sequence[Partition]
    row_slices: list[slice]  # Each partition's rows in the whole matrix.
    shape: tuple[int, int]
    nnz: int
    dtype: np.dtype
    executor: RemoteExecutor | None = None
    directories: Sequence[Path] = ()  # Every file in these is read as a partition.
    device: str | None = None  # The PyTorch device on which partitions load.

    @classmethod
    def from_matrix(cls, counts: csr_array, *, split: bool = True) -> Self:
        """Assign the rows round-robin, which balances the partitions.

        The split does not depend on the thread count, so neither does any result.
        """
        n_rows, nnz = counts.shape[0], counts.nnz
        minimum = max(-(-n_rows // MAX_PARTITION_ROWS), -(-nnz // MAX_PARTITION_NNZ))
        n_partitions = min(minimum + minimum % 2, n_rows)
        if not split or (minimum <= 1 and nnz < 2 * MIN_PARTITION_NNZ):
            n_partitions = 1
        row_slices = [slice(i, None, n_partitions) for i in range(n_partitions)]
        partitions = [MatrixPartition(counts, rows) for rows in row_slices]
        return cls(partitions, row_slices, counts.shape, nnz, counts.dtype)

    @property
    def resident_nnz(self) -> int:
        """The number of stored counts that this process may cache."""
        is_resident = all(partition.is_resident for partition in self.partitions)
        return self.nnz if is_resident and not self.executor else 0

    def map_partitions[Arg, Output](
        self,
        task: PartitionTask[Arg, Output],
        partition_args: Sequence[Arg],
        parallel_map: ParallelMap,
    ) -> TaskResult[list[Output]]:
        """Run ``task(partitions[i], partition_args[i])``, and reduce the results."""
        if self.executor:
            return self.executor.run_task(task, partition_args)
        return run_local_task(task, self.partitions, partition_args, parallel_map)

    def gather_rows(self, blocks: Sequence[NDArray]) -> NDArray:
        """Combine one array per partition, in the row order of the matrix."""
        gathered = np.empty((self.shape[0], *blocks[0].shape[1:]), blocks[0].dtype)
        for rows, block in zip(self.row_slices, blocks, strict=True):
            gathered[rows] = block
        return gathered


class ShardedInput(ABC):
    """What the estimators need from `io.ShardedCounts`."""

    layout: Any
    partitioned_matrix: PartitionedMatrix

    @abstractmethod
    def matrices(self) -> Iterator[csr_array]:
        """Yield the shards in row order."""


def run_local_task[Arg, Output](
    task: PartitionTask[Arg, Output],
    partitions: Sequence[Partition],
    partition_args: Sequence[Arg],
    parallel_map: ParallelMap,
) -> TaskResult[list[Output]]:
    """Run ``task`` on ``partitions`` in this process, and reduce the results."""
    calls = zip(partitions, partition_args, strict=True)
    return reduce_results(parallel_map(lambda call: task(*call), calls))


def reduce_results[Output](
    results: Iterable[TaskResult[Output]],
) -> TaskResult[list[Output]]:
    """Accumulate the sums in order into the first result's arrays."""
    totals: Sequence[NDArray] = ()
    outputs = []
    for sums, output in results:
        for total, term in zip(totals, sums, strict=False):
            total += term
        totals = totals or sums
        outputs.append(output)
    return TaskResult(totals, outputs)
