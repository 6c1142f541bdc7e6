"""Partitions on Dask workers, and tasks that run where their partitions are."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

from .extras import import_extra
from .parallel import open_parallel_map
from .partitions import (
    Partition,
    PartitionTask,
    TaskResult,
    reduce_results,
    run_local_task,
)

MAX_ATTEMPTS = 5
WORKER_TIMEOUT_SECONDS = 300
RETRY_DELAY_SECONDS = 0.2  # Time for the client to learn that a worker is gone.


class DaskExecutor:
    """Runs tasks on the workers of a Dask client.

    Workers hold nothing that cannot be recomputed. When one dies, its partitions are
    sent to the others and the task is retried.
    """

    def __init__(self, client: Any, partitions: Sequence[Partition]) -> None:
        distributed = import_extra("distributed", "dask")
        if not isinstance(client, distributed.Client):
            raise ValueError(f"client must be a distributed.Client. Got {client!r}.")
        self._client, self._partitions = client, partitions
        self._retryable_errors = CancelledError, distributed.KilledWorker, OSError
        self._futures: dict[int, Any] = {}
        self._lock = threading.Lock()

    def run_task[Arg, Output](
        self, task: PartitionTask[Arg, Output], partition_args: Sequence[Arg]
    ) -> TaskResult[list[Output]]:
        """Run ``task`` on every partition, with one Dask task per worker."""
        attempts_left = MAX_ATTEMPTS
        while True:
            thread_counts, attempts_left = self._wait_for_workers(), attempts_left - 1
            try:
                return self._submit_task(task, partition_args, thread_counts)
            except Exception as error:
                # The exception type for a dead worker depends on when it died.
                lost_workers = thread_counts.keys() - self._client.nthreads().keys()
                is_retryable = lost_workers or isinstance(error, self._retryable_errors)
                if not (attempts_left and is_retryable):
                    raise
                time.sleep(RETRY_DELAY_SECONDS)

    def _wait_for_workers(self) -> dict[str, int]:
        """Return the thread count of each worker."""
        while not (thread_counts := self._client.nthreads()):
            try:
                self._client.wait_for_workers(1, WORKER_TIMEOUT_SECONDS)
            except TimeoutError as error:
                raise RuntimeError(
                    f"The cluster has had no worker for {WORKER_TIMEOUT_SECONDS} s. "
                    "Start one and retry. A fit with checkpoint= resumes from its file."
                ) from error
        return thread_counts

    def _submit_task(
        self, task: PartitionTask, partition_args: Sequence, workers: dict[str, int]
    ) -> TaskResult[list]:
        with self._lock:
            assignments = self._assign_partitions(workers)
        task_future = self._scatter_value(task, None)
        futures = [
            self._client.submit(
                _run_worker_task,
                task_future,
                [self._futures[index] for index in indices],
                self._scatter_value([partition_args[i] for i in indices], worker),
                workers.get(worker, 1),
                workers=[worker],
                allow_other_workers=True,
                pure=False,
            )
            for worker, indices in assignments.items()
        ]
        sums, worker_outputs = reduce_results(future.result() for future in futures)
        outputs: dict[int, Any] = {}
        for indices, values in zip(assignments.values(), worker_outputs, strict=True):
            outputs.update(zip(indices, values, strict=True))
        return TaskResult(sums, [outputs[index] for index in sorted(outputs)])

    def _assign_partitions(self, workers: dict[str, int]) -> dict[str, list[int]]:
        """Send out the partitions that no worker holds, and return each worker's."""
        futures = {i: f for i, f in self._futures.items() if f.status == "finished"}
        holders = self._client.who_has(list(futures.values())) if futures else {}
        owners = {
            i: min(holders[f.key]) for i, f in futures.items() if holders.get(f.key)
        }
        loads = Counter(owners.values())
        assignments = defaultdict(list)
        for index, partition in enumerate(self._partitions):
            if index not in owners:
                worker = min(workers, key=lambda w: (loads[w] + 1) / workers[w])
                owners[index] = worker
                loads[worker] += 1
                remote_copy = partition.copy_for_worker()
                self._futures[index] = self._scatter_value(remote_copy, worker)
            assignments[owners[index]].append(index)
        return assignments

    def _scatter_value(self, value: object, worker: str | None) -> Any:
        workers = None if worker is None else [worker]
        return self._client.scatter([value], workers=workers, hash=False)[0]


def _run_worker_task(
    task: PartitionTask, partitions: list[Partition], args: list, thread_count: int
) -> TaskResult:
    with open_parallel_map(thread_count) as parallel_map:
        return run_local_task(task, partitions, args, parallel_map)
