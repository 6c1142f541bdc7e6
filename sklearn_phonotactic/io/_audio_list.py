"""Lists of recordings: Kaldi's ``wav.scp`` and ``segments``, and directories."""

import os
import re
import shlex
from collections import Counter
from dataclasses import replace
from getopt import GetoptError, gnu_getopt
from math import inf
from pathlib import Path

from .._utils.atomic import StrPath
from ._audio import AudioSegment
from ._entries import (
    Entry,
    index_by_id,
    is_number,
    merge_by_id,
    normalize_id,
    parse_kaldi_table,
)
from ._files import get_stem, get_suffix, iter_numbered_lines, list_files
from ._formats import AUDIO_SUFFIXES

SHELL_SYNTAX = re.compile(r"[|;&<>$`*?]")


def read_audio_list(
    path: StrPath, *, segments: StrPath | None = None
) -> dict[str, Path | AudioSegment]:
    r"""Read Kaldi's ``wav.scp``, and optionally a ``segments`` file.

    No audio file is opened until an estimator reads it.

    Parameters
    ----------
    path : path
        On each line an id, then an audio file. As in Kaldi, a relative path starts from
        the working directory, not from the directory of `path`. The command
        ``sph2pipe -f wav -p -c 1 call.sph |`` is parsed into a file and a channel.
    segments : path, default=None
        On each line an utterance id, an id from `path`, the start and the end in
        seconds, and optionally a channel from 0. An end of -1 is the recording's end.

    Returns
    -------
    recordings : dict of str to Path or AudioSegment
        Absolute paths, or an `AudioSegment` for each utterance of `segments` and each
        command that selects a channel or a time range.
        `MFCCExtractor` and `PhoneRecognizer` take a list of either.

    Raises
    ------
    ValueError
        If a line is malformed or an id occurs twice. Any shell command other than
        ``sph2pipe`` is rejected. No command is ever run.

    See Also
    --------
    align : Join the recordings to their labels.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_phonotactic.io import read_audio_list
    >>> with TemporaryDirectory() as directory:
    ...     scp, segments = Path(directory, "wav.scp"), Path(directory, "segments")
    ...     _ = scp.write_text("call audio/call.wav\n")
    ...     _ = segments.write_text("hello call 0.5 2\n")
    ...     read_audio_list(scp, segments=segments)
    {'hello': AudioSegment(path=...call.wav'), start=0.5, end=2.0, channel=None)}
    """
    directory = Path.cwd()
    entries = parse_kaldi_table(path, iter_numbered_lines(path))
    files = index_by_id(
        (e._replace(value=_parse_recording(e, directory)) for e in entries), path
    )
    if segments is None:
        return files
    entries = parse_kaldi_table(segments, iter_numbered_lines(segments))
    return index_by_id(
        (e._replace(value=_parse_segment(e, files, path)) for e in entries), segments
    )


def find_audio_files(paths: list[Path]) -> dict[str, Path]:
    """Return the given files, and the audio files under the given directories, by id.

    An id is a file's stem. If files in different directories share a stem, every id
    also has its directories. Files that differ only in their suffix keep it.
    """
    explicit_files = set(paths)
    files = [
        file
        for file in list_files(paths)
        if file in explicit_files or get_suffix(file) in AUDIO_SUFFIXES
    ]
    if not files:
        raise ValueError(f"{paths[0]} has no audio files, such as *.wav.")
    directories = [file.absolute().parent for file in files]
    stems = [normalize_id(get_stem(file)) for file in files]
    counts = Counter(zip(directories, stems, strict=True))
    ids = [
        normalize_id(file.name) if counts[directory, stem] > 1 else stem
        for file, directory, stem in zip(files, directories, stems, strict=True)
    ]
    if len(set(stems)) < len(counts):
        root = os.path.commonpath(directories)
        ids = [
            normalize_id((directory.relative_to(root) / name).as_posix())
            for directory, name in zip(directories, ids, strict=True)
        ]
    return merge_by_id((f, {key: f}) for key, f in zip(ids, files, strict=True))


def _parse_recording(entry: Entry, directory: Path) -> Path | AudioSegment:
    if entry.value.endswith("|") or entry.value.startswith("|"):
        return _parse_sph2pipe(entry, directory)
    return directory / _parse_file_name(entry)


def _parse_sph2pipe(entry: Entry, directory: Path) -> Path | AudioSegment:
    """Return the audio that a ``sph2pipe`` command would write, without running it."""
    try:
        program, *arguments = shlex.split(entry.value.removesuffix("|"))
    except ValueError:
        program, arguments = "", []
    if Path(program).stem != "sph2pipe" or SHELL_SYNTAX.search(" ".join(arguments)):
        raise entry.make_error(
            "this entry is a shell command, and commands are never run. Save its "
            "output as a WAV file and list that. If it only converts the format of a "
            "whole file, list that file itself."
        )
    try:
        # -f, -p, -u and -a change only the encoding of the output.
        pairs, (name,) = gnu_getopt(arguments, "f:puac:t:")
        options = dict(pairs)
        channel = {None: None, "1": 0, "2": 1}[options.get("-c")]
        start, end = options.get("-t", ":").split(":")
        segment = AudioSegment(
            directory / name, float(start or 0), float(end) if end else None, channel
        )
    except GetoptError, KeyError, ValueError:
        raise entry.make_error(
            "commands are never run, and only this form of sph2pipe is parsed: "
            "`sph2pipe [-f TYPE] [-p|-u|-a] [-c 1|2] [-t START:END] FILE |`. Correct "
            "it, or save its output as a WAV file and list that."
        ) from None
    return segment if options.keys() & {"-c", "-t"} else directory / name


def _parse_file_name(entry: Entry) -> str:
    name: str = entry.value
    if re.search(r":\d+(\[[\d:,]*\])?$", name):
        raise entry.make_error(
            "this entry is an offset into a Kaldi archive. Write each recording to its "
            "own file with wav-copy, and list those."
        )
    if name in ("", "-"):
        raise entry.make_error(
            "expected an id, then an audio file. Add the missing one."
        )
    # Windows' "Copy as path" adds quotes.
    return name[1:-1] if name[0] == name[-1] == '"' else name


def _parse_segment(
    entry: Entry, files: dict[str, Path | AudioSegment], scp: StrPath
) -> AudioSegment:
    fields = entry.value.split()
    if not (
        len(fields) in (3, 4)
        and all(map(is_number, fields[1:3]))
        and all(re.fullmatch(r"\d{1,4}", channel) for channel in fields[3:])
    ):
        raise entry.make_error(
            "expected a recording, a start and an end in seconds, such as 1.25, and "
            f"an optional channel from 0. Correct {entry.value[:80]!r}."
        )
    if (recording := files.get(normalize_id(fields[0]))) is None:
        raise entry.make_error(
            f"the recording {fields[0][:200]!r} is not in {scp}. Add it there, or "
            "remove this line."
        )
    start, end = map(float, fields[1:3])
    channel = int(fields[3]) if fields[3:] else None
    try:
        segment = AudioSegment("", start, None if end == -1 else end, channel)
        if isinstance(recording, Path):
            return replace(segment, path=recording)
        return _select_range(recording, segment)
    except ValueError as error:
        raise entry.make_error(t"{error}") from None


def _select_range(recording: AudioSegment, segment: AudioSegment) -> AudioSegment:
    """Return the part of a file that is ``segment`` of the output of a command."""
    if recording.channel is not None and segment.channel:
        raise ValueError(
            f"sph2pipe -c selects one channel, so channel {segment.channel} does not "
            "exist. Remove -c, or the channel on this line."
        )
    channel = segment.channel if recording.channel is None else recording.channel
    end = recording.end
    if segment.end is not None:
        end = min(recording.start + segment.end, end or inf)
    return AudioSegment(recording.path, recording.start + segment.start, end, channel)
