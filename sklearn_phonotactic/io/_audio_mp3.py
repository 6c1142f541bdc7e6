"""The frames of an MP3 file, which has no container to state where its audio lies."""

import re
from functools import lru_cache
from typing import NamedTuple

from ._audio_bytes import TRUNCATED, AudioError, ByteRange, skip_tags

HEADER_BYTES = 4
MIN_RUN_FRAMES = 3  # Fewer consecutive frame headers can occur by chance in an image.
MAX_GAP_BYTES = 1 << 13  # A broadcast can lose a few frames.
FRAME_COUNT_TOLERANCE = 1  # Encoders differ on whether the header's frame counts.
SAMPLE_RATES = (44_100, 48_000, 32_000)
# In kbit/s, by (is MPEG-1, layer), for the bit rate indices 1 to 14.
LOW_BIT_RATES = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
BIT_RATES = {
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 2): LOW_BIT_RATES,
    (False, 3): LOW_BIT_RATES,
}
# The first frame can be a Xing, Info or VBRI header, with a count of frames.
LENGTH_HEADER = re.compile(
    rb"\xff...(?:..)?\0{7,32}(?:(?:Xing|Info)\0\0\0[\1\3\5\7\t\v\r\17]|VBRI.{10})(....)",
    re.DOTALL,
)
LENGTH_HEADER_BYTES = 56


class FrameHeader(NamedTuple):
    """A frame's size in bytes, and its (layer, sample rate, whether it is mono)."""

    size: int
    format: tuple[int, int, bool]


class FrameRun(NamedTuple):
    """Consecutive frames of one format. ``declared_count`` is 0 if it is unknown."""

    end: int
    frame_count: int
    declared_count: int


def split_mp3(data: ByteRange) -> list[ByteRange]:
    """Return each run of layer II or III frames, without the bytes between them."""
    runs: list[ByteRange] = []
    offset = previous_end = missing_count = 0
    while (start := _find_frame(data, offset)) is not None:
        run = _measure_run(data, start)
        is_adjacent = start == previous_end or run.declared_count
        if run.frame_count < MIN_RUN_FRAMES and not is_adjacent:
            offset = start + 1
            continue
        if runs and start - previous_end > MAX_GAP_BYTES:
            raise AudioError(f"the file is damaged at byte {previous_end}")
        if run.declared_count:
            _check_missing_frames(missing_count)
            missing_count = run.declared_count + 1
        missing_count -= run.frame_count
        if run.end > data.size:
            raise AudioError(TRUNCATED)
        if run.frame_count > 1:  # FFmpeg cannot open a single frame.
            runs.append(data.get_range(start, run.end))
        offset = previous_end = skip_tags(data, run.end)
    _check_missing_frames(missing_count)
    return runs


def _check_missing_frames(missing_count: int) -> None:
    if missing_count > FRAME_COUNT_TOLERANCE:
        raise AudioError(TRUNCATED)


def _find_frame(data: ByteRange, offset: int) -> int | None:
    """Return the offset of the next valid frame header that is not inside a tag."""
    while (offset := data.find_pattern(rb"\xff[\xe0-\xff]|ID3", offset)) < data.size:
        if _parse_header(data.read_at(offset, HEADER_BYTES)):
            return offset
        offset = max(skip_tags(data, offset), offset + 1)
    return None


def _measure_run(data: ByteRange, offset: int) -> FrameRun:
    """Follow the frames from ``offset`` until another format or file starts."""
    frame_count = declared_count = 0
    run_format = None
    while True:
        content = data.read_at(offset, LENGTH_HEADER_BYTES)
        header = _parse_header(content[:HEADER_BYTES])
        if header is None or header.format != (run_format or header.format):
            break
        if match := LENGTH_HEADER.match(content):
            if frame_count:
                break
            declared_count = int.from_bytes(match[1])
        run_format = header.format
        frame_count += 1
        offset += header.size
    return FrameRun(offset, frame_count, declared_count)


@lru_cache(1024)
def _parse_header(header: bytes) -> FrameHeader | None:
    bits = int.from_bytes(header)
    version, layer = bits >> 19 & 3, 4 - (bits >> 17 & 3)
    bit_rate_index, rate_index = bits >> 12 & 15, bits >> 10 & 3
    is_valid = version != 1 and layer in (2, 3) and 0 < bit_rate_index < 15
    if bits >> 21 != 0x7FF or not is_valid or rate_index == 3:
        return None
    is_mpeg1, padding, is_mono = version == 3, bits >> 9 & 1, bits >> 6 & 3 == 3
    sample_rate = SAMPLE_RATES[rate_index] // {3: 1, 2: 2, 0: 4}[version]
    sample_count = 1152 if is_mpeg1 or layer == 2 else 576
    bytes_per_second = 125 * BIT_RATES[is_mpeg1, layer][bit_rate_index - 1]
    size = sample_count * bytes_per_second // sample_rate + padding
    return FrameHeader(size, (layer, sample_rate, is_mono))
