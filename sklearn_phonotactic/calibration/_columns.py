"""The order of the calibrator's columns, where a data frame names them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_array, validate_data

from .._utils.score_columns import (
    get_column_names,
    is_numbered,
    match_names,
    normalize_name,
)
from ._gaussian import LinearBackend


def _find_class_indices(
    names: Sequence[Any], classes: NDArray, n_systems: int, *, strict: bool
) -> NDArray | None:
    """Return each column's class index, of shape (n_systems, n_scores), or None.

    A system without class names is in sorted order, and None means that all are. If
    ``strict``, names that are neither distinct classes nor positions raise an error.
    """
    if not names or len(names) % n_systems:
        return None
    labels, width = classes.tolist(), len(names) // n_systems
    indices, is_named = np.tile(np.arange(width), (n_systems, 1)), False
    if width == 1:
        indices += 1  # A single column is the score of the second class.
    for system in range(n_systems):
        block = names[system * width : (system + 1) * width]
        matches = match_names(block, labels) or []
        if len(set(matches) & set(labels)) == width:
            indices[system], is_named = list(map(labels.index, matches)), True
        elif strict and width > 1 and not (is_numbered(block) or is_numbered(names)):
            raise ValueError(
                f"The columns of system {system} are named {list(block)}, which are "
                f"not distinct classes among {labels}. Rename them, with each system's "
                "columns side by side, or pass an array in sorted class order."
            )
    return indices if is_named else None


def validate_training_data(
    calibrator: Any, X: ArrayLike, y: ArrayLike
) -> tuple[NDArray, NDArray]:
    """Return ``X`` and ``y`` as arrays, and record the column names."""
    # scikit-learn would reject repeated names, and ignore names that are numbers.
    names = get_column_names(X)
    arrays = validate_data(calibrator, np.asarray(X) if names else X, y, dtype=float)
    if names:
        calibrator.feature_names_in_ = np.array(list(map(str, names)), dtype=object)
    return arrays


def assign_classes(
    calibrator: Any, backends: list[LinearBackend]
) -> list[LinearBackend]:
    """Move each output of the identity backends to the class that its column names."""
    names, classes = _get_fitted_names(calibrator), calibrator.classes_
    indices = _find_class_indices(names, classes, len(backends), strict=True)
    if indices is None:
        return backends
    if indices.shape[1] == 1:
        indices = np.hstack([1 - indices, indices])
    return [
        LinearBackend(*(array[..., order] for array in backend))
        for backend, order in zip(backends, indices.argsort(), strict=True)
    ]


def _get_fitted_names(calibrator: Any) -> list[str]:
    """Return the column names that ``fit`` saw, or [] if it was given an array."""
    return list(getattr(calibrator, "feature_names_in_", []))


def validate_columns(calibrator: Any, X: ArrayLike) -> NDArray:
    """Return the scores as an array whose columns are in the order that ``fit`` saw."""
    names, fitted_names = get_column_names(X), _get_fitted_names(calibrator)
    if names and list(map(str, names)) == fitted_names:
        return _to_array(X)
    find_indices = partial(
        _find_class_indices, classes=calibrator.classes_, n_systems=calibrator.n_systems
    )
    if (fitted_indices := find_indices(fitted_names, strict=False)) is not None:
        scores = _to_array(X)
        if names:
            return scores[:, _find_columns(names, fitted_names)]
        if not _is_sorted(fitted_indices) or scores.shape[1] != len(fitted_names):
            raise ValueError(
                f"fit was given the columns {fitted_names}, but X has no column names, "
                "so its order is unknown. Pass a data frame with those names."
            )
        return scores
    if names and not fitted_names and len(names) == calibrator.n_features_in_:
        indices = find_indices(names, strict=not calibrator.gaussian)
        if indices is not None:
            X = _to_array(X)
        if indices is not None and not _is_sorted(indices):
            # The Gaussian model can be fitted on columns in any order.
            if calibrator.gaussian or indices.shape[1] == 1:
                raise ValueError(
                    f"X has the columns {names}, but fit was given no column names. "
                    "Pass data frames to both, or arrays in the same order to both."
                )
            offsets = np.arange(0, indices.size, indices.shape[1])[:, None]
            X = np.take(X, (indices.argsort() + offsets).ravel(), axis=1)
    return validate_data(calibrator, X, dtype=np.float64, reset=False)


def _to_array(X: ArrayLike) -> NDArray:
    values = np.asarray(X) if get_column_names(X) else X
    return check_array(values, dtype=np.float64, input_name="X")


def _is_sorted(class_indices: NDArray) -> bool:
    """Return whether the columns of every system are in the order of an array's."""
    if class_indices.shape[1] == 1:
        return bool(class_indices.all())
    return bool((np.diff(class_indices) > 0).all())


def _find_columns(names: list[Any], fitted_names: list[str]) -> list[int]:
    """Return the index in ``names`` of each fitted name. Repeats keep their order."""
    is_exact = sorted(map(str, names)) == sorted(fitted_names)
    keys, fitted_keys = (
        np.array(list(map(str if is_exact else normalize_name, x)))
        for x in (names, fitted_names)
    )
    order, fitted_order = keys.argsort(stable=True), fitted_keys.argsort(stable=True)
    if not np.array_equal(keys[order], fitted_keys[fitted_order]):
        raise ValueError(
            f"X has the columns {names}, but fit was given {fitted_names}. Rename them."
        )
    return order[fitted_order.argsort()].tolist()
