"""Mapping a function over recordings, on threads or in worker processes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

from joblib import Parallel, delayed

from .._utils.parallel import get_thread_count, open_parallel_map
from ..io._audio import AudioSegment, RecordingGroup, get_source

SAMPLED_FILES_PER_THREAD = 4
MIN_PROCESS_SECONDS = 3  # Less work does not repay the start of the workers.


def map_recording_groups[Result](
    function: Callable[[RecordingGroup], Result],
    groups: list[RecordingGroup],
    n_jobs: int | None,
) -> Iterator[Result]:
    """Yield ``function(group)`` for each group, in any order.

    PyAV takes the GIL for every packet, so decoding gains little from threads. A sample
    of the files runs on threads, and its time decides where the others run.
    """
    thread_count = get_thread_count(n_jobs)
    step = max(len(groups) // (SAMPLED_FILES_PER_THREAD * thread_count), 1)
    sample, remaining = groups[::step], [g for i, g in enumerate(groups) if i % step]
    with open_parallel_map(thread_count) as parallel_map:
        start_time = monotonic()
        yield from parallel_map(function, sample)
        seconds = (monotonic() - start_time) * len(remaining) / len(sample)
        is_long = thread_count > 1 and seconds > MIN_PROCESS_SECONDS
        if not (is_long and all(_is_regular_file(g[0][1]) for g in remaining)):
            yield from parallel_map(function, remaining)
            return
    yield from Parallel(thread_count, return_as="generator")(
        delayed(function)([(index, _resolve_path(x)) for index, x in group])
        for group in remaining
    )


def _is_regular_file(recording: Any) -> bool:
    return isinstance(path := get_source(recording), str) and Path(path).is_file()


def _resolve_path(recording: Any) -> Any:
    """Make a path valid in a worker, whose working directory may differ."""
    if isinstance(recording, AudioSegment):
        return replace(recording, path=_resolve_path(recording.path))
    return Path(recording).resolve()
