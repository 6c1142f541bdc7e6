"""Reading utterances of any kind according to the options."""

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import io
from .._utils.errors import FileError, InputError
from .._utils.tokens import UtteranceError, normalize_token
from ..io._align import TableReference, map_paths_to_ids, select_labeled_ids
from ..io._audio_directory import label_audio_files
from ..io._audio_list import find_audio_files
from ..io._columns import TableColumns
from ..io._entries import merge_by_id, normalize_id
from ..io._files import get_stem, get_suffix, list_files, list_hidden_files
from ..io._formats import AUDIO_SUFFIXES, FileFormat, InputKind, detect_format
from ..io._token_table import TOKENS_HEADING
from ..io._transcripts import TranscriptReader
from .messages import Substitutions, render_with_options
from .outputs import check_input_files
from .tables import (
    LAYOUT_PARAMETERS,
    ValuesById,
    get_input_options,
    get_label_columns,
    read_group_column,
    read_label_columns,
    render_layout_errors,
)
from .terminal import format_count, format_first_item, logger

MAX_NAMES_SHOWN = 10

TRANSCRIPTS, LATTICES = InputKind.TRANSCRIPTS, InputKind.LATTICES
COUNTS, AUDIO = InputKind.COUNTS, InputKind.AUDIO


@dataclass(frozen=True)
class Utterances:
    """Ids, their samples (a list or a count matrix), and any joined table columns."""

    kind: InputKind
    ids: list[str]
    samples: Any
    columns: list[NDArray] = field(default_factory=list)

    def select_rows(self, indices: Sequence[int]) -> Self:
        """Return the utterances at ``indices``."""
        X = self.samples
        return replace(
            self,
            ids=[self.ids[i] for i in indices],
            samples=X[indices] if self.kind == COUNTS else [X[i] for i in indices],
            columns=[column[indices] for column in self.columns],
        )

    def list_audio_files(self) -> list[Path]:
        """Return the distinct audio files, including those that a wav.scp lists."""
        samples = self.samples if self.kind == AUDIO else []
        paths = (x.path if isinstance(x, io.AudioSegment) else x for x in samples)
        return list(dict.fromkeys(map(Path, paths)))


class InputReader:
    """Input files. Their format is detected and checked before they are read."""

    def __init__(
        self,
        paths: list[Path],
        segments: Path | None,
        args: Namespace,
        *,
        expects_audio: bool = False,
    ) -> None:
        self.paths, self.segments, self.args = paths, segments, args
        is_dev = paths is not args.inputs
        self.labels_option = "--dev-labels" if is_dev else "--labels"
        labels = args.dev_labels if is_dev else args.labels
        self.labels_path: Path | None = None if _is_only_path(paths, labels) else labels
        self._tables: list[TableColumns] = []
        # Without a table, only recordings in a directory can have labels.
        expects_audio |= (
            self._is_one_directory and args.command == "train" and not labels
        )
        if args.format or args.tokens_column is not None:
            self.format = FileFormat(args.format or FileFormat.TRANSCRIPTS)
        elif expects_audio and not segments and _has_recordings(paths):
            self.format = FileFormat.AUDIO
        else:
            self.format = detect_format(paths)
        self.kind = self.format.kind
        # An option that would have no effect probably indicates a mistake.
        for option, value, kinds in (
            ("--acoustic-scale", args.acoustic_scale, [LATTICES]),
            ("--lm-scale", args.lm_scale, [LATTICES]),
            ("--insertion-penalty", args.insertion_penalty, [LATTICES]),
            ("--symbols", args.symbols, [LATTICES, TRANSCRIPTS]),
            ("--tokens-column", args.tokens_column, [TRANSCRIPTS]),
            ("--tier", args.tier, [TRANSCRIPTS]),
            ("--channel", args.channel, [AUDIO]),
            ("--front-end", args.front_end, [AUDIO]),
            ("--analyzer", args.analyzer, [TRANSCRIPTS, COUNTS]),
            ("--ignore", args.ignore, [TRANSCRIPTS, LATTICES, AUDIO]),
            ("--token-map", args.token_map, [TRANSCRIPTS, LATTICES, AUDIO]),
            ("--lattice-scale", args.lattice_scale, [LATTICES, TRANSCRIPTS, AUDIO]),
        ):
            if value is not None and self.kind not in kinds:
                raise ValueError(
                    f"{option} is for {' or '.join(kinds)}, and {paths[0]} holds "
                    f"{self.kind}. Remove the option, or pass --format."
                )
        if segments and (self.format != FileFormat.SCP or len(paths) > 1):
            raise ValueError(f"{segments} needs one wav.scp as the input.")

    def read_utterances(self) -> Utterances:
        """Read the files, and join any labels and groups. Audio is not opened."""
        is_directory = self.format == FileFormat.AUDIO and self._is_one_directory
        if self.args.command == "tokenize" and not self.labels_path:
            utterances = self._read_samples()
            try:
                return (
                    self._join_directories(utterances) if is_directory else utterances
                )
            except FileError as error:
                logger.info(f"Saving no labels. {render_with_options(error)}")
                return utterances
        if self.args.command not in ("train", "evaluate", "tokenize"):
            return self._read_samples()
        if self.labels_path:  # First, since the samples may be slow to read.
            columns = read_label_columns(self.labels_path, self.args)
            return self._join_columns(self._read_samples(), columns)
        if self.kind == TRANSCRIPTS:
            utterances = self._read_samples()
            if self._tables and not any(x.has_only_tokens for x in self._tables):
                columns = get_label_columns(self._tables, self.args)
                return self._join_columns(utterances, columns)
        if is_directory:
            return self._join_directories(self._read_samples())
        if self.format == FileFormat.AUDIO:
            raise ValueError(
                f"The recordings have no labels. Pass {self.labels_option} FILE, or "
                "one directory with a subdirectory for each language."
            )
        raise ValueError(
            f"{self.paths[0]} has no column of labels. Pass {self.labels_option} FILE."
        )

    @property
    def has_token_tables(self) -> bool:
        """Whether the files that were read have the header that ``tokenize`` writes."""
        return bool(self._tables) and all(
            TOKENS_HEADING in table.names for table in self._tables
        )

    @property
    def _is_one_directory(self) -> bool:
        return len(self.paths) == 1 and self.paths[0].is_dir()

    def _join_directories(self, utterances: Utterances) -> Utterances:
        """Return the recordings with the labels and groups that their paths give."""
        args, root = self.args, self.paths[0]
        options = ["column", *LAYOUT_PARAMETERS, *["groups_column"] * (not args.groups)]
        has_table = args.labels or getattr(args, "dev_labels", None)
        for name in [] if has_table else options:
            if getattr(args, name) is not None:
                raise ValueError(
                    f"--{name.replace('_', '-')} describes a table, and {root} has its "
                    "labels in subdirectories. Remove the option, or pass --labels."
                )
        files = dict(zip(utterances.ids, utterances.samples, strict=True))
        ids, recordings, labels, groups = label_audio_files(root, files, args.missing)
        _warn_skipped(sorted(files.keys() - ids), "recording", "without a label")
        counts = ", ".join(f"{name} {n:,}" for name, n in Counter(labels).items())
        logger.info(f"Recordings by subdirectory: {counts}")
        labeled = Utterances(AUDIO, ids, recordings, [np.array(labels)])
        if args.groups:
            return self._join_columns(labeled, [read_group_column([], args)])
        if groups and args.command != "evaluate" and not getattr(args, "dev", None):
            logger.info(f"Speakers by subdirectory: {len(set(groups)):,}")
            labeled.columns.append(np.array(groups))
        return labeled

    def _join_columns(
        self, utterances: Utterances, columns: list[ValuesById]
    ) -> Utterances:
        """Return the utterances that have a value in every column."""
        indices = {normalize_id(key): i for i, key in enumerate(utterances.ids)}
        if len(indices) < len(utterances.ids):
            raise ValueError(
                f"{self.paths[0]} has ids that differ only in Unicode form or "
                "invisible characters. Rename or remove one of each pair."
            )
        files = self._find_source_files(utterances)
        paths = {key: normalize_id(files.get(key, key)) for key in indices}
        tables = [map_paths_to_ids(column.values, paths) for column in columns]
        try:
            ids = select_labeled_ids(
                indices, tables, self.args.missing, self.args.extra
            )
        except InputError as error:
            names: Substitutions = {
                TableReference(i): str(column.path) for i, column in enumerate(columns)
            }
            raise ValueError(render_with_options(error, names)) from error
        _warn_skipped(
            sorted(indices.keys() - ids), "utterance", "without a label or group"
        )
        arrays = [np.array([table[key] for key in ids]) for table in tables]
        labeled = utterances.select_rows([indices[key] for key in ids])
        if self.kind == TRANSCRIPTS:
            self._reject_labels_among_tokens(labeled.samples, arrays[0].tolist())
        return replace(labeled, columns=[*labeled.columns, *arrays])

    def _find_source_files(self, utterances: Utterances) -> dict[str, str]:
        """Return the absolute path of each utterance that is named after its file."""
        if self.format == FileFormat.AUDIO:
            pairs = zip(utterances.ids, utterances.samples, strict=True)
        else:
            files = list_files(self.paths)
            pairs = zip(map(get_stem, files), files, strict=True)
        return {normalize_id(key): os.path.abspath(file) for key, file in pairs}  # noqa: PTH100

    def _reject_labels_among_tokens(self, texts: list[str], labels: list[str]) -> None:
        """Raise if spaces separate a column of labels, which no reader can detect."""
        pairs = list(zip(texts, labels, strict=True))
        if len(set(labels)) > 1 and (
            all(f"{text} ".startswith(f"{label} ") for text, label in pairs)
            or all(f" {text}".endswith(f" {label}") for text, label in pairs)
        ):
            raise ValueError(
                f"In {self.paths[0]}, every utterance has its own label among its "
                "tokens. Remove the labels, or put tabs only between the columns."
            )

    def _read_samples(self) -> Utterances:
        paths, args = self.paths, self.args
        _warn_skipped(list_hidden_files(paths), "file", "with a hidden name")
        logger.info(
            f"Reading {self.kind} from {format_first_item(paths[0], len(paths))}"
        )
        samples: dict[str, Any]
        match self.format:
            case FileFormat.COUNTS:
                return Utterances(self.kind, *io.read_ngram_counts(paths))
            case FileFormat.NPZ:
                return self._load_saved_counts()
            case FileFormat.AUDIO:
                samples = find_audio_files(paths)
                others = sorted(set(list_files(paths)) - set(samples.values()))
                _warn_skipped(others, "file", "without an audio suffix")
            case FileFormat.SCP:
                samples = merge_by_id(
                    (file, io.read_audio_list(file, segments=self.segments))
                    for file in list_files(paths)
                )
            case FileFormat.LATTICES:
                lattices = io.read_lattices(
                    paths,
                    symbols=args.symbols,
                    acoustic_scale=args.acoustic_scale,
                    lm_scale=args.lm_scale,
                    insertion_penalty=args.insertion_penalty,
                )
                samples = dict(lattices)
            case _:
                samples = self._read_transcripts()
        return Utterances(self.kind, list(samples), list(samples.values()))

    def _read_transcripts(self) -> dict[str, str]:
        args, paths = self.args, self.paths
        if args.format:  # Forced aligners keep each transcript beside its recording.
            files = list_files(paths)
            audio = {x for x in files if get_suffix(x) in AUDIO_SUFFIXES} - set(paths)
            if 0 < len(audio) < len(files):
                _warn_skipped(sorted(audio), "file", "with an audio suffix")
                paths = [file for file in files if file not in audio]
        has_labels = self.labels_path is None
        with render_layout_errors("" if has_labels else "input_"):
            options = get_input_options(args, has_labels)
            reader = TranscriptReader(args.format, options, args.tier)
            texts = reader.read_paths(paths)
        self._tables = reader.tables
        if args.symbols is None:
            return texts
        names = {
            normalize_token(n): s for n, s in io.read_symbols(args.symbols).items()
        }
        tokens = {token for text in texts.values() for token in text.split()}
        if unknown_tokens := sorted(tokens - set(names)):
            raise ValueError(
                f"The transcripts have tokens such as {unknown_tokens[:5]}, which are "
                f"not numbers in {args.symbols}. Correct or remove --symbols."
            )
        return {
            key: " ".join(names[token] for token in text.split())
            for key, text in texts.items()
        }

    def _load_saved_counts(self) -> Utterances:
        ids_by_file, matrices = [], []
        for file in list_files(self.paths):
            ids, counts = io.load_counts(file)
            ids = ids or [f"{get_stem(file)}-{row}" for row in range(counts.shape[0])]
            ids_by_file.append((file, dict.fromkeys(ids)))
            matrices.append(counts)
        all_ids = list(merge_by_id(ids_by_file))
        return Utterances(self.kind, all_ids, io.stack_counts(matrices))


def check_audio_files(
    utterances: Utterances, args: Namespace, *, allow_missing: bool
) -> None:
    """Raise if a recording is also an output, or is missing."""
    files = utterances.list_audio_files()
    check_input_files((x for x in files if not allow_missing or x.exists()), args)


@contextmanager
def add_ids_to_errors(ids: Sequence[str]) -> Iterator[None]:
    """Name an utterance in an error by its id, in place of its index."""
    try:
        yield
    except UtteranceError as error:
        raise InputError(t"Utterance {ids[error.index]!r}: {error.problem}") from error


def _is_only_path(paths: list[Path], other: Path | None) -> bool:
    return other is not None and len(paths) == 1 and paths[0].samefile(other)


def _has_recordings(paths: list[Path]) -> bool:
    """Return whether a model of audio can take ``paths`` without format detection."""
    if all(map(_is_unnamed_pipe, paths)):  # Detection would consume the pipe.
        return True
    suffixes = set(map(get_suffix, list_files(paths)))
    return ".scp" not in suffixes and not suffixes.isdisjoint(AUDIO_SUFFIXES)


def _is_unnamed_pipe(path: Path) -> bool:
    return path.exists() and not (path.suffix or path.is_file() or path.is_dir())


def _warn_skipped(items: Sequence[object], noun: str, reason: str) -> None:
    if items:
        names = [
            *map(str, items[:MAX_NAMES_SHOWN]),
            *["..."] * (len(items) > MAX_NAMES_SHOWN),
        ]
        count = format_count(len(items), noun)
        logger.warning(f"Skipped {count} {reason}: {', '.join(names)}")
