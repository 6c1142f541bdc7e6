"""Cross-validation folds, represented as one fold index per utterance."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from sklearn.model_selection import BaseCrossValidator, check_cv

from .validation import require_all_classes

type Splitter = BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]]

NO_FOLD = -1  # The fold index of an utterance that is in every training set.
MIN_RETAINED_FRACTION = 1 / 3  # Of the weight of a class, in every training set.


def assign_folds(
    features: NDArray | csr_array,
    class_indices: NDArray,
    groups: NDArray | None,
    n_folds: int,
    weights: NDArray | None = None,
) -> NDArray:
    """Split each class by group if it has several, and else into consecutive blocks.

    The folds get equal shares of ``weights``, so that none holds out most of a class.
    Equal rows of ``features`` share a fold. So does a group that spans several classes,
    if that leaves each class two folds. A class's only utterance gets `NO_FOLD`.
    """
    row_hashes = hash_matrix_rows(features)
    folds = np.full(len(class_indices), NO_FOLD)
    weights = np.ones(len(folds)) if weights is None else weights / weights.max()
    fold_by_group: dict[str, int] = {}
    for class_index in np.unique(class_indices):
        rows = np.flatnonzero(class_indices == class_index)
        _, first_indices, inverse_indices = np.unique(
            row_hashes[rows], return_index=True, return_inverse=True
        )
        class_groups = rows[:0] if groups is None else groups[rows]
        is_grouped = len(set(class_groups)) > 1
        keys = class_groups if is_grouped else first_indices[inverse_indices]
        unique_keys, key_indices = np.unique(keys, return_inverse=True)
        if len(unique_keys) < 2:
            continue
        sizes = np.bincount(key_indices, weights[rows]) / np.bincount(key_indices)
        # These are 0, 1, 2, ... for equal weights, and always span two folds or more.
        positions = sizes.cumsum() - (sizes + sizes.min()) / 2
        key_folds = (
            (positions * n_folds // sizes.sum()).astype(int).clip(0, n_folds - 1)
        )
        for shift in (0, 1) if is_grouped else ():
            pairs = zip(unique_keys, (key_folds + shift) % n_folds, strict=True)
            proposal = {group: fold_by_group.get(group, fold) for group, fold in pairs}
            if len(set(proposal.values())) > 1:
                fold_by_group |= proposal
                key_folds = np.array(list(proposal.values()))
                break
        folds[rows] = key_folds[key_indices]
    return folds


def convert_splits_to_folds(cv: Splitter, X: Any, y: NDArray, groups: Any) -> NDArray:
    """Return the index of the first split that tests each row, or `NO_FOLD`."""
    rows, folds = np.arange(len(y)), np.full(len(y), NO_FOLD)
    for fold, (train, test) in enumerate(check_cv(cv).split(X, y, groups)):
        try:
            train_rows, test_rows = rows[train], rows[test]
        except IndexError as error:
            raise ValueError(f"Split {fold} of cv does not index X: {error}") from None
        if not np.array_equal(np.sort(np.append(train_rows, test_rows)), rows):
            raise ValueError(
                f"Split {fold} of cv must have each of the {len(rows)} rows of X once, "
                "in either its training set or its test set. Omit train_size, or use a "
                "splitter such as StratifiedKFold."
            )
        folds[test_rows[folds[test_rows] == NO_FOLD]] = fold
    if (folds == NO_FOLD).all():
        raise ValueError("cv has no test rows. A generator can be read only once.")
    return folds


def balance_folds(
    folds: NDArray,
    features: NDArray | csr_array,
    class_indices: NDArray,
    groups: NDArray | None,
    weights: NDArray,
) -> NDArray:
    """Apply `assign_folds` to each class of which one fold holds out nearly all.

    ``KFold`` does that to sorted labels. The class's held-out scores would be much
    worse than the final model's, which can make the calibration constant.
    """
    test_folds = np.unique(folds[folds != NO_FOLD])
    if len(test_folds) < 2:
        return folds
    held_out = csr_array((weights, (folds - NO_FOLD, class_indices))).toarray()
    retained = 1 - held_out[test_folds - NO_FOLD] / held_out.sum(axis=0)
    is_depleted = retained.min(axis=0) < MIN_RETAINED_FRACTION
    mask = is_depleted[class_indices] & (folds != NO_FOLD)
    if not mask.any():
        return folds
    assigned = assign_folds(features, class_indices, groups, len(test_folds), weights)
    return np.where(mask & (assigned != NO_FOLD), test_folds[assigned], folds)


def check_fold_classes(folds: NDArray, classes: NDArray, indices: NDArray) -> None:
    """Require each class in every training set, and in at least one test set."""
    remedy = "Use an integer cv or a stratified splitter."
    is_tested = folds != NO_FOLD
    require_all_classes(classes, indices[is_tested], "in any test set of cv", remedy)
    for fold in np.unique(folds[is_tested]):
        condition = f"in the training set of split {fold} of cv"
        require_all_classes(classes, indices[folds != fold], condition, remedy)


def hash_matrix_rows(features: NDArray | csr_array) -> NDArray:
    """Return a number for each row, which is equal for equal rows."""
    if isinstance(features, np.ndarray):  # BLAS can round equal rows differently.
        return np.array([hash(row.tobytes()) for row in features])
    return features @ np.random.default_rng(0).random(features.shape[1])
