"""Running a network on recordings of any length, in windows and in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import batched, chain, groupby, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.devices import check_device
from .._utils.extras import import_extra
from .._utils.parallel import SharedContext, get_thread_count
from ..io._audio import RecordingGroup, iter_recording_batches, iter_signals
from ..io._audio_mixing import FULL_SCALE

SAMPLE_RATE = 16_000
FRAME_SAMPLES = 320  # Whisper and wav2vec2 both give a frame every 20 ms.
MIN_SAMPLES = 1600
CUT_SEARCH_FRACTION = 0.1  # A cut is at the quietest frame of this part of a window.
GPU_BATCH_SIZE = 32


class Window(NamedTuple):
    """A part of a recording."""

    recording_index: int
    start: int  # In samples.
    samples: NDArray  # Mono float32 in [-1, 1], at `SAMPLE_RATE`.


def select_device(device: str | None) -> str:
    """Return ``device`` after checking it, or for None a CUDA GPU if there is one."""
    torch = import_extra("torch", "speech")
    return check_device(device) or ("cuda" if torch.cuda.is_available() else "cpu")


def iter_windows(
    X: Iterable[Any],
    channel: int | None,
    window_seconds: float,
    ranks: NDArray | None = None,
) -> Iterator[Window]:
    """Yield the windows of each recording together, with recordings in any order.

    Every recording has a window, which is empty if the recording is. Files are read in
    the order of their first recording's value in ``ranks``.
    """
    max_frames = int(window_seconds * SAMPLE_RATE / FRAME_SAMPLES)
    groups: Iterable[RecordingGroup] = chain.from_iterable(iter_recording_batches(X))
    if ranks is not None:
        groups = sorted(groups, key=lambda group: ranks[group[0][0]])
    for group in groups:
        with closing(iter_signals(group, SAMPLE_RATE, channel)) as signals:
            for index, blocks in signals:
                start = 0
                for samples in split_signal(blocks, max_frames):
                    yield Window(index, start, samples / np.float32(FULL_SCALE))
                    start += len(samples)


def split_signal(blocks: Iterable[NDArray], max_frames: int) -> Iterator[NDArray]:
    """Cut a signal into one or more parts, with no short remainder."""
    max_samples, buffer = max_frames * FRAME_SAMPLES, np.zeros(0, np.float32)
    for block in chain(blocks, [None]):
        if block is not None:
            buffer = np.concatenate([buffer, block])
        while len(buffer) > (max_samples if block is None else 2 * max_samples):
            stop = min(max_frames, len(buffer) // (2 * FRAME_SAMPLES))
            search_frames = max(int(CUT_SEARCH_FRACTION * stop), 1)
            frames = buffer[: stop * FRAME_SAMPLES].reshape(stop, -1)[-search_frames:]
            cut = (stop - np.vecdot(frames, frames)[::-1].argmin()) * FRAME_SAMPLES
            yield buffer[:cut]
            buffer = buffer[cut:]
    yield buffer


def has_signal(samples: NDArray) -> bool:
    """Return whether a window is long enough for a network, and not constant."""
    return len(samples) >= MIN_SAMPLES and bool(np.ptp(samples))


@contextmanager
def _limit_torch_threads() -> Iterator[None]:
    torch = import_extra("torch", "speech")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


_single_threaded_torch = SharedContext(_limit_torch_threads)


def map_windows[Result](
    function: Callable[[list[NDArray]], list[Result]],
    windows: Iterable[Window],
    device: str,
    batch_size: int | None,
    n_jobs: int | None,
) -> Iterator[tuple[Window, Result | None]]:
    """Yield each window in order with its result, which is None without a signal.

    ``function`` takes the samples of a batch of windows. On a CPU each thread runs its
    own batch, which is faster than dividing each operation among the threads.
    """

    def process_batch(batch: tuple[Window, ...]) -> list[tuple[Window, Result | None]]:
        indices = [i for i, window in enumerate(batch) if has_signal(window.samples)]
        outputs = function([batch[i].samples for i in indices]) if indices else []
        results = dict(zip(indices, outputs, strict=True))
        return [(window, results.get(i)) for i, window in enumerate(batch)]

    is_cpu = device == "cpu"
    thread_count = get_thread_count(n_jobs) if is_cpu else 1
    batch_size = batch_size or (1 if is_cpu else GPU_BATCH_SIZE)
    batches = batched(windows, batch_size, strict=False)
    first_batches = list(islice(batches, 2))
    if len(first_batches) == 1 < thread_count:  # Only PyTorch's threads can help.
        yield from process_batch(*first_batches)
        return
    with _single_threaded_torch, ThreadPoolExecutor(thread_count) as executor:
        tasks = chain(first_batches, batches)
        results = executor.map(process_batch, tasks, buffersize=4 * thread_count)
        yield from chain.from_iterable(results)


def merge_windows[Result, Merged](
    pairs: Iterable[tuple[Window, Result | None]],
    merge: Callable[[list[Result]], Merged],
) -> list[Merged]:
    """Return ``merge(results)`` for each recording, in the order of the input."""
    merged = {
        index: merge([result for _, result in group if result is not None])
        for index, group in groupby(pairs, lambda pair: pair[0].recording_index)
    }
    return [merged[index] for index in range(len(merged))]
