"""Recordings of every kind as mono samples at one sample rate."""

import os
import shutil
from collections.abc import Generator, Iterable, Iterator, Mapping, Set
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BytesIO, Reader, TextIOBase
from math import inf
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from .._base import register_public_class
from .._utils.errors import FileError, InputError
from ._audio_bytes import ByteRange
from ._audio_decoding import (
    BLOCK_SECONDS,
    MAX_SAMPLE_RATE,
    MIN_SAMPLE_RATE,
    AudioDecoder,
    Block,
    check_time_range,
    convert_to_float,
)
from ._audio_mixing import FULL_SCALE, check_channel, convert_to_mono

MAX_CHANNELS = 64
ITERATOR_BATCH_SIZE = 32
MAX_SPOOLED_BYTES = 1 << 26  # A longer pipe is copied to a temporary file.
BYTES_TYPES = bytes, bytearray, memoryview
TYPE_ADVICE = (
    "A recording is a path, an AudioSegment, the bytes of a file, a binary file "
    "object or a (samples, sample_rate) pair."
)

type RecordingGroup = list[tuple[int, Any]]


@runtime_checkable
class _FileProxy(Protocol):
    """A wrapper such as NamedTemporaryFile's, whose ``read`` `Reader` cannot find."""

    def __getattr__(self, name: str) -> Any: ...

    def close(self) -> None: ...


FILE_TYPES = Reader, _FileProxy


@register_public_class("io")
@dataclass(frozen=True)
class AudioSegment:
    """A time range of an audio file, decoded only when an estimator needs it.

    Parameters
    ----------
    path : path-like
        The audio file.
    start : float, default=0
        Start time in seconds.
    end : float, default=None
        End time in seconds, or None for the end of the file. As in Kaldi, it may
        exceed the file's duration by up to 0.5 s.
    channel : int, default=None
        Zero-based channel index. It overrides the estimator's `channel`.

    Examples
    --------
    >>> from sklearn_phonotactic.io import AudioSegment
    >>> AudioSegment("call.sph", 12.5, 42.5, channel=1)
    AudioSegment(path='call.sph', start=12.5, end=42.5, channel=1)
    """

    path: str | PathLike[str]
    start: float = 0.0
    end: float | None = None
    channel: int | None = None

    def __post_init__(self) -> None:
        start, end, channel = self.start, self.end, self.channel
        if not (0 <= start < inf and (end is None or start < end < inf)):
            raise ValueError(
                "A segment must start at 0 s or later, and end after its start. Got "
                f"{start=} and {end=}."
            )
        if not (channel is None or (isinstance(channel, Integral) and channel >= 0)):
            raise ValueError(f"channel must be an integer >= 0. Got {channel!r}.")


def check_recording_list(X: Any) -> Iterable[Any]:
    """Return ``X``, or raise ``ValueError`` if it is not an iterable of recordings."""
    is_unsupported = isinstance(X, (str, *BYTES_TYPES, PathLike, Mapping, Set))
    if is_unsupported or isinstance(X, FILE_TYPES) or not isinstance(X, Iterable):
        raise ValueError(
            f"Expected a list of recordings, got a {type(X).__name__}. {TYPE_ADVICE}"
        )
    return X


def iter_recording_batches(X: Any) -> Iterator[list[RecordingGroup]]:
    """Yield the (index, recording) pairs of X, with one group for each file.

    An iterator is consumed in several batches, and any other iterable in one.
    """
    batch_size = ITERATOR_BATCH_SIZE if isinstance(X, Iterator) else inf
    groups: dict[object, RecordingGroup] = {}
    for index, recording in enumerate(check_recording_list(X)):
        source = get_source(recording)
        key: object = source if isinstance(source, str) else index
        if isinstance(source, FILE_TYPES):  # Two threads must not read one file object.
            key = ("file object", id(source))
        if key not in groups and len(groups) >= batch_size:
            yield list(groups.values())
            groups = {}
        groups.setdefault(key, []).append((index, recording))
    if groups:
        yield list(groups.values())


def iter_signals(
    group: RecordingGroup, sample_rate: int, channel: int | None
) -> Generator[tuple[int, Iterator[NDArray]]]:
    """Yield the index and the mono float32 blocks of each recording of one file.

    Recordings are yielded in order of start time, so that the file is decoded once.
    Consume the blocks of one recording before requesting the next.
    """
    index, recording = group[0]
    source, name = get_source(recording), _get_name(recording, index)

    def iter_mono(blocks: Iterator[Block], channel: int | None) -> Iterator[NDArray]:
        with _add_name_to_errors(name):
            yield from convert_to_mono(blocks, sample_rate, channel)

    if not isinstance(source, (str, *BYTES_TYPES, *FILE_TYPES)):
        yield index, iter_mono(_split_pair(recording, name), channel)
        return
    segments = [(index, _to_segment(recording, channel)) for index, recording in group]
    with _open_decoder(source, name) as decoder:
        for index, segment in sorted(segments, key=lambda pair: pair[1].start):
            blocks = decoder.iter_blocks(segment.start, segment.end)
            yield index, iter_mono(blocks, segment.channel)


def load_recording(
    recording: Any, index: int, sample_rate: int, channel: int | None
) -> NDArray:
    """Return all samples of one channel, or of the mean of all, as float32."""
    with closing(iter_signals([(index, recording)], sample_rate, channel)) as signals:
        return np.concatenate([np.zeros(0, np.float32), *(*b for _, b in signals)])


def check_recording(recording: Any, channel: int | None) -> None:
    """Raise `FileError` or `OSError` if a file's headers show that it is unreadable.

    Only a few seconds are decoded. A pipe, which can be read once, is not checked,
    and neither is a recording without a path.
    """
    if not isinstance(path := get_source(recording), str):
        return
    version, segment = _get_file_version(path), _to_segment(recording, channel)
    if not (Path(path).is_file() or Path(path).is_dir()):
        return
    channel_count, duration = _read_file_properties(path, version)
    with _add_name_to_errors(path):
        if channel_count:
            check_channel(segment.channel, channel_count)
        if duration is not None:
            check_time_range(segment.start, segment.end, duration)


@lru_cache(1024)  # A file can have thousands of segments.
def _read_file_properties(
    path: str, version: tuple[int, ...]
) -> tuple[int, float | None]:
    """Return the channel count (0 if there are no samples) and any exact duration."""
    with _open_decoder(path, path) as decoder, _add_name_to_errors(path):
        block = next(decoder.iter_blocks(0, None), None)
        return len(block.samples) if block else 0, decoder.duration


def measure_duration(recording: Any) -> float | None:
    """Return the seconds of a readable file or segment, or None for a pipe."""
    if not Path(path := get_source(recording)).is_file():
        return None
    version, segment = _get_file_version(path), _to_segment(recording, None)
    duration = _read_file_properties(path, version)[1]
    if duration is None:
        duration = segment.end or _decode_duration(path, version)
    return min(duration, segment.end or inf) - segment.start


@lru_cache(1024)
def _decode_duration(path: str, version: tuple[int, ...]) -> float:
    with _open_decoder(path, path) as decoder, _add_name_to_errors(path):
        blocks = decoder.iter_blocks(0, None)
        return sum(block.samples.shape[1] / block.sample_rate for block in blocks)


def _get_file_version(path: str) -> tuple[int, ...]:
    status = Path(path).stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def get_source(recording: Any) -> Any:
    """Return the path of a recording as a string, or else the recording itself."""
    source = recording.path if isinstance(recording, AudioSegment) else recording
    return os.fsdecode(source) if isinstance(source, PathLike) else source


def _get_name(recording: Any, index: int) -> str:
    source = get_source(recording)
    name = getattr(source, "name", None) if isinstance(source, FILE_TYPES) else source
    return name if isinstance(name, str) else f"Recording {index}"


def _to_segment(recording: Any, channel: int | None) -> AudioSegment:
    """Return a recording's time range, with ``channel`` unless it has its own."""
    segment = recording if isinstance(recording, AudioSegment) else AudioSegment("")
    return replace(segment, channel=channel) if segment.channel is None else segment


@contextmanager
def _add_name_to_errors(name: str) -> Iterator[None]:
    """Make every failure to read a recording an error that names it."""
    try:
        yield
    except InputError as error:
        raise FileError(name, None, t"{error}") from None
    except OSError as error:
        if error.filename is not None:
            raise
        raise FileError(name, None, f"reading failed: {error}") from error


@contextmanager
def _open_decoder(source: Any, name: str) -> Iterator[AudioDecoder]:
    with ExitStack() as stack:
        with _add_name_to_errors(name):
            decoder = AudioDecoder(_open_source(source, stack))
        yield stack.enter_context(closing(decoder))


def _open_source(source: Any, stack: ExitStack) -> ByteRange:
    """Return the bytes of a path, a buffer or a file object, with random access."""
    file = source
    if isinstance(source, str):
        file = stack.enter_context(Path(source).open("rb"))  # noqa: SIM115
    elif isinstance(source, BYTES_TYPES):
        file = BytesIO(source)
    elif isinstance(source, TextIOBase) or getattr(source, "closed", False):
        raise InputError("the file object must be open, in binary mode ('rb').")
    if not (hasattr(file, "seekable") and file.seekable()):
        # The checks need random access, and so does an MP4 whose index is at its end.
        copy = stack.enter_context(SpooledTemporaryFile(MAX_SPOOLED_BYTES))  # noqa: SIM115
        shutil.copyfileobj(file, copy)
        return ByteRange(copy, 0, copy.tell())
    position = file.tell()
    stack.callback(file.seek, position)  # Cross-validation reads a recording again.
    file.seek(0, os.SEEK_END)
    end = file.tell()
    start = position if position < end else 0  # At its end, it has just been written.
    return ByteRange(file, start, end - start)


def _split_pair(recording: Any, name: str) -> Iterator[Block]:
    """Validate a (samples, sample_rate) pair, and return its blocks."""
    if not (isinstance(recording, tuple | list) and len(recording) == 2):
        raise ValueError(f"{name} is a {type(recording).__name__}. {TYPE_ADVICE}")
    # soundfile returns the rate last, and SciPy returns it first.
    samples, rate = recording[::-1] if isinstance(recording[0], Real) else recording
    samples = np.asarray(samples)
    kind = samples.dtype.kind
    if not (isinstance(rate, Real) and kind in "iuf" and samples.ndim in (1, 2)):
        raise ValueError(f"{name} is not a numeric array with a rate. {TYPE_ADVICE}")
    if not MIN_SAMPLE_RATE <= float(rate) <= MAX_SAMPLE_RATE or rate % 1:
        raise ValueError(
            f"{name} has a sample rate of {rate} Hz. It must be an integer from "
            f"{MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE}."
        )
    samples = samples[:, None] if samples.ndim == 1 else samples
    if not 0 < samples.shape[1] <= MAX_CHANNELS:
        raise ValueError(
            f"{name} has shape {samples.shape}, but (n_samples, n_channels) is "
            "expected. Transpose it."
        )
    bit_depth = 8 * min(samples.itemsize, 4)
    if kind != "f" and bit_depth > 16:
        peak = max(-int(samples.min(initial=0)), int(samples.max(initial=0)))
        if peak <= FULL_SCALE:
            bit_depth = 16  # 16-bit audio in a wider type, as from a list.
    sample_rate = int(float(rate))
    size = BLOCK_SECONDS * sample_rate
    return (
        Block(convert_to_float(samples[start : start + size].T, bit_depth), sample_rate)
        for start in range(0, len(samples), size)
    )
