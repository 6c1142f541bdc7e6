"""Validation of scores, and their alignment with the true labels."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, column_or_1d

from .._utils.posteriors import has_probability_rows
from .._utils.score_columns import DataFrame, get_column_names, is_numbered, match_names
from .._utils.upstream import check_sample_weight
from .._utils.validation import require_all_classes
from ._ratio_checks import reject_row_offsets

PROBABILITIES_MESSAGE = (
    "The scores look like probabilities. Take their logarithm and subtract the log "
    "training priors. For detection metrics, then apply detection_llr."
)


@runtime_checkable
class _Series(Protocol):
    """One column of a data frame."""

    name: Any
    dtype: Any


class LabeledScores(NamedTuple):
    """A score matrix with the label of each column and the class of each row."""

    labels: list[Any]
    scores: NDArray  # (n_utterances, n_targets)
    class_indices: NDArray  # (n_utterances,): a column index; n_targets if out-of-set
    weights: NDArray  # (n_utterances,): sums to 1 within each class


def check_scores(scores: ArrayLike, *, is_llr: bool) -> NDArray:
    """Return a matrix without NaN: of LLRs if ``is_llr``, else of log-likelihoods."""
    matrix = check_array(
        scores, dtype=np.float64, ensure_2d=False, ensure_all_finite=False
    )
    if matrix.ndim == 1:
        if matrix.min() > 0 and matrix.max() < 1:
            raise ValueError(PROBABILITIES_MESSAGE)
        matrix = np.column_stack([-matrix, matrix])
        if not is_llr:
            matrix = np.minimum(matrix, 0)
    if np.isnan(matrix.min()):
        row, column = np.argwhere(np.isnan(matrix))[0]
        raise ValueError(f"The score in row {row}, column {column} is NaN.")
    if has_probability_rows(matrix):
        raise ValueError(PROBABILITIES_MESSAGE)
    if not is_llr and not (is_finite := np.isfinite(matrix.max(axis=1))).all():
        raise ValueError(
            f"The maximum log-likelihood in row {is_finite.argmin()} is infinite, so "
            "the row cannot be normalized. Clip the scores."
        )
    return matrix


def check_labeled_scores(
    y_true: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None = None,
    *,
    is_llr: bool = True,
    open_set: bool = False,
) -> LabeledScores:
    """Validate a metric's input. Every class must have a positive total weight."""
    matrix = check_scores(scores, is_llr=is_llr)
    classes, inverse_indices = encode_labels(y_true, len(matrix))
    targets = _find_targets(scores, labels, classes)
    n_targets = len(targets)
    column_by_label = {label: column for column, label in enumerate(targets)}
    if not len(column_by_label) == n_targets == matrix.shape[1]:
        source = "y_true has" if targets is classes else "their labels are"
        raise ValueError(
            f"The scores have {matrix.shape[1]} columns, but {source} {targets}. Pass "
            "labels with one distinct language per column."
        )
    unknown_labels = [label for label in classes if label not in column_by_label]
    if unknown_labels and not open_set:
        raise ValueError(
            f"y_true has {unknown_labels}, which are not among the labels {targets}. "
            "Correct them, remove them, or score them as out-of-set with p_oos."
        )
    columns = [column_by_label.get(label, n_targets) for label in classes]
    class_indices = np.array(columns)[inverse_indices]

    weights = check_sample_weight(sample_weight, matrix, ensure_non_negative=True)
    totals = np.bincount(class_indices, weights, n_targets + open_set)
    if not totals.all():
        require_all_classes(
            targets,
            np.flatnonzero(totals[:n_targets]),
            "of positive weight in y_true",
            "Add some, or remove those labels and their columns.",
        )
        raise ValueError(
            "p_oos is positive, but every utterance is in a target language. Add "
            "out-of-set utterances, or set p_oos=0."
        )
    if is_llr:
        reject_row_offsets(matrix[class_indices < n_targets] if open_set else matrix)
    weights = weights / totals[class_indices]
    return LabeledScores(targets, matrix, class_indices, weights)


def encode_labels(
    y: ArrayLike, n_rows: int, name: str = "y_true"
) -> tuple[list[Any], NDArray]:
    """Return the sorted distinct values of the argument ``name``, and their inverse."""
    labels = column_or_1d(y).tolist()
    if len(labels) != n_rows:
        raise ValueError(
            f"{name} has {len(labels)} utterances, but the data has {n_rows} rows."
        )
    classes = set(labels)
    if len(set(map(type, classes))) > 1 or any(x is None or x != x for x in classes):
        raise ValueError(
            f"{name} has missing labels or labels of mixed types: {list(classes)[:9]}. "
            "Use only strings or only integers."
        )
    indices = {label: index for index, label in enumerate(sorted(classes))}
    return list(indices), np.fromiter(map(indices.__getitem__, labels), np.intp)


def resolve_column_labels(
    names: list[Any], labels: ArrayLike | None, classes: list[Any]
) -> list[Any]:
    """Return ``labels``, else the classes that the columns name, else ``classes``."""
    if labels is None:
        if (matches := match_names(names, classes)) is None and not is_numbered(names):
            raise ValueError(
                f"The score columns are named {names}, and none is among the languages "
                f"{classes}. Rename them, or pass labels with each column's language."
            )
        return matches or classes
    targets = column_or_1d(labels).tolist()
    matches = match_names(names, [*targets, *classes])
    if matches not in (None, targets):
        raise ValueError(
            f"labels is {targets}, but the score columns are named {names}. Omit "
            "labels, or make them equal."
        )
    return targets


def _find_targets(
    scores: ArrayLike, labels: ArrayLike | None, classes: list[Any]
) -> list[Any]:
    """Return the label of each column of the matrix that `check_scores` returns."""
    names = get_column_names(scores)
    if isinstance(scores, DataFrame) and labels is None and not names:
        # A default index names the targets if they are the integers 0 to n - 1.
        names = list(scores.columns) if set(scores.columns) <= set(classes) else []
    targets = resolve_column_labels(names, labels, classes)
    name = scores.name if isinstance(scores, _Series) else None
    if isinstance(name, str) and match_names([name], targets) == targets[:1]:
        return targets[::-1]  # A vector holds the scores of the second column.
    return targets
