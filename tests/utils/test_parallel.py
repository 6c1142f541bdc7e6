import threading

import pytest
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_phonotactic._utils.parallel import open_parallel_map


def get_blas_thread_counts():
    return [
        lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"
    ]


def test_open_parallel_map_limits_blas_and_restores_it_after_error():
    counts_in_tasks = []

    def record_and_raise(_):
        counts_in_tasks.append(get_blas_thread_counts())
        raise KeyError

    with threadpool_limits(2):
        original_counts = get_blas_thread_counts()
        if 2 not in original_counts:
            pytest.skip("threadpoolctl cannot set the thread count of this BLAS")
        with pytest.raises(KeyError), open_parallel_map(2) as parallel_map:
            list(parallel_map(record_and_raise, range(2)))
        assert set(counts_in_tasks[0]) == {1}
        assert get_blas_thread_counts() == original_counts


def test_open_parallel_map_runs_tasks_concurrently():
    barrier = threading.Barrier(3, timeout=30)
    with open_parallel_map(3) as parallel_map:
        assert sorted(parallel_map(lambda _: barrier.wait(), range(3))) == [0, 1, 2]


def test_open_parallel_map_in_joblib_worker_respects_thread_limit():
    def count_started_threads():
        initial_count = threading.active_count()
        with open_parallel_map(None) as parallel_map:
            thread_counts = parallel_map(lambda _: threading.active_count(), range(8))
            return max(thread_counts) - initial_count

    with parallel_config("loky", inner_max_num_threads=1):
        assert Parallel(2)(delayed(count_started_threads)() for _ in range(2)) == [0, 0]
