"""Decoding of an audio file with PyAV, in blocks."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import chain, groupby
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.extras import import_extra
from ._audio_bytes import TRUNCATED, AudioError, ByteRange
from ._audio_containers import Stream, split_streams

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1000, 384_000
BLOCK_SECONDS = 4
HISTORY_BLOCKS = 16  # Segments that overlap by less than these are decoded once.
MAX_EMPTY_BYTES = 1 << 14  # The headers of a recording without samples.
MAX_VORBIS_PADDING = 2048
MAX_OVERSHOOT_SECONDS = 0.5  # Kaldi's limit for a segment that ends after its file.

# None of these opens another file or a URL, as playlists such as hls and concat do.
DEMUXERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dss,dts,eac3,flac,flv,gsm,ircam,loas,"
    "matroska,mov,mp3,mpc,mpc8,mpeg,mpegts,mxf,nistsphere,ogg,rm,s16le,shn,sox,tak,"
    "tta,voc,w64,wav,wv"
)
OPEN_OPTIONS = {"format_whitelist": DEMUXERS, "protocol_whitelist": "none"}
# Their headers state the exact number of samples, which only decoding can verify.
COUNTED_DEMUXERS = {"ape", "flac", "tak", "tta", "wv"}
# Their timestamps are sample indices, also after a seek.
PCM_DEMUXERS = {"aiff", "au", "caf", "nistsphere", "s16le", "w64", "wav"}
SEEKABLE_CODECS = {("flac", "flac"), ("ogg", "opus"), ("ogg", "vorbis")}
PREROLL_SECONDS = 1  # A lossy decoder needs earlier packets to rebuild its state.
# A broadcast can start or resume in the middle of a frame.
BROADCAST_DEMUXERS = {"mp3", "mpeg", "mpegts"}
MAX_LOST_PACKETS, MAX_LOST_FRACTION = 2, 0.01


class Block(NamedTuple):
    """Float32 samples in [-1, 1] of shape (n_channels, n_samples), and their rate."""

    samples: NDArray
    sample_rate: int
    start_time: Fraction = Fraction(0)

    @property
    def end_time(self) -> Fraction:
        """The time after the last sample, in seconds."""
        return self.start_time + Fraction(self.samples.shape[1], self.sample_rate)

    def get_index(self, time: float) -> int:
        """Return the index of the sample at ``time``, clipped to this block."""
        rate = self.sample_rate
        time = min(time, float(self.end_time))
        return max(round(time * rate) - round(self.start_time * rate), 0)


class AudioDecoder:
    """Decodes time ranges of one file, in a single pass if they are in order."""

    def __init__(self, data: ByteRange) -> None:
        self._streams = split_streams(data, _detect_demuxer)
        self._history: deque[Block] = deque(maxlen=HISTORY_BLOCKS)
        self._blocks = self._decode_streams()
        self._is_seekable = False  # Known after the first block.

    def close(self) -> None:
        """Release the demuxer. The file stays open."""
        self._blocks.close()

    @cached_property
    def duration(self) -> float | None:
        """The duration in seconds, or None if it takes decoding the whole file."""
        self._move_to(0)
        if not self._is_seekable:
            return None
        self._move_to(inf)
        deque(self._iter_new_blocks(), maxlen=0)
        return float(self._history[-1].end_time) if self._history else 0

    def iter_blocks(self, start: float, end: float | None) -> Iterator[Block]:
        """Yield the samples from ``start`` to ``end`` seconds, or to the file's end."""
        if end is not None and self._streams[0].demuxer == "flac":
            # Only its last frames show whether a FLAC file is truncated.
            check_time_range(start, end, self.duration or inf)
        self._move_to(start)
        end_time, duration = inf if end is None else end, Fraction(0)
        for block in chain(list(self._history), self._iter_new_blocks()):
            first, last = block.get_index(start), block.get_index(end_time)
            if first < last:
                yield Block(block.samples[:, first:last], block.sample_rate)
            if (duration := block.end_time) >= end_time:
                return
        check_time_range(start, end, float(duration))

    def _iter_new_blocks(self) -> Iterator[Block]:
        for block in self._blocks:
            self._history.append(block)
            yield block

    def _move_to(self, start: float) -> None:
        """Restart the decoding if ``start`` is behind it, or a seek is faster."""
        if not self._history and next(self._iter_new_blocks(), None) is None:
            return
        is_behind = start < self._history[0].start_time
        is_far_ahead = start > self._history[-1].end_time + BLOCK_SECONDS
        if is_behind or (is_far_ahead and self._is_seekable):
            self._blocks.close()
            self._history.clear()
            if self._is_seekable and start > PREROLL_SECONDS:
                self._blocks = self._decode_from(start - PREROLL_SECONDS)
            else:
                self._blocks = self._decode_streams()

    def _decode_streams(self) -> Generator[Block]:
        time = Fraction(0)
        for stream in self._streams:
            with _open_audio(stream) as audio:
                self._is_seekable = len(self._streams) == 1 and _can_seek(audio, stream)
                frames = _decode_frames(audio, stream.demuxer)
                for block in _build_blocks(audio, stream.demuxer, frames, Fraction(0)):
                    block = block._replace(start_time=time)
                    time = block.end_time
                    yield block
        if not time and sum(s.data.size for s in self._streams) > MAX_EMPTY_BYTES:
            raise AudioError("the file is damaged: no samples could be decoded")

    def _decode_from(self, time: float) -> Generator[Block]:
        """Yield blocks from ``time`` or earlier, by seeking in the only stream."""
        (stream,) = self._streams
        with _open_audio(stream) as audio:
            if position := _seek_frames(audio, stream.demuxer, time):
                yield from _build_blocks(audio, stream.demuxer, *position)
                return
        yield from self._decode_streams()


def check_time_range(start: float, end: float | None, duration: float) -> None:
    """Raise `AudioError` if a segment is not within a file of this ``duration``."""
    if 0 < start >= duration or (end or 0) - duration > MAX_OVERSHOOT_SECONDS:
        raise AudioError(
            f"the file ends by {duration:.2f} s, so it has no segment with {start=} "
            f"and {end=}",
            "Correct the times, or copy the file again.",
        )


def _detect_demuxer(data: ByteRange) -> str | None:
    av = import_extra("av", "audio")
    try:
        with av.open(replace(data), "r", options=OPEN_OPTIONS) as container:
            return str(container.format.name.partition(",")[0])
    except av.FFmpegError:
        return None


@contextmanager
def _open_audio(stream: Stream) -> Iterator[Any]:
    """Provide PyAV's main audio stream, and convert PyAV's errors."""
    av = import_extra("av", "audio")
    options = OPEN_OPTIONS | stream.options
    try:
        with av.open(replace(stream.data), "r", stream.demuxer, options) as container:
            if not container.streams.audio:
                raise AudioError("the file has no audio track", "Remove it.")
            audio = container.streams.best("audio") or container.streams.audio[0]
            if audio.cctx is None:
                raise AudioError("FFmpeg cannot decode its codec", "Convert it to WAV.")
            for other in container.streams:
                if other.index != audio.index:
                    other.discard = av.stream.Discard.all
            audio.cctx.thread_count = 1
            if audio.cctx.name == "flac":
                audio.cctx.options = {"err_detect": "crccheck+explode"}
            yield audio
    except av.FFmpegError as error:
        problem = f"the file is truncated or damaged ({error.strerror})"
        raise AudioError(problem) from None


def _can_seek(audio: Any, stream: Stream) -> bool:
    codec = audio.cctx.name
    is_pcm = stream.demuxer in PCM_DEMUXERS and codec.startswith("pcm_")
    return bool(audio.duration) and (
        is_pcm or (stream.demuxer, codec) in SEEKABLE_CODECS
    )


def _seek_frames(
    audio: Any, demuxer: str, time: float
) -> tuple[Iterator[Any], Fraction] | None:
    """Return the frames from ``time`` or earlier and their start time, if possible."""
    av = import_extra("av", "audio")
    rate = audio.cctx.sample_rate
    # A capture of a broadcast does not start at 0.
    origin = next(_decode_frames(audio, demuxer)).pts
    # FFmpeg cannot seek to the last frames of a FLAC file.
    last_index = max(audio.duration - BLOCK_SECONDS * rate, 0)
    try:
        audio.container.seek(origin + int(min(time * rate, last_index)), stream=audio)
    except av.FFmpegError:
        return None
    frames = _decode_frames(audio, demuxer)
    if (first := next(frames, None)) is None:  # The header overstates the duration.
        return None
    return chain([first], frames), Fraction(first.pts - origin, rate)


def _build_blocks(
    audio: Any, demuxer: str, frames: Iterator[Any], time: Fraction
) -> Iterator[Block]:
    """Yield the blocks of a stream from ``time``, and check its declared length."""
    codec, declared_count = audio.cctx.name, audio.duration or 0
    for samples, rate in _join_frames(frames):
        if (demuxer, codec) == ("ogg", "vorbis"):
            # FFmpeg leaves the final padding in a stream that has a single page.
            remaining_count = declared_count - int(time * rate)
            if 0 < samples.shape[1] - remaining_count < MAX_VORBIS_PADDING:
                samples = samples[:, : max(remaining_count, 1)]
        yield (block := Block(samples, rate, time))
        time = block.end_time
    is_counted = demuxer in COUNTED_DEMUXERS or codec == "shorten"
    if is_counted and time * audio.cctx.sample_rate < declared_count:
        raise AudioError(TRUNCATED)


def _decode_frames(audio: Any, demuxer: str) -> Iterator[Any]:
    av = import_extra("av", "audio")
    lost_count = packet_count = 0
    is_broadcast = demuxer in BROADCAST_DEMUXERS
    is_pcm = audio.cctx.name.startswith("pcm_")
    min_packet_size = audio.cctx.block_align if is_pcm else 0
    for packet in audio.container.demux(audio):
        packet_count += 1
        if 0 < packet.size < min_packet_size:  # Padding after the last sample.
            continue
        if packet.is_corrupt and not is_broadcast and demuxer not in PCM_DEMUXERS:
            raise AudioError(TRUNCATED)
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if not is_broadcast:
                raise
            lost_count += 1
    if lost_count > MAX_LOST_PACKETS + MAX_LOST_FRACTION * packet_count:
        raise AudioError(f"{lost_count} of its {packet_count} packets are damaged")


def _join_frames(frames: Iterator[Any]) -> Iterator[tuple[NDArray, int]]:
    """Yield the samples of about `BLOCK_SECONDS` at a time, with their rate."""
    av = import_extra("av", "audio")
    for (sample_rate, *_), group in groupby(
        frames, lambda f: (f.sample_rate, f.format.name, f.layout.name)
    ):
        if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
            raise AudioError(
                f"its sample rate of {sample_rate} Hz is not from {MIN_SAMPLE_RATE} to "
                f"{MAX_SAMPLE_RATE}"
            )
        fifo, block_size = av.AudioFifo(), BLOCK_SECONDS * sample_rate
        for frame in group:
            frame.pts = None  # The FIFO would reject gaps in the timestamps.
            fifo.write(frame)
            while fifo.samples >= block_size:
                yield _convert_frame(fifo.read(block_size)), sample_rate
        if fifo.samples:
            yield _convert_frame(fifo.read()), sample_rate


def _convert_frame(frame: Any) -> NDArray:
    samples = frame.to_ndarray()
    if not frame.format.is_planar:
        samples = samples.reshape(frame.samples, -1).T
    return convert_to_float(samples, 8 * samples.itemsize)


def convert_to_float(samples: NDArray, bit_depth: int) -> NDArray:
    """Return a float32 copy, in which integers of ``bit_depth`` bits span [-1, 1]."""
    floats = samples.astype(np.float32, order="C")
    if samples.dtype.kind != "f":
        floats *= 2.0 ** (1 - bit_depth)
    if samples.dtype.kind == "u":
        floats -= 1
    return floats
