"""Running a network of either family on windows, with an optional cache on disk."""

import hashlib
import threading
import warnings
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from .._utils.atomic import StrPath, open_atomic
from ._checkpoints import CONFIG_FILE, Checkpoint
from ._int8 import supports_int8
from ._whisper import NetworkOutput, WhisperNetwork
lazy from ._wav2vec2 import Wav2Vec2Network  # Importing transformers takes seconds.

CACHE_VERSION = 1  # Increase it whenever the arrays of a window change.

_loading_lock = threading.Lock()  # Concurrent callers share one copy of the weights.


@lru_cache(maxsize=2)
def _load_network(
    checkpoint: Checkpoint, device: str, int8: bool
) -> WhisperNetwork | Wav2Vec2Network:
    is_whisper = checkpoint.read_json(CONFIG_FILE).get("model_type") == "whisper"
    return (WhisperNetwork if is_whisper else Wav2Vec2Network)(checkpoint, device, int8)


class WindowEncoder:
    """Maps windows to named arrays: the float16 "frames", and any statistics."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: str,
        int8: bool,
        layers: list[int] | None,
        *,
        with_statistics: bool,
        cache_directory: StrPath | None,
    ) -> None:
        int8 = int8 and supports_int8(device)
        with _loading_lock:
            self.network = _load_network(checkpoint, device, int8)
        self.layers = layers or [self.network.default_layer]
        if max(self.layers) > self.network.layer_count:
            raise ValueError(
                f"layers={self.layers} exceeds the {self.network.layer_count} layers "
                "of the checkpoint's encoder."
            )
        self.with_statistics, self.cache_directory = with_statistics, cache_directory
        settings = CACHE_VERSION, checkpoint.digest, int8, self.layers, with_statistics
        self._cache_prefix, self._is_writable = repr(settings).encode(), True
        statistic_names = ["states", *self.network.statistic_names]
        self._array_names = {"frames", *(statistic_names if with_statistics else [])}

    def __call__(self, windows: list[NDArray]) -> list[dict[str, NDArray]]:
        if self.cache_directory is None:
            return self._encode_windows(windows)
        paths = [self._locate_entry(self.cache_directory, x) for x in windows]
        entries = list(map(self._read_entry, paths))
        if missing := [index for index, entry in enumerate(entries) if not entry]:
            results = self._encode_windows([windows[index] for index in missing])
            for index, entry in zip(missing, results, strict=True):
                entries[index] = entry
                if self._is_writable:
                    self._write_entry(paths[index], entry)
        return entries

    def _encode_windows(self, windows: list[NDArray]) -> list[dict[str, NDArray]]:
        if isinstance(self.network, WhisperNetwork):
            outputs = self.network.encode_windows(
                windows, self.layers, with_statistics=self.with_statistics
            )
        else:
            outputs = [
                NetworkOutput([states[layer - 1] for layer in self.layers], {})
                for states in self.network.compute_states(windows)
            ]
        return list(map(self._convert_output, outputs))

    def _convert_output(self, output: NetworkOutput) -> dict[str, NDArray]:
        # A few frames have enormous norms, which would dominate any mean or distance.
        frames = torch.hstack([torch.layer_norm(x, x.shape[1:]) for x in output.states])
        tensors = {"frames": frames.half(), **output.statistics}
        if self.with_statistics:
            mean = frames.mean(dim=0)
            deviation = (frames - mean).square().mean(dim=0).sqrt()
            tensors["states"] = torch.cat([mean, deviation])
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

    def _locate_entry(self, directory: StrPath, samples: NDArray) -> Path:
        """Name an entry by its content, so that a changed file is never mistaken."""
        key = hashlib.sha256(self._cache_prefix + samples.tobytes()).hexdigest()
        return Path(directory, key[:2], f"{key[2:]}.npz").expanduser()

    def _read_entry(self, path: Path) -> dict[str, NDArray]:
        """Return a cache entry, or {} if it is absent, unreadable or damaged."""
        try:
            with path.open("rb") as file:
                entry = dict(np.load(file))
        except Exception:  # zipfile and NumPy raise many types for a damaged file.
            return {}
        return entry if entry.keys() == self._array_names else {}

    def _write_entry(self, path: Path, entry: dict[str, NDArray]) -> None:
        """Save an entry. A read-only or full cache must not abort a long job."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open_atomic(path) as file:
                np.savez(file, allow_pickle=False, **entry)
        except OSError as error:
            self._is_writable = False
            warnings.warn(
                f"The cache directory {path.parents[1]} is not writable: "
                f"{error.strerror}. The encoder's new output is not saved.",
                stacklevel=2,
            )
