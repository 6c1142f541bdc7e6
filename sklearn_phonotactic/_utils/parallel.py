"""Thread pools whose threads each run BLAS on one core."""

import operator
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

from joblib import cpu_count, effective_n_jobs, parallel_config
from threadpoolctl import ThreadpoolController

MAX_PREFETCH_THREADS = 4  # One thread that decompresses cannot supply more.

type ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class SharedContext[Value]:
    """A context for a process-wide setting, which concurrent callers share.

    The first caller to enter applies the setting, and the last to exit restores it.
    """

    def __init__(self, factory: Callable[[], AbstractContextManager[Value]]) -> None:
        self._factory, self._exit_stack = factory, ExitStack()
        self._lock, self._caller_count = threading.Lock(), 0

    def __enter__(self) -> Value:
        with self._lock:
            if not self._caller_count:
                self._value = self._exit_stack.enter_context(self._factory())
            self._caller_count += 1
            return self._value

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._caller_count -= 1
            if not self._caller_count:
                self._exit_stack.close()


@contextmanager
def _limit_blas_threads() -> Iterator[int]:
    """Limit BLAS to one thread, and provide its previous thread count."""
    controller = _get_blas_controller()
    counts = [library.num_threads for library in controller.lib_controllers]
    with controller.limit(limits=1):
        yield min(counts) if counts else cpu_count()


_single_threaded_blas = SharedContext(_limit_blas_threads)


def get_thread_count(n_jobs: int | None) -> int:
    """Return the number of threads that ``n_jobs`` stands for.

    ``None`` takes the thread count of BLAS. joblib lowers that count in its worker
    processes, so a parallel search does not oversubscribe the cores.
    """
    if n_jobs is None:
        with _single_threaded_blas as blas_thread_count:
            return blas_thread_count
    if n_jobs > 0:
        return n_jobs
    with parallel_config("threading"):  # A Dask backend would count its workers.
        return effective_n_jobs(n_jobs)


@contextmanager
def open_parallel_map(n_jobs: int | None) -> Iterator[ParallelMap]:
    """Provide an ordered ``map`` that runs on ``get_thread_count(n_jobs)`` threads."""
    with _single_threaded_blas:
        thread_count = get_thread_count(n_jobs)
        with ThreadPoolExecutor(thread_count) as executor:

            def map_items(
                function: Callable[[Any], Any], items: Iterable[Any]
            ) -> Iterator[Any]:
                items = list(items)
                is_parallel = min(thread_count, len(items)) > 1
                return (executor.map if is_parallel else map)(function, items)

            yield map_items


def run_prefetched[Result](tasks: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """Yield the results of ``tasks`` in order, while threads run the next few."""
    thread_count = min(cpu_count(), MAX_PREFETCH_THREADS)
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(operator.call, tasks, buffersize=thread_count)
