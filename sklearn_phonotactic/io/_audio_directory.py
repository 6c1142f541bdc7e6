"""A corpus of recordings with one subdirectory per language."""

import warnings
from collections import defaultdict
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from .._utils.atomic import StrPath
from .._utils.errors import FileError, Parameter
from .._utils.labels import explain_spellings, find_spelling_variants
from .._utils.unicode import normalize_text
from ._audio_list import find_audio_files

TRAINING_SET_NAMES = {"train", "training"}


class AudioCorpus(NamedTuple):
    """Recordings, with an id, a label and optionally a group for each."""

    ids: list[str]
    recordings: list[Path]
    labels: list[str]
    groups: list[str] | None


def read_audio_directory(path: StrPath, *, missing: str = "raise") -> AudioCorpus:
    """List the recordings of a directory that has one subdirectory per language.

    Hidden files and files without an audio suffix are skipped. A subdirectory without
    recordings is skipped with a warning. No audio file is opened.

    Parameters
    ----------
    path : path
        The directory, with files such as ``es/1.wav`` or ``es/anna/1.wav``.
    missing : {"raise", "drop"}, default="raise"
        What to do with a recording that is in no subdirectory, and so has no label.

    Returns
    -------
    ids : list of n_recordings str
        Each file's name without its suffix, and with its directories if names repeat.
    recordings : list of n_recordings Path
        The files.
    labels : list of n_recordings str
        The name of each file's first directory.
    groups : list of n_recordings str, or None
        Each file's speaker, which is the first directory in which the paths of its
        language differ. A language's files outside those directories are one group.
        None if no language has such directories.

    Raises
    ------
    ValueError
        If no recording is in a subdirectory, if two labels differ only in spelling, or
        if a subdirectory is named ``train``, which is a subset and not a language.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     for name in "es/ana/1.wav", "es/luis/2.wav", "it/3.wav":
    ...         Path(directory, name).parent.mkdir(parents=True)
    ...         Path(directory, name).touch()
    ...     ids, recordings, labels, groups = read_audio_directory(directory)
    >>> ids, labels, groups
    (['1', '2', '3'], ['es', 'es', 'it'], ['ana', 'luis', 'it/'])
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop'. Got {missing!r}.")
    return label_audio_files(Path(path), find_audio_files([Path(path)]), missing)


def label_audio_files(root: Path, files: dict[str, Path], missing: str) -> AudioCorpus:
    """Return the corpus of ``files``, the result of `find_audio_files` for ``root``."""
    directories = {
        key: file.relative_to(root).parts[:-1] for key, file in files.items()
    }
    ids = [key for key in files if directories[key]]
    if not ids:
        problem = (
            t"no recording is in a subdirectory. Put each language's recordings in a "
            t"subdirectory, as in es/1.wav, or use a table of labels."
        )
        raise FileError(root, None, problem)
    if missing == "raise" and (unlabeled := [k for k in files if not directories[k]]):
        problem = (
            t"this recording is in no language's subdirectory ({len(unlabeled):,} in "
            t"all). Move it, or pass {Parameter('missing', 'drop')} to leave it out."
        )
        raise FileError(files[unlabeled[0]], None, problem)
    paths_by_name = defaultdict(list)
    for key in ids:
        paths_by_name[directories[key][0]].append(directories[key])
    _check_subdirectories(root, set(paths_by_name))

    # A directory that all of a language's files share, such as clips, is no speaker.
    depths = {name: _count_common_parts(x) for name, x in paths_by_name.items()}
    labels = [normalize_text(directories[key][0]) for key in ids]
    speakers = [directories[key][depths[directories[key][0]] :] for key in ids]
    groups = [
        normalize_text(parts[0]) if parts else f"{label}/"
        for parts, label in zip(speakers, labels, strict=True)
    ]
    recordings = [files[key] for key in ids]
    return AudioCorpus(ids, recordings, labels, groups if any(speakers) else None)


def _check_subdirectories(root: Path, names: set[str]) -> None:
    """Raise if ``names`` are not languages, and warn about other subdirectories."""
    if subsets := [x for x in sorted(names) if x.casefold() in TRAINING_SET_NAMES]:
        problem = (
            f"the subdirectory {subsets[0]!r} is a subset, not a language. Pass "
            f"{root / subsets[0]}, or rename it."
        )
        raise FileError(root, None, problem)
    if variants := find_spelling_variants(names):
        raise FileError(root, None, explain_spellings(variants))
    children = {x.name for x in root.iterdir() if x.is_dir() and x.name[0] != "."}
    if skipped := sorted(children - names):
        warnings.warn(
            f"Skipped the subdirectories of {root} without audio files: "
            f"{', '.join(skipped)}",
            stacklevel=4,
        )


def _count_common_parts(paths: list[tuple[str, ...]]) -> int:
    """Return the number of leading directories that all ``paths`` share."""
    levels = zip(*paths, strict=False)
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))
