"""The structure of audio containers: where each stream lies, and whether it is whole.

FFmpeg, like a player, decodes as much of a truncated file as it finds, trusts a stale
size, and mishandles the boundary between concatenated files. So the sizes that a file
declares are checked here first, and each concatenated file is decoded separately.
"""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ._audio_bytes import TRUNCATED, AudioError, ByteRange, skip_tags, strip_tags
from ._audio_mp3 import split_mp3

SIGNATURE_BYTES = 16
MAX_TRAILING_BYTES = 1 << 16  # More than this is unlikely to be padding.
FLV_TAG_HEADER_BYTES = 11
GSM_FRAME_BYTES, GSM_SIGNATURE = 33, 0xD
PACKET_SIZES = {"gsm": [GSM_FRAME_BYTES], "mpegts": [188, 192, 204]}
OGG_PAGE_HEADER = struct.Struct("<5xB8xI4x4sB")
OGG_FIRST_PAGE, OGG_LAST_PAGE = 2, 4
EBML_HEADER = b"\x1a\x45\xdf\xa3"
MATROSKA_SEGMENT_ID = 0x08538067  # It contains everything after the header.
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

type StreamFinder = Callable[[ByteRange], ByteRange]


class Stream(NamedTuple):
    """A complete file in one format, with the name of FFmpeg's demuxer for it."""

    demuxer: str
    data: ByteRange
    options: dict[str, str] = {}


class ChunkLayout(NamedTuple):
    """A format that consists of chunks, each with an id and a size."""

    first_offset: int
    id_bytes: int
    size_format: str
    alignment: int
    data_id: bytes = b"data"
    size_includes_header: bool = False


class Chunk(NamedTuple):
    """The first four bytes of a chunk's id, and the offsets of its content."""

    id: bytes
    start: int
    end: int


WAV = ChunkLayout(12, 4, "<I", 2)
BIG_ENDIAN_WAV = ChunkLayout(12, 4, ">I", 2)
AIFF = ChunkLayout(12, 4, ">I", 2, b"SSND")
CAF = ChunkLayout(8, 4, ">Q", 1)
WAVE64 = ChunkLayout(40, 16, "<Q", 8, size_includes_header=True)
ASF = ChunkLayout(0, 16, "<Q", 1, b"\x36\x26\xb2\x75", size_includes_header=True)
AVI = ChunkLayout(0, 4, "<I", 2, b"RIFF")
RF64_SIZE_OFFSET = 28


def split_streams(
    data: ByteRange, probe_format: Callable[[ByteRange], str | None]
) -> list[Stream]:
    """Return each of the concatenated files. Raise `AudioError` for a truncated one.

    ``probe_format`` names the demuxer of a file that has no known signature.
    """
    data, streams = data.get_range(skip_tags(data, 0)), list[Stream]()
    if not data.size:
        raise AudioError("the file is empty or truncated")
    while container := _match_container(data):
        demuxer, find_first_stream = container
        first = find_first_stream(data)
        streams.append(
            _extract_wav_stream(first) if demuxer == "wav" else Stream(demuxer, first)
        )
        data = data.get_range(skip_tags(data, first.size))
        if 0 < data.size <= MAX_TRAILING_BYTES:  # Padding can precede another file.
            data = data.get_range(data.find_pattern(ANY_SIGNATURE, 0))
    if streams:
        if data.size > MAX_TRAILING_BYTES:
            raise AudioError(f"the last {data.size} bytes are not part of the audio")
        return streams
    data = strip_tags(data)
    # FFmpeg's probe misses short GSM files, and MP3 files that start with other bytes.
    frame_starts = data.read_at(0, 32 * GSM_FRAME_BYTES)[::GSM_FRAME_BYTES]
    is_gsm = all(byte >> 4 == GSM_SIGNATURE for byte in frame_starts)
    probed_demuxer = "gsm" if is_gsm else probe_format(data)
    if probed_demuxer in ("mp3", None):
        runs = split_mp3(data)
        min_size = 0 if probed_demuxer else data.size // 2
        if sum(run.size for run in runs) > min_size:
            return [Stream("mp3", run) for run in runs]
    if probed_demuxer is None:
        raise AudioError("the file is damaged, or is not audio in a supported format")
    if all(data.size % size for size in PACKET_SIZES.get(probed_demuxer, [1])):
        raise AudioError(TRUNCATED)
    return [Stream(probed_demuxer, data)]


def _match_container(data: ByteRange) -> tuple[str, StreamFinder] | None:
    if not (signature := data.read_at(0, SIGNATURE_BYTES)):
        return None
    for pattern, demuxer, find_first_stream in CONTAINERS:
        if re.match(pattern, signature, re.DOTALL):
            return demuxer, find_first_stream
    return None


def _is_placeholder(size: int) -> bool:
    """Return whether ``size`` is one of the maxima that writers to a pipe declare."""
    return (
        0x7EFF0000 <= size <= 0x80010000 or 0xFFFF0000 <= size < 2**32 or size > 2**62
    )


def _iter_chunks(data: ByteRange, layout: ChunkLayout, offset: int) -> Iterator[Chunk]:
    header_size = layout.id_bytes + struct.calcsize(layout.size_format)
    while len(header := data.read_at(offset, header_size)) == header_size:
        if not any(header):
            return
        (size,) = struct.unpack_from(layout.size_format, header, layout.id_bytes)
        start = offset + header_size
        end = start + max(size - header_size * layout.size_includes_header, 0)
        yield Chunk(header[:4], start, end)
        offset = end + -end % layout.alignment


def _find_chunked_stream(layout: ChunkLayout, data: ByteRange) -> ByteRange:
    """Check the size of the chunk of samples, and correct it if it is too small."""
    chunks = _iter_chunks(data, layout, layout.first_offset)
    if (chunk := next((c for c in chunks if c.id == layout.data_id), None)) is None:
        raise AudioError("the file is truncated or damaged: it has no data chunk")
    size_format, end = layout.size_format, chunk.end
    size_offset = chunk.start - struct.calcsize(size_format)
    if data.read_at(12, 4) == b"ds64":
        size_format, size_offset = "<Q", RF64_SIZE_OFFSET
        end = chunk.start + int.from_bytes(data.read_at(size_offset, 8), "little")
    if end > data.size + 1:  # Some writers count a padding byte that they omit.
        if not _is_placeholder(end - chunk.start):
            raise AudioError(TRUNCATED)
    else:
        for offset in end + -end % layout.alignment, end:  # Some writers do not pad.
            if (stream_end := _find_metadata_end(data, layout, offset)) is not None:
                return data.get_range(0, stream_end)
    # The writer never updated the header, so the samples continue to the end.
    if layout is AIFF:  # FFmpeg looks for chunks only within the size of FORM.
        data = data.replace_bytes(4, struct.pack(">I", min(data.size - 8, 2**31 - 1)))
    size = data.size - (0 if layout.size_includes_header else chunk.start)
    max_size = 256 ** struct.calcsize(size_format) - 1
    return data.replace_bytes(
        size_offset, struct.pack(size_format, min(size, max_size))
    )


def _find_metadata_end(data: ByteRange, layout: ChunkLayout, offset: int) -> int | None:
    """Return the end of the metadata at ``offset``, or None if samples are there."""
    if offset + 1 >= data.size:
        return data.size
    is_metadata = False
    for chunk in _iter_chunks(data, layout, offset):
        if _match_container(data.get_range(offset)):
            return offset
        is_valid = re.fullmatch(rb"[ -~]{4}", chunk.id) and chunk.end <= data.size + 1
        if not (is_valid or chunk.id == b"LIST"):
            break
        is_metadata, offset = True, chunk.end + -chunk.end % layout.alignment
    if skip_tags(data, offset) > offset:
        return offset
    # Samples can resemble one chunk, but not one that ends near the end of the file.
    is_at_end = data.size - offset <= MAX_TRAILING_BYTES
    return data.size if is_metadata and is_at_end else None


def _extract_wav_stream(data: ByteRange) -> Stream:
    """Return 16-bit PCM as raw samples, which FFmpeg opens without probing them."""
    if data.read_at(0, 4) == b"RIFF" and data.size < 2**32:
        tag = channel_count = rate = frame_bytes = bit_depth = 0
        for chunk in _iter_chunks(data, WAV, WAV.first_offset):
            if chunk.id == b"fmt ":
                fields = struct.unpack("<HHI4xHH", data.read_exactly(chunk.start, 16))
                tag, channel_count, rate, frame_bytes, bit_depth = fields
            elif chunk.id == WAV.data_id:
                break
        if (tag, bit_depth, frame_bytes) == (1, 16, 2 * channel_count) and rate:
            options = {"sample_rate": str(rate), "ch_layout": f"{channel_count}C"}
            samples = data.get_range(chunk.start, chunk.end)
            return Stream("s16le", samples, options | {"probesize": "32"})
    return Stream("wav", data)


def _check_chunk_sizes(layout: ChunkLayout, data: ByteRange) -> ByteRange:
    for chunk in _iter_chunks(data, layout, layout.first_offset):
        is_too_long = chunk.id == layout.data_id and chunk.end > data.size + 1
        if is_too_long and not _is_placeholder(chunk.end - chunk.start):
            raise AudioError(TRUNCATED)
        if _match_container(data.get_range(chunk.end)):
            return data.get_range(0, chunk.end)
    return data


def _find_flac_stream(data: ByteRange) -> ByteRange:
    """Return the bytes before the next FLAC signature. Decoding finds truncation."""
    return strip_tags(data.get_range(0, data.find_pattern(rb"fLaC[\0\x80]\0\0\x22", 1)))


def _check_flv_size(data: ByteRange) -> ByteRange:
    """Check that the file ends with a tag, which is followed by its own size."""
    tag_size = int.from_bytes(data.read_at(data.size - 4, 4))
    content_size = int.from_bytes(data.read_at(data.size - 3 - tag_size, 3))
    if tag_size != content_size + FLV_TAG_HEADER_BYTES:
        raise AudioError(TRUNCATED)
    return data


def _check_au_size(data: ByteRange) -> ByteRange:
    offset, size = struct.unpack(">II", data.read_exactly(4, 8))
    if offset + size > data.size and not _is_placeholder(size):
        raise AudioError(TRUNCATED)
    return data


def _check_sphere_size(data: ByteRange) -> ByteRange:
    size_field = data.read_exactly(8, 8).strip()
    header = data.read_exactly(0, int(size_field) if size_field.isdigit() else 1024)
    if re.search(rb"law,embedded-shorten", header):
        raise AudioError(
            "FFmpeg cannot decode shorten-compressed mu-law SPHERE",
            "Convert it with `sph2pipe -f wav -p INPUT OUTPUT`, which keeps both "
            "channels, and select a channel of the result.",
        )
    if b"embedded-" not in header:
        fields = {k: int(v) for k, v in re.findall(rb"(\w+) -\w+ (\d{1,18})\s", header)}
        size = fields.get(b"sample_count", 0) * fields.get(b"sample_n_bytes", 1)
        # Some writers sum sample_count over the channels.
        if size != data.size - len(header) < size * fields.get(b"channel_count", 1):
            raise AudioError(TRUNCATED)
    return data


def _find_ogg_stream(data: ByteRange) -> ByteRange:
    """Return the pages up to the end of every multiplexed stream that has begun."""
    open_serials: set[int] = set()
    offset = 0
    while open_serials or not offset:
        header = data.read_at(offset, OGG_PAGE_HEADER.size)
        if len(header) < OGG_PAGE_HEADER.size:
            raise AudioError(f"{TRUNCATED}: the Ogg stream has no end-of-stream page")
        flags, serial, checksum, size_count = OGG_PAGE_HEADER.unpack(header)
        sizes = data.read_exactly(offset + len(header), size_count)
        body = data.read_exactly(offset + len(header) + size_count, sum(sizes))
        page = header[:22] + bytes(4) + header[26:] + sizes + body
        # FFmpeg would drop a damaged page silently.
        if _compute_ogg_checksum(page) != checksum or (
            flags & OGG_FIRST_PAGE and serial in open_serials
        ):
            raise AudioError(f"the file is truncated or damaged at byte {offset}")
        open_serials.add(serial)
        if flags & OGG_LAST_PAGE:
            open_serials.remove(serial)
        offset += len(page)
    return data.get_range(0, offset)


def _compute_ogg_checksum(page: bytes) -> bytes:
    """Return Ogg's CRC-32, which is zlib's with the opposite bit order."""
    crc = zlib.crc32(page.translate(REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4).translate(REVERSED_BITS)


def _find_mp4_stream(data: ByteRange) -> ByteRange:
    offset, box_types = 0, list[bytes]()
    while offset + 8 <= data.size:
        size, box_type = struct.unpack(">I4s", data.read_at(offset, 8))
        if box_type == b"ftyp" and b"mdat" in box_types:
            data = data.get_range(0, offset)
            break
        if size == 1:
            size = int.from_bytes(data.read_exactly(offset + 8, 8))
        offset = offset + size if size else data.size
        if box_type in (b"mdat", b"moof", b"moov"):  # Cameras append other data.
            box_types.append(box_type)
            if offset > data.size:
                raise AudioError(TRUNCATED)
    if not {b"mdat", b"moov"} <= set(box_types) or box_types[-1] == b"moof":
        raise AudioError(TRUNCATED)
    return data


def _find_matroska_stream(data: ByteRange) -> ByteRange:
    """Check element sizes. A live recording declares those of its blocks only."""
    offset = 0
    while offset < data.size:
        if offset and data.read_at(offset, 4) == EBML_HEADER:
            break
        element_id, size_offset = _read_ebml_integer(data, offset)
        size, offset = _read_ebml_integer(data, size_offset)
        max_size = 2 ** (7 * (offset - size_offset)) - 1
        if size != max_size:  # The maximum means unknown: the children follow.
            offset += size
            if offset > data.size:
                raise AudioError(TRUNCATED)
            if element_id == MATROSKA_SEGMENT_ID and size:
                break
    return data.get_range(0, offset)


def _read_ebml_integer(data: ByteRange, offset: int) -> tuple[int, int]:
    """Return the value of a variable-length integer, and the offset after it."""
    length = 9 - data.read_exactly(offset, 1)[0].bit_length()
    if length > 8:
        raise AudioError(f"the file is truncated or damaged at byte {offset}")
    value = int.from_bytes(data.read_exactly(offset, length))
    return value % 2 ** (7 * length), offset + length


CONTAINERS: list[tuple[bytes, str, StreamFinder]] = [
    (rb"(RIFF|RF64|BW64)....WAVE", "wav", partial(_find_chunked_stream, WAV)),
    (rb"RIFX....WAVE", "wav", partial(_find_chunked_stream, BIG_ENDIAN_WAV)),
    (rb"riff\x2e\x91\xcf\x11", "w64", partial(_find_chunked_stream, WAVE64)),
    (rb"FORM....AIF[FC]", "aiff", partial(_find_chunked_stream, AIFF)),
    (rb"caff", "caf", partial(_find_chunked_stream, CAF)),
    (rb"RIFF....AVI ", "avi", partial(_check_chunk_sizes, AVI)),
    (rb"\x30\x26\xb2\x75\x8e\x66", "asf", partial(_check_chunk_sizes, ASF)),
    (rb"\.snd", "au", _check_au_size),
    (rb"NIST_1A\n", "nistsphere", _check_sphere_size),
    (rb"fLaC", "flac", _find_flac_stream),
    (rb"FLV\x01", "flv", _check_flv_size),
    (rb"OggS", "ogg", _find_ogg_stream),
    (rb"....(ftyp|moov|mdat|wide)", "mov", _find_mp4_stream),
    (EBML_HEADER, "matroska", _find_matroska_stream),
]
ANY_SIGNATURE = b"|".join(pattern for pattern, _, _ in CONTAINERS)
