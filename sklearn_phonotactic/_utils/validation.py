"""Validation of labels and groups."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .labels import explain_spellings, find_spelling_variants, is_missing_label


def check_label_values(y: ArrayLike) -> NDArray:
    """Return ``y`` as a vector, if no label is missing or has several spellings."""
    labels = column_or_1d(y, warn=True)
    if labels.dtype.kind not in "OUTf":
        return labels
    # NumPy converts a NaN in a list of strings to the valid label "nan".
    values = np.asarray(y, dtype=object).ravel().tolist()
    distinct = [x for x in values if not isinstance(x, str)]
    distinct += (strings := {x for x in values if isinstance(x, str)})
    if any(map(is_missing_label, distinct)):
        indices = [i for i, value in enumerate(values) if is_missing_label(value)]
        raise ValueError(
            f"y contains NaN or another missing label in {len(indices):,} of "
            f"{len(values):,} samples, first {values[indices[0]]!r} at index "
            f"{indices[0]}. Label or remove those samples."
        )
    if variants := find_spelling_variants(strings):
        raise ValueError(f"In y, {explain_spellings(variants)}")
    return labels


def check_labels(y: ArrayLike) -> tuple[NDArray, NDArray]:
    """Return the sorted classes, and each utterance's index into them."""
    labels = check_label_values(y)
    check_classification_targets(labels)
    classes, class_indices = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError("Training needs two languages or more, and y has 1 class.")
    return classes, class_indices


def check_groups(groups: ArrayLike) -> NDArray:
    """Return group labels of any type as strings."""
    return column_or_1d(groups, warn=True).astype(str)


def require_all_classes(
    classes: ArrayLike, class_indices: NDArray, condition: str, remedy: str
) -> None:
    """Raise ``ValueError`` if a class does not occur in ``class_indices``.

    ``condition`` describes the utterances that were counted, as in "with tokens in X".
    """
    if empty_classes := np.delete(classes, np.unique(class_indices)).tolist():
        raise ValueError(
            f"The classes {empty_classes} have no utterance {condition}. {remedy}"
        )
