"""Byte ranges of an audio file, and the ID3 and APE tags around its audio."""

import os
import re
import struct
from dataclasses import dataclass, replace
from typing import IO, Self

from .._utils.errors import InputError, Message, PythonAdvice

PAIR_ADVICE = PythonAdvice(" You can also pass (samples, sample_rate).")
DEFAULT_REMEDY = t"Copy it again, or convert it to WAV.{PAIR_ADVICE}"
TRUNCATED = "the file is truncated"
SEARCH_BYTES, MAX_MATCH_BYTES = 1 << 14, 16
ID3V1_BYTES, ID3V2_HEADER_BYTES, APE_HEADER_BYTES = 128, 10, 32


class AudioError(InputError):
    """Why a recording is unreadable. The caller that knows its name reports it."""

    def __init__(self, problem: str, remedy: Message = DEFAULT_REMEDY) -> None:
        super().__init__(t"{problem}. {remedy}")


@dataclass
class ByteRange:
    """A read-only file object for a range of a seekable file.

    It has no name, so FFmpeg can derive neither a format nor a directory from it.
    """

    file: IO[bytes]
    start: int
    size: int
    patches: tuple[tuple[int, bytes], ...] = ()
    position: int = 0

    def get_range(self, start: int, end: int | None = None) -> Self:
        """Return the range from offset ``start`` to offset ``end``."""
        end = self.size if end is None else min(end, self.size)
        return type(self)(self.file, self.start + start, max(end - start, 0))

    def replace_bytes(self, offset: int, content: bytes) -> Self:
        """Return a view of this range that has ``content`` at ``offset``."""
        return replace(self, patches=(*self.patches, (offset, content)))

    def read_at(self, offset: int, size: int) -> bytes:
        """Return up to ``size`` bytes from ``offset``."""
        if not 0 <= offset < self.size:
            return b""
        self.file.seek(self.start + offset)
        content = self.file.read(min(size, self.size - offset))
        for patch_offset, patch in self.patches:
            if -len(patch) < (index := patch_offset - offset) < len(content):
                prefix = content[: max(index, 0)] + patch[max(-index, 0) :]
                content = (prefix + content[len(prefix) :])[: len(content)]
        return content

    def find_pattern(self, pattern: bytes, offset: int) -> int:
        """Return the offset of the next match of a short ``pattern``, or the size."""
        for start in range(offset, self.size, SEARCH_BYTES):
            content = self.read_at(start, SEARCH_BYTES + MAX_MATCH_BYTES)
            if match := re.search(pattern, content, re.DOTALL):
                return start + match.start()
        return self.size

    def read_exactly(self, offset: int, size: int) -> bytes:
        """Return ``size`` bytes from ``offset``, or raise `AudioError`."""
        if offset + size > self.size:
            raise AudioError(TRUNCATED)
        return self.read_at(offset, size)

    def read(self, size: int) -> bytes:
        """Return up to ``size`` bytes from the current position."""
        content = self.read_at(self.position, size)
        self.position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Set and return the current position."""
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def tell(self) -> int:
        """Return the current position."""
        return self.position


def skip_tags(data: ByteRange, offset: int) -> int:
    """Return the offset after any tags that start at ``offset``."""
    while True:
        header = data.read_at(offset, APE_HEADER_BYTES).ljust(APE_HEADER_BYTES, b"\xff")
        if header.startswith(b"ID3") and header[3] < 5 and header[6:10].isascii():
            size = sum(byte << 7 * i for i, byte in enumerate(header[9:5:-1]))
            has_footer = bool(header[5] & 0x10)
            offset += size + ID3V2_HEADER_BYTES * (1 + has_footer)
        elif header.startswith(b"TAG"):
            offset += ID3V1_BYTES
        elif header.startswith(b"APETAGEX"):
            size, flags = struct.unpack_from("<I4xI", header, 12)
            is_header = bool(flags & 1 << 29)
            offset += APE_HEADER_BYTES + size * is_header
        else:
            return offset


def strip_tags(data: ByteRange) -> ByteRange:
    """Return ``data`` without the ID3v1 and APE tags at its end."""
    end = data.size
    if data.read_at(end - ID3V1_BYTES, 3) == b"TAG":
        end -= ID3V1_BYTES
    footer = data.read_at(end - APE_HEADER_BYTES, APE_HEADER_BYTES)
    if footer.startswith(b"APETAGEX"):
        size, flags = struct.unpack_from("<I4xI", footer, 12)
        has_header = bool(flags & 1 << 31)
        end -= size + APE_HEADER_BYTES * has_header
    return data.get_range(0, end) if end > 0 else data
