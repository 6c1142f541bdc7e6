"""Validation of the ``priors`` and ``candidates`` parameters."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .protocols import SupportsItems

type Priors = Mapping[Any, float] | ArrayLike


def check_priors(priors: Priors | None, classes: NDArray) -> NDArray:
    """Return one prior per class, normalized to sum to 1. None gives equal priors."""
    if priors is None:
        return np.full(len(classes), 1 / len(classes))
    labels = classes.tolist()
    if isinstance(priors, SupportsItems):
        prior_by_label = dict(priors.items())
        if set(prior_by_label) != set(labels):
            raise ValueError(
                f"priors has the keys {list(prior_by_label)}, but the classes are "
                f"{labels}. Give each class a prior, which may be 0."
                f"{format_stacking_hint(labels)}"
            )
        priors = [prior_by_label[label] for label in labels]
    values = np.asarray(priors, dtype=np.float64)
    total = values.sum()
    if values.shape != classes.shape or not (values.min() >= 0 and 0 < total < np.inf):
        raise ValueError(
            f"priors must be {len(classes)} non-negative numbers, not all 0, for the "
            f"classes {labels}. Got {values.tolist()}."
        )
    return values / total


def find_candidates(candidates: Collection[Any], classes: NDArray) -> list[int]:
    """Return the index in ``classes`` of each distinct candidate, in order."""
    labels = classes.tolist()
    if (
        isinstance(candidates, str)
        or not len(candidates)
        or set(candidates) - set(labels)
    ):
        raise ValueError(
            f"candidates must be a non-empty subset of {labels}. Got {candidates!r}."
            f"{format_stacking_hint(labels)}"
        )
    index_by_label = {label: index for index, label in enumerate(labels)}
    return [index_by_label[label] for label in dict.fromkeys(candidates)]


def format_stacking_hint(labels: list[Any]) -> str:
    """Return a hint for an error message if ``labels`` is 0, 1, ..., or else ""."""
    if labels != list(range(len(labels))):
        return ""
    return " StackingClassifier replaces each label with its index in sorted order."
