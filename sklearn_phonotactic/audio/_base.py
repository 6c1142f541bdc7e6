"""Base class of the transformers whose input is a list of recordings."""

from collections.abc import Iterable
from typing import Any, Self

from sklearn.utils import Tags

from .._base import ListTransformer


class AudioTransformer(ListTransformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A stateless transformer of recordings."""

    def fit(self, X: Iterable[Any], y: object = None) -> Self:
        """Validate the parameters and return the estimator. `X` and `y` are ignored."""
        self._validate_params()
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
