"""Out-of-fold scores of utterances and their crops, for systems of any kind."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._utils.folds import NO_FOLD, assign_folds, balance_folds, check_fold_classes
from .._utils.parallel import ParallelMap
from ..calibration._calibrator import ScoreCalibrator
from ..calibration._logistic import Regularization

MAX_CALIBRATION_ROWS, MIN_CLASS_ROWS = 10_000, 100  # More do not improve calibration.
IN_SAMPLE_CLASS_ROWS = 2  # Training rows per class that the calibrator also gets.
TINY_CORPUS_CLASS_ROWS = 5  # Up to this many rows per class, folds are optional.
SHRINKAGE_TRIALS = 10
NO_ROW = -1


class SystemScores(NamedTuple):
    """The input of the calibrator. An utterance of length 0 gets the priors."""

    scores: NDArray  # (n_utterances, n_systems * n_classes), from `stack_scores`
    lengths: NDArray  # (n_utterances,)


class RowLabels(NamedTuple):
    """The class index, the weight and the group of each training row."""

    y: NDArray
    weights: NDArray
    groups: NDArray | None

    def select_rows(self, rows: NDArray) -> RowLabels:
        """Return the labels of ``rows``."""
        groups = None if self.groups is None else self.groups[rows]
        return RowLabels(self.y[rows], self.weights[rows], groups)


class Crops(NamedTuple):
    """Segments of training rows. Each starts at ``position * (1 - fraction)``."""

    rows: NDArray
    positions: NDArray  # From 0 to 1.
    fractions: NDArray  # Of the length of the row.


class CalibrationSet(NamedTuple):
    """The training data of the calibrator."""

    scores: NDArray
    lengths: NDArray
    y: NDArray
    weights: NDArray
    rows: NDArray  # The index of a whole test utterance, or else `NO_ROW`.


class TrainingSet[Systems](ABC):
    """Nonempty utterances, and how to fit systems on some and score the others.

    Several threads may call `fit_systems` and the scoring methods at once.

    Attributes
    ----------
    labels : RowLabels
    lengths : ndarray of shape (n_rows,)
        Positive, in any unit, such as tokens or seconds.
    features : ndarray or csr_array of shape (n_rows, n_features)
        Equal rows mark duplicate utterances, which share a fold.
    min_crop_length : float
        The length of the shortest crop. Infinity disables crops.
    trial_length : float
        The length that counts as one independent trial, for the shrinkage.
    """

    labels: RowLabels
    lengths: NDArray
    features: NDArray | csr_array
    min_crop_length: float = np.inf
    trial_length: float = np.inf

    def fit_shared_steps(self) -> None:  # noqa: B027
        """Fit any steps that use no labels, once, before the calls of `fit_systems`."""

    @abstractmethod
    def fit_systems(self, rows: NDArray) -> Systems:
        """Return new systems, fitted on ``rows``, which cover all classes."""

    @abstractmethod
    def score_rows(self, systems: Systems, rows: NDArray) -> SystemScores:
        """Return the scores of whole utterances."""

    def score_prior_rows(self, systems: Systems, rows: NDArray) -> SystemScores:
        """Return the final systems' scores of a few of their own training rows."""
        return self.score_rows(systems, rows)

    def draw_crops(self, rows: NDArray, rng: RandomState) -> Crops:
        """Return crops of a sample of ``rows``, with log-uniform lengths."""
        y, draws = self.labels.y[rows], []
        for class_index in np.unique(y):
            shuffled = rng.permutation(rows[y == class_index])
            draws.append(np.resize(shuffled, max(len(shuffled) // 2, MIN_CLASS_ROWS)))
        rows = np.concatenate(draws)
        rows = rows[self.lengths[rows] > self.min_crop_length]
        positions, exponents = rng.random((2, len(rows)))
        fractions = (self.min_crop_length / self.lengths[rows]) ** exponents
        return Crops(rows, positions, fractions)

    def score_crops(self, systems: Systems, crops: Crops) -> SystemScores:
        """Return the scores of crops. Required if `min_crop_length` is finite."""
        raise NotImplementedError

    def split_rows(self, rows: NDArray) -> Self:
        """Return a set with the two halves of each of ``rows``, if it can cut them."""
        return self


def stack_scores(blocks: list[NDArray]) -> NDArray:
    """Center and concatenate each system's scores of shape (n_rows, n_classes)."""
    return np.hstack([block - block.mean(axis=1, keepdims=True) for block in blocks])


def fit_calibrator(
    calibrator: ScoreCalibrator,
    trials: CalibrationSet,
    classes: NDArray,
    shrinkage: float,
    regularization: Regularization,
) -> ScoreCalibrator:
    """Fit ``calibrator``, which takes no weights, on a weighted resample of trials."""
    indices = resample_by_weight(trials.y, trials.weights)
    scores, lengths, y, *_ = (field[indices] for field in trials)
    return calibrator._fit(scores, classes[y], lengths, shrinkage, regularization)


def compute_calibration_shrinkage(data: TrainingSet) -> float:
    """Return the shrinkage factor n / (n + 10), where n is the effective trial count.

    Crops of few utterances are correlated, so the calibrator overfits them.
    """
    weights = data.labels.weights
    weighted = weights * np.maximum(data.lengths / data.trial_length, 1)
    # Kish's effective sample size, which is the number of trials for equal weights.
    n = weighted.sum() * (weighted.sum() / (weights * weighted).sum())
    return float(n / (n + SHRINKAGE_TRIALS))


def resample_by_weight(y: NDArray, weights: NDArray) -> NDArray:
    """Return indices that repeat each trial in proportion to its weight in its class.

    Systematic resampling keeps the class sizes, and is the identity for equal weights.
    """
    repeats = np.empty(len(y), int)
    for class_index in np.unique(y):
        mask = y == class_index
        cumulative = np.round(weights[mask].cumsum() / weights[mask].mean())
        repeats[mask] = np.diff(cumulative, prepend=0)
    return np.arange(len(y)).repeat(repeats)


def make_folds[Data: TrainingSet](
    data: Data, n_folds: int, classes: NDArray
) -> tuple[Data, NDArray]:
    """Assign folds, after cutting in two any utterance that is alone in its class.

    Held-out and training scores are not comparable, so all classes get folds or none.
    """
    y, weights, groups = data.labels
    folds = assign_folds(data.features, y, groups, n_folds, weights)
    is_long = data.lengths >= 2 * data.min_crop_length
    if len(rows := np.flatnonzero((folds == NO_FOLD) & is_long)):
        data = data.split_rows(rows)
        y, weights, groups = data.labels
        folds = assign_folds(data.features, y, groups, n_folds, weights)
    if (unassigned := folds == NO_FOLD).any():
        if len(folds) > TINY_CORPUS_CLASS_ROWS * len(classes) and not unassigned.all():
            raise ValueError(
                f"The classes {classes[np.unique(y[unassigned])].tolist()} have "
                "only one distinct utterance each, which cannot be split for "
                "calibration. Add utterances, or pass a development set."
            )
        folds[:] = NO_FOLD
    return data, folds


def prepare_folds(data: TrainingSet, folds: NDArray, classes: NDArray) -> NDArray:
    """Return a splitter's folds, balanced so that each one can train every class."""
    y, weights, groups = data.labels
    folds = balance_folds(folds, data.features, y, groups, weights)
    check_fold_classes(folds, classes, y)
    return folds


def select_test_rows(y: NDArray, folds: NDArray, rng: RandomState) -> NDArray:
    """Return a quota of rows from each class, from as few folds as possible."""
    quota = max(MAX_CALIBRATION_ROWS // len(np.unique(y)), MIN_CLASS_ROWS)
    rows = np.lexsort((rng.random(len(y)), folds))
    if (folds != NO_FOLD).any():
        rows = rows[folds[rows] != NO_FOLD]
    return np.sort(select_per_class(rows, y, quota))


def fit_and_cross_validate[Systems](
    data: TrainingSet[Systems],
    folds: NDArray,
    test_rows: NDArray,
    rng: RandomState,
    parallel_map: ParallelMap,
) -> tuple[Systems, CalibrationSet]:
    """Return the systems fitted on all rows, and the trials from ``test_rows``."""
    y, weights, _ = data.labels
    crops = data.draw_crops(test_rows, rng)
    data.fit_shared_steps()

    def label_trials(
        scores: SystemScores, rows: NDArray, *, is_test: bool = False
    ) -> CalibrationSet:
        indices = rows if is_test else np.full(len(rows), NO_ROW)
        return CalibrationSet(*scores, y[rows], weights[rows], indices)

    def run_fold(fold: int) -> tuple[Systems | None, list[CalibrationSet]]:
        # NO_FOLD trains on all rows, and has test rows only if there are no folds.
        systems = data.fit_systems(np.flatnonzero((folds != fold) | (fold == NO_FOLD)))
        parts = []
        if len(rows := test_rows[folds[test_rows] == fold]):
            parts += [label_trials(data.score_rows(systems, rows), rows, is_test=True)]
        if (mask := folds[crops.rows] == fold).any():
            scores = data.score_crops(systems, Crops(*(field[mask] for field in crops)))
            parts += [label_trials(scores, crops.rows[mask])]
        if fold != NO_FOLD:
            return None, parts
        # A few in-sample scores act as a prior that the systems are informative.
        # Without them, a tiny corpus can give a constant prediction.
        rows = np.argsort(-weights, kind="stable")
        rows = select_per_class(rows, y, IN_SAMPLE_CLASS_ROWS)
        scores = data.score_prior_rows(systems, rows)
        return systems, [*parts, label_trials(scores, rows)]

    fold_indices = np.union1d(folds[test_rows], [NO_FOLD])
    systems, results = zip(*parallel_map(run_fold, fold_indices), strict=True)
    fields = zip(*(part for parts in results for part in parts), strict=True)
    return systems[0], CalibrationSet(*map(np.concatenate, fields))


def select_per_class(rows: NDArray, y: NDArray, limit: int) -> NDArray:
    """Return the first ``limit`` of ``rows`` in each class."""
    return np.concatenate([rows[y[rows] == label][:limit] for label in np.unique(y)])
