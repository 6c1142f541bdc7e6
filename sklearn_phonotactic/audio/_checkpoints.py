"""Pretrained checkpoints: finding their files, and detecting a change of weights."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

lazy from safetensors import SafetensorError
lazy from safetensors.torch import load_file

from .._utils.atomic import StrPath
from .._utils.errors import FileError, InputError, Parameter
from .._utils.extras import import_extra
from ._base import AudioTransformer

CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
# Only data is downloaded: no pickle and no Python module.
CHECKPOINT_FILES = [
    CONFIG_FILE,
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    "vocab.json",
    WEIGHTS_FILE,
]


class Checkpoint(NamedTuple):
    """The local files of a checkpoint. It is hashable, so networks are cached by it."""

    directory: Path
    revision: str | None  # The commit on the hub, or None for a directory.
    digest: str  # The SHA-256 of the weights.

    def read_json(self, filename: str) -> dict[str, Any]:
        """Return the content of one of the JSON files, or {} if it is absent."""
        if not (path := self.directory / filename).exists():
            return {}
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise FileError(path, None, f"invalid JSON: {error}") from None
        if not isinstance(content, dict):
            raise FileError(path, None, "the content must be a JSON object.")
        return content

    def read_weights(self) -> dict[str, Any]:
        """Return the PyTorch tensors by name."""
        path = self.directory / WEIGHTS_FILE
        try:
            return load_file(path)
        except SafetensorError as error:
            raise FileError(path, None, f"invalid safetensors file: {error}") from None

    def read_language_tokens(self) -> dict[str, int]:
        """Return the token of each language code that a multilingual Whisper has."""
        tokens = self.read_json("generation_config.json").get("lang_to_id", {})
        return {name.strip("<|>"): token for name, token in sorted(tokens.items())}


class PretrainedTransformer(AudioTransformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A transformer that runs a checkpoint, and saves its identity but no weights."""

    checkpoint: StrPath
    revision: str | None

    def fit(self, X: Iterable[Any] = (), y: object = None) -> Self:
        """Fetch the checkpoint and record its identity. `X` and `y` are ignored."""
        self._validate_params()
        checkpoint = locate_checkpoint(self.checkpoint, self.revision)
        self.revision_, self.digest_ = checkpoint.revision, checkpoint.digest
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if isinstance(self.checkpoint, os.PathLike):  # io.load_model discards a Path.
            state["checkpoint"] = os.fspath(self.checkpoint)
        return state

    def _locate_checkpoint(self) -> Checkpoint:
        """Return the checkpoint, which must have the weights that `fit` recorded."""
        self._validate_params()
        revision = getattr(self, "revision_", self.revision)  # A branch can move.
        checkpoint = locate_checkpoint(self.checkpoint, revision)
        if checkpoint.digest != getattr(self, "digest_", checkpoint.digest):
            raise InputError(
                t"{Parameter('checkpoint', os.fspath(self.checkpoint))} has weights "
                t"with the SHA-256 {checkpoint.digest[:12]}, and this model was fitted "
                t"with {self.digest_[:12]}. Use the original weights, or fit again."
            )
        return checkpoint


def locate_checkpoint(name: StrPath, revision: str | None) -> Checkpoint:
    """Return a local directory, or a model of the hub, downloaded if not cached."""
    directory, commit = Path(name), None
    if isinstance(name, str) and not directory.is_dir():
        directory = _fetch_snapshot(name, revision)
        commit = directory.name
    for filename in CONFIG_FILE, WEIGHTS_FILE:
        if not (directory / filename).is_file():
            raise InputError(
                t"{Parameter('checkpoint', os.fspath(name))} has no {filename}. Use a "
                t"transformers checkpoint whose weights are in one safetensors file."
            )
    path = (directory / WEIGHTS_FILE).resolve()
    version = path.stat().st_size, path.stat().st_ctime_ns
    return Checkpoint(directory.resolve(), commit, _compute_digest(path, version))


def _fetch_snapshot(name: str, revision: str | None) -> Path:
    hub = import_extra("huggingface_hub", "speech")
    errors = import_extra("huggingface_hub.errors", "speech")
    try:
        # Cached weights are not sufficient: transformers fetches only the files that
        # it needs, and a download can be interrupted.
        with suppress(errors.CachedRepoTreeNotFoundError):
            tree = hub.get_cached_repo_tree(name, revision=revision)
            weights = hub.try_to_load_from_cache(name, WEIGHTS_FILE, revision=revision)
            filenames = {file.path for file in tree}.intersection(CHECKPOINT_FILES)
            if isinstance(weights, str):
                directory = Path(weights).parent
                if all((directory / filename).exists() for filename in filenames):
                    return directory
        return Path(
            hub.snapshot_download(
                name, revision=revision, allow_patterns=CHECKPOINT_FILES, max_workers=1
            )
        )
    except (OSError, ValueError) as error:
        raise InputError(
            t"{Parameter('checkpoint', name)} is not a directory, and cannot be "
            t"downloaded from the Hugging Face hub: {str(error).partition('\n')[0]}"
        ) from error


@lru_cache
def _compute_digest(path: Path, version: tuple[int, int]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
