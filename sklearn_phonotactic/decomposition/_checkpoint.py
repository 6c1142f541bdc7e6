"""The state of a fit in a file, from which an interrupted fit resumes."""

from pathlib import Path
from time import monotonic
from typing import Any
from zipfile import BadZipFile

import numpy as np

from .._utils.atomic import StrPath, open_atomic
from .._utils.devices import to_device, to_numpy
from ._objective import Factors, TrainingObjective

FORMAT_VERSION = 1
MAX_OVERHEAD = 0.05  # The fraction of the time that saving may take.


class Checkpoint:
    """An ``.npz`` file that is valid for one objective and one list of settings."""

    def __init__(
        self, path: StrPath, objective: TrainingObjective, settings: list[float]
    ) -> None:
        self.path, self._device = Path(path), objective.matrix.device
        if set(objective.matrix.directories) & set(self.path.resolve().parents):
            raise ValueError(f"{path} would be read as a shard. Use another directory.")
        # Rows are saved in input order, since the next run's partitions may differ.
        self._input_order = np.argsort(objective.input_rows)
        self._next_save_time = 0.0
        settings = [objective.rank, objective.totals.itemsize, *settings]
        self._signature: dict[str, Any] = {
            "version": np.array(FORMAT_VERSION),
            "settings": np.array(settings),
            "histories": objective.background.histories,
            "totals": objective.totals,
            "lengths": objective.lengths[self._input_order],
        }

    def load_state(self) -> tuple[Factors, list[float]] | None:
        """Return the saved factors and losses, or None if there is no file yet."""
        if not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file:
                saved = dict(np.lib.npyio.NpzFile(file))
            is_match = all(
                saved[name].shape == value.shape
                and np.allclose(saved[name], value, 1e-5, 0)
                for name, value in self._signature.items()
            )
            T, W, losses = saved["T"], saved["W"], saved["losses"].tolist()
        except BadZipFile, EOFError, KeyError, ValueError:
            is_match = False
        if not is_match:
            raise ValueError(
                f"{self.path} is not a checkpoint of a fit with these counts and "
                "settings. Remove it to restart, or pass another path."
            )
        T, W = (
            to_device(x, self._device) for x in (T, W[np.argsort(self._input_order)])
        )
        return Factors(T, W, losses[-1] if losses else 0.0), losses

    def save_state(self, factors: Factors, losses: list[float], force: bool) -> None:
        """Replace the file, unless that would exceed `MAX_OVERHEAD`."""
        start = monotonic()
        if force or start >= self._next_save_time:
            T, W = to_numpy(factors.T), to_numpy(factors.W)[self._input_order]
            with open_atomic(self.path) as file:
                np.savez(file, **self._signature, T=T, W=W, losses=losses)
            self._next_save_time = start + (monotonic() - start) / MAX_OVERHEAD
