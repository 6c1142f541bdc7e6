"""Types of other libraries' objects that have no public base class."""

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class FittedSearch(Protocol):
    """A fitted hyperparameter search, such as ``GridSearchCV``."""

    best_estimator_: Any


@runtime_checkable
class SupportsItems(Protocol):
    """A mapping, or a pandas Series."""

    def items(self) -> Iterable[tuple[Any, Any]]:
        """Return the pairs of keys and values."""
