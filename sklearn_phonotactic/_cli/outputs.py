"""Checking the output paths before any long computation."""

import errno
import os
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile

from ..io._files import list_files


def check_outputs(args: Namespace) -> None:
    """Raise if an output is unwritable, or is a file that another option names."""
    outputs = _list_outputs(args)
    inputs = [
        path
        for value in vars(args).values()
        for path in (value if isinstance(value, list) else [value])
        # By identity, since an input may equal an output.
        if isinstance(path, Path) and not any(path is output for output in outputs)
    ]
    check_input_files(list_files(inputs), args)
    for output in outputs:
        check_writable(output)
    if args.cache:  # The encoder creates the directory and its missing parents.
        cache = Path(args.cache).absolute()
        ancestor = next(path for path in (cache, *cache.parents) if path.exists())
        if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
            raise ValueError(f"--cache: {ancestor} is not a writable directory.")


def check_input_files(files: Iterable[Path], args: Namespace) -> None:
    """Raise if an input file is missing, or is the same file as an output."""
    existing_outputs = [output for output in _list_outputs(args) if output.is_file()]
    for file in files:
        file.stat()
        for output in existing_outputs:
            if output.samefile(file):
                raise ValueError(
                    f"Writing {output} would overwrite the input {file}. Choose "
                    "another name."
                )


def _list_outputs(args: Namespace) -> list[Path]:
    return [path for path in (args.output, args.report) if path]


def check_writable(path: Path) -> None:
    """Raise ``ValueError`` if writing ``path`` would fail, without creating it."""
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if path.is_file() or not path.exists():
            with TemporaryFile(dir=path.resolve().parent, buffering=0) as file:
                file.write(b"\0")
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from error
