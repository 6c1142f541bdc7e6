"""NIST's time-marked conversation (CTM) files."""

import re
from collections.abc import Iterable, Iterator
from math import isfinite, nan
from operator import itemgetter

from .._utils.atomic import StrPath
from .._utils.errors import FileError
from ._entries import Entry, NumberedLine, is_number

FIELD_NAMES = "recording, channel, start, duration, token and an optional confidence"
MISSING_CONFIDENCES = {
    "NA",
    "N/A",
    "<NA>",
    "NAN",
    "-NAN",
    "INF",
    "-INF",
    "NULL",
    "*",
    "-",
}
ALTERNATIVE_MARKERS = {"<ALT_BEGIN>", "<ALT>", "<ALT_END>"}
TOKEN_TAGS = re.compile(r"(?<=[^\\]);.*")


def parse_ctm(path: StrPath, lines: Iterable[NumberedLine]) -> Iterator[Entry]:
    """Yield each channel of each recording, with its tokens in order of time."""
    transcripts: dict[tuple[str, str], _ChannelTranscript] = {}
    for line_number, line in lines:
        if line.startswith(";;"):
            continue
        fields = line.split()
        # NIST's later evaluations add a token type and a speaker.
        if not 5 <= len(fields) <= 8 or not (
            len(fields) == 5
            or is_number(fields[5])
            or fields[5].upper() in MISSING_CONFIDENCES
        ):
            problem = f"a CTM line has {FIELD_NAMES}. Correct {line[:80]!r}."
            raise FileError(path, line_number, problem)
        if (transcript := transcripts.get(key := (fields[0], fields[1]))) is None:
            transcript = transcripts[key] = _ChannelTranscript(
                path, fields[0], line_number
            )
        transcript.add_token(line_number, fields[2], fields[3], fields[4])
    for (recording, channel), transcript in transcripts.items():
        yield Entry(
            recording, transcript.join_tokens(), path, transcript.first_line, channel
        )


def add_channels_to_ids(entries: list[Entry]) -> list[Entry]:
    """Add the channel to every CTM id, if any recording has several."""
    channels = {(entry.id, entry.channel) for entry in entries if entry.channel}
    if len(channels) == len({recording for recording, _ in channels}):
        return entries
    return [e._replace(id=f"{e.id}-{e.channel}") if e.channel else e for e in entries]


class _ChannelTranscript:
    """The tokens of one channel, with the first of each set of alternatives."""

    def __init__(self, path: StrPath, recording: str, line: int) -> None:
        self.path, self.recording, self.first_line = path, recording, line
        self.timed_tokens: list[tuple[float, str]] = []
        self.open_block_lines: list[int] = []
        # The depth of the outermost block that is past its first alternative, or 0.
        self.skipped_depth = 0

    def add_token(self, line: int, start: str, duration: str, token: str) -> None:
        if ";" in token:
            token = TOKEN_TAGS.sub("", token).replace("\\;", ";")
        if token[0] == "<" and token.upper() in ALTERNATIVE_MARKERS:
            return self._handle_marker(line, token.upper())
        # "@" is the null word only inside a block. Outside, it is SAMPA's schwa.
        if self.open_block_lines and (self.skipped_depth or token == "@"):
            return
        try:
            time, length = float(start), float(duration)
        except ValueError:
            time = length = nan
        if not isfinite(time + length):
            problem = (
                f"the start {start[:20]!r} and duration {duration[:20]!r} must be "
                f"seconds, written like 1.25. A CTM line has {FIELD_NAMES}."
            )
            raise FileError(self.path, line, problem, self.recording)
        self.timed_tokens.append((time, token))

    def _handle_marker(self, line: int, marker: str) -> None:
        depth = len(self.open_block_lines)
        if marker == "<ALT_BEGIN>":
            self.open_block_lines.append(line)
        elif not depth:
            problem = f"{marker} has no <ALT_BEGIN> before it. Add one."
            raise FileError(self.path, line, problem, self.recording)
        elif marker == "<ALT>":
            self.skipped_depth = self.skipped_depth or depth
        else:
            self.open_block_lines.pop()
            if self.skipped_depth == depth:
                self.skipped_depth = 0

    def join_tokens(self) -> str:
        if self.open_block_lines:
            problem = "<ALT_BEGIN> has no <ALT_END>. Add it, or copy the file again."
            raise FileError(
                self.path, self.open_block_lines[-1], problem, self.recording
            )
        return " ".join(
            token for _, token in sorted(self.timed_tokens, key=itemgetter(0))
        )
