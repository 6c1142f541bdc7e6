"""Detection of a file's format from its name and its first lines."""

import re
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from .._utils.atomic import StrPath
from .._utils.errors import FileError, Function, InputError, Message, Parameter
from ._delimited import TABLE_SUFFIXES
from ._entries import NUMBER, NumberedLine
from ._files import HEAD_LINES, StrPaths, get_suffix, list_files, open_bytes
from ._htk_labels import MLF_HEADER


class InputKind(StrEnum):
    """What a file holds for each utterance."""

    TRANSCRIPTS = auto()
    LATTICES = auto()
    COUNTS = auto()
    AUDIO = auto()


class FileFormat(StrEnum):
    """A file format. The values are those of ``format=`` and ``--format``."""

    TRANSCRIPTS = auto()  # Any of the next six: see detect_transcript_format.
    KALDI = auto()
    HTK = auto()
    CTM = auto()
    PLAIN = auto()
    TABLE = auto()
    TEXTGRID = auto()
    LATTICES = auto()  # Either of the next two: see detect_lattice_format.
    SLF = auto()
    KALDI_ARCHIVE = auto()
    COUNTS = auto()
    NPZ = auto()
    AUDIO = auto()
    SCP = auto()

    @property
    def kind(self) -> InputKind:
        """What files of this format hold."""
        match self:
            case FileFormat.LATTICES | FileFormat.SLF | FileFormat.KALDI_ARCHIVE:
                return InputKind.LATTICES
            case FileFormat.COUNTS | FileFormat.NPZ:
                return InputKind.COUNTS
            case FileFormat.AUDIO | FileFormat.SCP:
                return InputKind.AUDIO
        return InputKind.TRANSCRIPTS


class Signature(NamedTuple):
    """A pattern for a file's first lines, with single spaces between their fields."""

    pattern: str
    description: str
    remedy: Message


HEAD_BYTES = 1 << 14
MAX_LINE_CHARACTERS = 300
MAX_LIKELY_ORDER = 6
TEXTGRID_HEADER = 'File type = "ooTextFile'
UTF8_BOM = b"\xef\xbb\xbf"

TRANSCRIPT_SUFFIXES = {
    **dict.fromkeys([".mlf", ".rec", ".lab"], FileFormat.HTK),
    ".ctm": FileFormat.CTM,
    ".textgrid": FileFormat.TEXTGRID,
}
AUDIO_SUFFIXES = {
    *(".aac", ".ac3", ".aif", ".aifc", ".aiff", ".amr", ".ape", ".au", ".awb", ".bwf"),
    *(".caf", ".flac", ".gsm", ".m4a", ".m4b", ".mka", ".mp2", ".mp3", ".mpga"),
    *(".nist", ".oga", ".ogg", ".opus", ".rf64", ".snd", ".sph", ".spx", ".voc"),
    *(".w64", ".wav", ".wave", ".weba", ".wma", ".wv"),
    # Video, whose audio track is read.
    *(".3g2", ".3gp", ".3gpp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
}
FORMAT_BY_SUFFIX = {
    **dict.fromkeys(TRANSCRIPT_SUFFIXES, FileFormat.TRANSCRIPTS),
    **dict.fromkeys(AUDIO_SUFFIXES, FileFormat.AUDIO),
    **dict.fromkeys([".lat", ".slf"], FileFormat.LATTICES),
    **dict.fromkeys([".cnt", ".count", ".counts"], FileFormat.COUNTS),
    ".csv": FileFormat.TRANSCRIPTS,
    ".npz": FileFormat.NPZ,
    ".scp": FileFormat.SCP,
}
OTHER_TABLE_NAME = re.compile(r"(utt|spk|reco)2[a-z_]+|segments|.*\.(scp|stm|trn)")

AUDIO_HEADER = re.compile(
    rb"(RIF[FX]|RF64|BW64)....(WAVE|AVI )|riff\x2e\x91|FORM....AIF[FC]|caff\0|\.snd\0"
    rb"|fLaC[\0\x80]|OggS\0|NIST_1A\n|#!AMR(-WB)?\n|wvpk...\0|FLV\x01"
    rb"|\0...(ftyp|moov|mdat|wide)|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75"  # MP4, MKV, ASF
    rb"|\0\0\x01\xba|ID3[\2-\4]"  # An MPEG program stream; a tag before MP3.
    rb"|\xff[\xe2\xe3\xf0-\xfd]",  # An MP3 or AAC frame. FF FE is UTF-16's BOM.
    re.DOTALL,
)
# Kaldi writes an empty lattice as its id, a space and an empty line.
EMPTY_LATTICES_START = re.compile(rb"(?:\S+ \r?\n\r?\n)+(?:\S+ \r?\n\d|\S*\s*\Z)")
OPENFST_HEADER = re.compile(rb"(\S+ )?(\0B)?\xd6\xfd\xb2\x7e")
SLF_START = re.compile(rb"(?:\s|#[^\n]*+)*+(?!sep=)\w+=")  # Comments, then a field.
ARCHIVE_START = re.compile(rb"\s*+\S++[ \t\r]*+\n[ \t]*+\d")  # An id, then a state.
# The decimal point distinguishes a CTM line from a string of integer tokens.
CTM_LINE = re.compile(rf";;|\S+\s+\S+\s+(\d*\.\d+\s+{NUMBER}|\d+\s+\d*\.\d+)\s+\S")
HTK_LABEL_LINE = re.compile(r"\d+\s+\d{3,}\s+[^\d\s]")
# Tabs between the cells, and words in the last: HTK and CTM have a score there.
TABLE_LINE = re.compile(r"(\S+\t){2,}\S+ [^\d\s.+-]")
# SRILM writes a tab before the count. With a space, the line could be a transcript.
COUNT_LINE = re.compile(rf"[^\t]+\t{NUMBER}")

LATTICE_SIGNATURES = [
    Signature(pattern, description, t"Read it with {Function('read_lattices')}.")
    for pattern, description in [
        (r"(#.*\n)*(VERSION|UTTERANCE|[VUN]|NODES)=\S", "an HTK lattice"),
        (r"(.*\n)*?(J=\d+\s+S\w*=|N\w*=\d+\s+L\w*=\d)", "an HTK lattice"),
        (rf"(.*\n)*?\d+\s\d+(\s\S+){{1,2}}\s{NUMBER},{NUMBER}", "a Kaldi lattice"),
        (r"\S*[^\d\s]\S*\n0 \d+ \S+( \S+)?\n\d", "a Kaldi lattice"),
    ]
]
CONVERT_REMEDY = "Write one utterance on each line: its id, then its value."
OTHER_SIGNATURES = [
    Signature(
        MLF_HEADER,
        "a master label file",
        t"Read it with {Function('read_transcripts')}.",
    ),
    Signature(r"(.*\n)*?\\data\\\n", "an ARPA language model", "Pass another file."),
    Signature(r"<s> ", "n-gram counts or text without ids", CONVERT_REMEDY),
    Signature(
        r"<eps> 0\n",
        "a symbol table",
        t"Pass it with the lattices, as {Parameter('symbols', 'FILE')}.",
    ),
    Signature(rf"\S+ \[\s{NUMBER}\s", "a Kaldi vector archive", "Pass another file."),
    Signature(TEXTGRID_HEADER, "a Praat file", CONVERT_REMEDY),
    Signature(
        r'[\[{]\s*[{"]|<\?xml|<!DOCTYPE|<html', "JSON, XML or HTML", CONVERT_REMEDY
    ),
]
NON_TABLE_SIGNATURES = [*LATTICE_SIGNATURES, *OTHER_SIGNATURES]
NON_LATTICE_SIGNATURES = [
    *OTHER_SIGNATURES,
    Signature(
        r"\S+ \S+:\d+\n",
        "a Kaldi script file",
        "Convert it with `lattice-copy scp:IN ark,t:OUT.txt`.",
    ),
    Signature(
        r"(\S+\n)??(\A\d|[^\d\s])\S* ",
        "prose or a table",
        "HTK lattices start with name=value fields, and Kaldi archives with an "
        "utterance id alone on its line.",
    ),
]


def detect_format(paths: StrPaths) -> FileFormat:
    """Return the format that selects the reader, or raise if the files have several."""
    # Only the first nonempty file of each suffix is opened.
    file_by_suffix: dict[str, Path] = {}
    for file in list_files(paths):
        if not file_by_suffix.setdefault(get_suffix(file), file).stat().st_size:
            file_by_suffix[get_suffix(file)] = file
    files = {_detect_file_format(file): file for file in file_by_suffix.values()}
    if len(files) > 1:
        formats = " and ".join(f"{name} ({file})" for name, file in files.items())
        message = t"The input mixes {formats}. Pass files of one format"
        if FileFormat.AUDIO in files:
            message += t", or select the audio with {Parameter('format', 'audio')}"
            message += t" or the transcripts with their {Parameter('format')}"
        raise InputError(t"{message}.")
    return next(iter(files))


def _detect_file_format(path: Path) -> FileFormat:
    if file_format := FORMAT_BY_SUFFIX.get(get_suffix(path)):
        return file_format
    if not path.is_file():  # A pipe can be read only once.
        return FileFormat.TRANSCRIPTS
    with open_bytes(path) as file:
        head = file.read(HEAD_BYTES)
    is_complete, head = len(head) < HEAD_BYTES, head.removeprefix(UTF8_BOM)
    if AUDIO_HEADER.match(head):
        return FileFormat.AUDIO
    if any(x.match(head) for x in (OPENFST_HEADER, SLF_START, EMPTY_LATTICES_START)):
        return FileFormat.LATTICES
    lines = head.decode(errors="replace").splitlines()[: None if is_complete else -1]
    lines = [line.strip() for line in lines if line.strip()][:HEAD_LINES]
    text = "".join(map(_normalize_spaces, lines))
    if any(re.match(signature.pattern, text) for signature in LATTICE_SIGNATURES):
        return FileFormat.LATTICES
    return FileFormat.COUNTS if _is_count_file(lines) else FileFormat.TRANSCRIPTS


def _is_count_file(lines: list[str]) -> bool:
    """Return whether the lines are n-grams and counts, not texts and numeric labels."""
    if not (lines and all(map(COUNT_LINE.fullmatch, lines))):
        return False
    ngrams = [line.split()[:-1] for line in lines]
    longest = max(ngrams, key=len)
    return len(longest) <= MAX_LIKELY_ORDER or longest[:-1] in ngrams


def detect_transcript_format(path: Path, head: list[NumberedLine]) -> FileFormat:
    """Return the format of the first lines, where KALDI may also be a table."""
    lines = [line.strip()[:MAX_LINE_CHARACTERS] for _, line in head]
    if lines[:1] == [MLF_HEADER]:
        return FileFormat.HTK
    if lines and lines[0].startswith(TEXTGRID_HEADER):
        return FileFormat.TEXTGRID
    if not (lines and HTK_LABEL_LINE.match(lines[0])):  # No other format starts so.
        reject_other_formats(path, head, "a transcript")
    if file_format := TRANSCRIPT_SUFFIXES.get(suffix := get_suffix(path)):
        return file_format
    if not lines:
        return FileFormat.KALDI
    if OTHER_TABLE_NAME.fullmatch(path.name.lower().removesuffix(".gz")):
        problem = (
            t"its name is that of another kind of table, not of a transcript. Pass "
            t"only transcripts, or set {Parameter('format')}."
        )
        raise FileError(path, None, problem)
    if suffix in TABLE_SUFFIXES or any(map(TABLE_LINE.match, lines)):
        return FileFormat.KALDI
    if CTM_LINE.match(lines[0]):
        return FileFormat.CTM
    return FileFormat.HTK if all(map(HTK_LABEL_LINE.match, lines)) else FileFormat.KALDI


def detect_lattice_format(path: Path, head: bytes) -> FileFormat:
    """Return SLF or KALDI_ARCHIVE from the first bytes, or raise FileError."""
    if OPENFST_HEADER.match(head):
        problem = (
            "this is a binary Kaldi archive. Convert it with `lattice-copy ark:IN "
            "ark,t:OUT.txt`, or `ark:'gunzip -c IN |'` if it is gzipped."
        )
        raise FileError(path, None, problem)
    if b"\0" in head:
        line = head.count(b"\n", 0, head.index(b"\0")) + 1
        raise FileError(path, line, "this is not UTF-8 text, so not a text lattice.")
    if not head.strip():
        raise FileError(path, None, "the file is empty.")
    if SLF_START.match(head):
        return FileFormat.SLF
    if not ARCHIVE_START.match(head):
        lines = head.decode(errors="replace").split("\n", HEAD_LINES)[:HEAD_LINES]
        nonblank = [(n, line) for n, line in enumerate(lines, 1) if line.strip()]
        hint = " If a directory has other files too, glob its lattices, as in *.gz."
        reject_other_formats(path, nonblank, "a lattice", NON_LATTICE_SIGNATURES, hint)
    return FileFormat.KALDI_ARCHIVE


def reject_other_formats(
    path: StrPath,
    head: list[NumberedLine],
    expected: str,
    signatures: list[Signature] = NON_TABLE_SIGNATURES,
    hint: str = "",
) -> None:
    """Raise FileError if the first nonblank lines match one of ``signatures``."""
    text = "".join(_normalize_spaces(line[:MAX_LINE_CHARACTERS]) for _, line in head)
    for pattern, description, remedy in signatures:
        if match := re.match(pattern, text):
            line_number, _ = head[match[0].rstrip().count("\n")]
            problem = t"this looks like {description}, not {expected}. {remedy}{hint}"
            raise FileError(path, line_number, problem)


def _normalize_spaces(line: str) -> str:
    return " ".join(line.split()) + "\n"
