"""The interface of a solver."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ._model import SubspaceModel
from ._objective import Factors, Penalty, TrainingObjective

PAPER_STEPS = 8  # Soufifar et al. extract an iVector with this many steps from zero.


class Solver(ABC):
    """An algorithm that trains the factors, and extracts iVectors."""

    checkpoint_code: int  # Identifies the solver in saved checkpoints.
    supports_l1: bool
    supports_shards: bool
    supports_devices: bool

    @abstractmethod
    def initialize_factors(
        self, objective: TrainingObjective, damping: float, rng: np.random.RandomState
    ) -> Factors:
        """Return the starting point. ``damping`` is a safe value of ``alpha``."""

    @abstractmethod
    def iter_updates(
        self, objective: TrainingObjective, T: NDArray, W: NDArray, penalty: Penalty
    ) -> Iterator[Factors]:
        """Yield the factors after each iteration, without end."""

    @abstractmethod
    def update_ivectors(
        self, model: SubspaceModel, counts: csr_array, W: NDArray, tol: float
    ) -> int:
        """Optimize ``W`` in place, and return the number of unconverged rows."""
