"""The single pass of the encoder over training recordings, in bounded memory."""

import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, chain
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import welch

from ..audio._kmeans_tokenizer import KMeansTokenizer
from ..audio._speech_encoder import EncodedWindow
from ..audio._windows import SAMPLE_RATE, Window

CROP_SECONDS = 1, 4  # The range of their log-uniform lengths.
MAX_CROP_FRACTION = 0.8  # A longer crop would only repeat its window.
MAX_CLASS_CROPS = 200
SMALL_CLASS_ROWS, SMALL_CLASS_CROPS = 10, 3  # Crops per window, in place of one.
FRAMES_PER_CLUSTER = 20  # A small corpus gets fewer units.
TOKENIZER_BATCH_SIZE = 32
SPECTRUM_SIZE = 128


class Crop(Window):
    """A short excerpt of a window, which is encoded without its context."""


class StatisticsFile:
    """Named vectors of each window, as the rows of a temporary file."""

    def __init__(self) -> None:
        self._file, self._lock = TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.widths: dict[str, int] = {}

    def append_row(self, statistics: dict[str, NDArray]) -> None:
        """Write the vectors of the next window."""
        self.widths = self.widths or {name: len(x) for name, x in statistics.items()}
        self._file.write(
            np.hstack([statistics[x] for x in self.widths], dtype="f4").data
        )

    def read_rows(self, name: str, rows: NDArray) -> NDArray:
        """Return one statistic, of shape (n_rows, width)."""
        widths = list(self.widths.values())
        offset, row_width = sum(widths[: list(self.widths).index(name)]), sum(widths)
        result = np.empty((len(rows), self.widths[name]), np.float32)
        with self._lock:
            for row, vector in zip(rows.tolist(), result, strict=True):
                self._file.seek((row * row_width + offset) * result.itemsize)
                self._file.readinto(vector.data)
        return result


class EncodedCorpus(NamedTuple):
    """The windows and crops that have a signal. Each field has an item for each."""

    recording_indices: NDArray
    seconds: NDArray
    is_crop: NDArray
    tokens: list[NDArray]  # Empty arrays if there is no tokenizer.
    statistics: StatisticsFile


def add_crops(windows: Iterable[Window], y: NDArray) -> Iterator[Window]:
    """Follow windows with crops, which train and calibrate for short recordings.

    A crop depends only on its window's samples, so a later fit finds it in the cache.
    """
    class_sizes = np.bincount(y)
    crop_counts = np.zeros_like(class_sizes)
    for window in windows:
        yield window
        (index, start, samples), label = window, y[window.recording_index]
        if crop_counts[label] >= MAX_CLASS_CROPS:
            continue
        rng = np.random.default_rng(zlib.crc32(samples.tobytes()))
        is_small = class_sizes[label] < SMALL_CLASS_ROWS
        for _ in range(SMALL_CLASS_CROPS if is_small else 1):
            length = int(SAMPLE_RATE * np.exp(rng.uniform(*np.log(CROP_SECONDS))))
            if length <= MAX_CROP_FRACTION * len(samples):
                offset = int(rng.integers(len(samples) - length))
                crop_counts[label] += 1
                yield Crop(index, start + offset, samples[offset : offset + length])


def collect_corpus(
    encoded: Iterable[EncodedWindow],
    tokenizer: KMeansTokenizer | None,
    report_progress: Callable[[int], None],
) -> EncodedCorpus:
    """Write the statistics to a file, and fit ``tokenizer`` on the first frames."""
    statistics, indices, seconds, is_crop = StatisticsFile(), [], [], []

    def iter_frames() -> Iterator[NDArray]:
        started = set()
        for window, arrays in encoded:
            started.add(window.recording_index)
            report_progress(len(started) - 1)
            if arrays is not None:
                frames = arrays.pop("frames")
                statistics.append_row(arrays | {"spectrum": _compute_spectrum(window)})
                indices.append(window.recording_index)
                seconds.append(len(window.samples) / SAMPLE_RATE)
                is_crop.append(isinstance(window, Crop))
                yield frames

    tokens = _fit_and_tokenize(tokenizer, iter_frames())
    fields = np.array(indices, int), np.array(seconds), np.array(is_crop, bool)
    return EncodedCorpus(*fields, tokens, statistics)


def _fit_and_tokenize(
    tokenizer: KMeansTokenizer | None, windows: Iterator[NDArray]
) -> list[NDArray]:
    if tokenizer is None:
        return [np.empty(0, np.int16) for _ in windows]
    first_windows, frame_count = [], 0
    for frames in windows:
        first_windows.append(frames)
        if (frame_count := frame_count + len(frames)) >= tokenizer.max_frames:
            break
    if not first_windows:
        return []
    n_clusters = min(tokenizer.n_clusters, frame_count // FRAMES_PER_CLUSTER + 1)
    tokens = tokenizer.set_params(n_clusters=n_clusters).fit_transform(first_windows)
    del first_windows
    batches = batched(windows, TOKENIZER_BATCH_SIZE, strict=False)
    return [*tokens, *chain.from_iterable(map(tokenizer.transform, batches))]


def _compute_spectrum(window: Window) -> NDArray:
    """Return the log of the mean spectrum, which shows voice and channel."""
    _, power = welch(window.samples, nperseg=SPECTRUM_SIZE, noverlap=0, detrend=False)
    return np.log(power + np.finfo(np.float32).tiny)
