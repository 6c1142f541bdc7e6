"""The base of the classifiers that fuse several systems on out-of-fold scores."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted

from .._base import LikelihoodClassifier
from .._utils.detection import Clusters
from .._utils.errors import InputError, Parameter
from .._utils.folds import convert_splits_to_folds
from .._utils.parallel import open_parallel_map
from .._utils.priors import Priors, check_priors
from .._utils.tokens import list_samples
from .._utils.upstream import check_sample_weight
from .._utils.validation import (
    check_groups,
    check_label_values,
    check_labels,
    require_all_classes,
)
from ..calibration._calibrator import ScoreCalibrator
from ..calibration._logistic import Regularization
from ._out_of_fold import (
    NO_ROW,
    CalibrationSet,
    RowLabels,
    SystemScores,
    TrainingSet,
    compute_calibration_shrinkage,
    fit_and_cross_validate,
    fit_calibrator,
    make_folds,
    prepare_folds,
    select_test_rows,
)


class SharedFolds(NamedTuple):
    """Folds that replace ``cv``, so that several classifiers score the same rows."""

    folds: NDArray  # (n_utterances,)
    is_test: NDArray  # (n_utterances,)


class FusedClassifier[Systems](LikelihoodClassifier, ABC):
    """A classifier whose `ScoreCalibrator` fuses the scores of several systems.

    A subclass has the parameters below, and implements the three abstract methods. Its
    ``fit`` only calls `_fit`, because `FusionClassifier` calls that on its members.
    """

    cv: Any
    priors: Priors | None
    random_state: int | RandomState | None
    n_jobs: int | None
    verbose: int
    calibrator_: ScoreCalibrator

    _regularization = Regularization()
    _nonempty_condition = "with tokens"  # Describes a usable utterance in an error.
    _parameter_constraints: dict[str, Any] = {
        "cv": ["cv_object"],
        "priors": ScoreCalibrator._parameter_constraints["priors"],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    @abstractmethod
    def _prepare_training_set(
        self, X: Any, labels: RowLabels, rng: RandomState
    ) -> tuple[TrainingSet[Systems], NDArray]:
        """Return the nonempty utterances, and their rows in ``X``.

        `classes_` is set, and every weight is positive. `_select_nonempty` gives the
        rows and their labels.
        """

    @abstractmethod
    def _set_systems(self, systems: Systems) -> None:
        """Store the systems that were fitted on all rows, as fitted attributes."""

    @abstractmethod
    def _iter_scores(self, X: Any) -> Iterator[SystemScores]:
        """Yield the systems' centered scores and the lengths for each batch of X."""

    def _list_samples(self, X: Any) -> Any:
        """Return ``X`` as a list, or as a container that an integer array can index."""
        return list_samples(X)

    def _check_development_samples(self, X: Any) -> None:
        """Raise ``ValueError`` before training if `_iter_scores` would raise it."""

    def predict_log_likelihood(self, X: Any) -> NDArray:
        """Return calibrated log-likelihoods, which are independent of `priors_`.

        Parameters
        ----------
        X : n_utterances utterances
            Input of a kind that `fit` accepts.

        Returns
        -------
        log_likelihoods : ndarray of shape (n_utterances, n_classes)
        """
        check_is_fitted(self, "calibrator_")
        return self._apply_to_scores(self.calibrator_.predict_log_likelihood, X)

    def predict_llr(
        self,
        X: Any,
        *,
        candidates: Collection[Any] | None = None,
        p_target: float = 0.5,
        p_oos: float = 0.0,
        clusters: Clusters | None = None,
    ) -> NDArray:
        """Return the detection log-likelihood ratios that `metrics.cavg` takes.

        Parameters
        ----------
        X : n_utterances utterances
            Input of a kind that `fit` accepts.
        candidates : sequence of labels, default=None
            The target languages, in the order of the output. None means `classes_`.
        p_target, p_oos : float, default=0.5 and 0.0
            The target and out-of-set priors. This closed-set model needs ``p_oos=0``.
        clusters : dict, default=None
            Each language's cluster. A language is compared only within its cluster.

        Returns
        -------
        llr : ndarray of shape (n_utterances, n_targets)
        """
        check_is_fitted(self, "calibrator_")
        method = partial(self.calibrator_.predict_llr, p_target=p_target, p_oos=p_oos)
        method = partial(method, candidates=candidates, clusters=clusters)
        return self._apply_to_scores(method, X)

    def _fit(
        self,
        X: Any,
        y: Any,
        groups: ArrayLike | None,
        X_dev: Any,
        y_dev: ArrayLike | None,
        sample_weight: ArrayLike | None,
        shared_folds: SharedFolds | None = None,
    ) -> CalibrationSet:
        """Fit atomically. Return the trials, whose ``rows`` index X_dev or else X."""
        X, y = self._list_samples(X), check_label_values(y)
        self._check_fit_arguments(X, y, groups, X_dev, y_dev)
        weights = check_sample_weight(
            sample_weight, y, dtype=np.float64, ensure_non_negative=True
        )
        folds = None if shared_folds is None else shared_folds.folds
        if folds is None and X_dev is None and not isinstance(self.cv, Integral):
            folds = convert_splits_to_folds(self.cv, X, y, groups)
        rng, rows = check_random_state(self.random_state), np.flatnonzero(weights)
        if len(rows) < len(y):
            X = [X[row] for row in rows] if isinstance(X, list) else X[rows]
        with self._restore_on_error():
            self.classes_, class_indices = check_labels(y[rows])
            self.priors_ = check_priors(self.priors, self.classes_)
            groups = None if groups is None else check_groups(groups)[rows]
            labels = RowLabels(class_indices, weights[rows], groups)
            data, nonempty = self._prepare_training_set(X, labels, rng)
            if X_dev is None:
                rows, shrinkage = rows[nonempty], compute_calibration_shrinkage(data)
                folds = None if folds is None else folds[rows]
                is_test = None if shared_folds is None else shared_folds.is_test[rows]
                trials = self._fit_with_folds(data, rows, folds, is_test, rng)
            else:
                shrinkage = 1.0
                trials = self._fit_with_development_set(data, X_dev, y_dev)
            self._fit_calibrator(trials, shrinkage, gaussian=X_dev is not None)
        return trials

    def _check_fit_arguments(
        self, X: Any, y: Any, groups: Any, X_dev: Any, y_dev: Any
    ) -> None:
        if self.cv is None:
            raise InputError(t"{Parameter('cv')} must be an int or splitter, not None.")
        if (X_dev is None) != (y_dev is None):
            raise ValueError("Pass both X_dev and y_dev, or neither.")
        if X_dev is not None and groups is not None:
            raise ValueError(
                "groups and X_dev are mutually exclusive: X_dev disables "
                "cross-validation."
            )
        check_consistent_length(X, y, groups)

    def _select_nonempty(
        self, labels: RowLabels, lengths: NDArray, set_name: str = "training"
    ) -> tuple[RowLabels, NDArray]:
        """Return the labels and rows of positive length, which cover all classes."""
        rows = np.flatnonzero(lengths)
        y, weights, groups = labels.select_rows(rows)
        condition = f"{self._nonempty_condition} in the {set_name} set"
        require_all_classes(self.classes_, y, condition, "Add utterances.")
        # The penalties of the systems assume a mean weight of 1.
        return RowLabels(y, weights / weights.mean(), groups), rows

    def _fit_with_folds(
        self,
        data: TrainingSet[Systems],
        rows: NDArray,
        folds: NDArray | None,
        is_test: NDArray | None,
        rng: RandomState,
    ) -> CalibrationSet:
        """Fit the systems. The arrays have one item for each row of ``data``."""
        if folds is None:
            data, folds = make_folds(data, self.cv, self.classes_)
            if len(folds) != len(rows):  # Some rows were split.
                rows = np.full(len(folds), NO_ROW)
        else:
            folds = prepare_folds(data, folds, self.classes_)
        if is_test is None:
            test_rows = select_test_rows(data.labels.y, folds, rng)
        else:
            test_rows = np.flatnonzero(is_test)
        systems, trials = self._cross_validate(data, folds, test_rows, rng)
        self._set_systems(systems)
        rows = np.where(trials.rows == NO_ROW, NO_ROW, rows[trials.rows])
        return trials._replace(rows=rows)

    def _cross_validate(
        self,
        data: TrainingSet[Systems],
        folds: NDArray,
        test_rows: NDArray,
        rng: RandomState,
    ) -> tuple[Systems, CalibrationSet]:
        with open_parallel_map(self.n_jobs) as parallel_map:
            return fit_and_cross_validate(data, folds, test_rows, rng, parallel_map)

    def _fit_with_development_set(
        self, data: TrainingSet[Systems], X: Any, y: Any
    ) -> CalibrationSet:
        """Fit the systems, and return the scores of the development set X, y."""
        with prefix_development_errors():
            X, (classes, y) = self._list_samples(X), check_labels(y)
            check_consistent_length(X, y)
            self._check_development_samples(X)
        if classes.tolist() != self.classes_.tolist():
            raise ValueError(
                f"y_dev has the classes {classes.tolist()}, and must have those of y: "
                f"{self.classes_.tolist()}."
            )
        data.fit_shared_steps()
        self._set_systems(data.fit_systems(np.arange(len(data.lengths))))
        with prefix_development_errors():
            scores, lengths = self._compute_scores(X)
        labels = RowLabels(y, np.ones(len(y)), None)
        (y, weights, _), rows = self._select_nonempty(labels, lengths, "development")
        return CalibrationSet(scores[rows], lengths[rows], y, weights, rows)

    def _fit_calibrator(
        self, trials: CalibrationSet, shrinkage: float, *, gaussian: bool
    ) -> None:
        """Fit `calibrator_`. Only a development set shows how class scores shift."""
        self._log_progress("Calibrating")
        n_systems = trials.scores.shape[1] // len(self.classes_)
        calibrator = ScoreCalibrator(n_systems, gaussian=gaussian, priors=self.priors_)
        self.calibrator_ = fit_calibrator(
            calibrator, trials, self.classes_, shrinkage, self._regularization
        )

    def _compute_scores(self, X: Any) -> SystemScores:
        fields = zip(*self._iter_scores(X), strict=True)
        return SystemScores(*map(np.concatenate, fields))

    def _apply_to_scores(self, function: Callable[..., NDArray], X: Any) -> NDArray:
        """Concatenate ``function(scores, lengths)`` over the batches of X."""
        return np.concatenate([function(*batch) for batch in self._iter_scores(X)])

    def _log_progress(self, stage: str) -> None:
        if self.verbose:
            print(stage, file=sys.stderr, flush=True)


def check_system_names(systems: Collection[str], choices: tuple[str, ...]) -> None:
    """Raise ``ValueError`` unless ``systems`` names one or more of ``choices``."""
    names = {systems} if isinstance(systems, str) else set(systems)
    if not names or not names <= set(choices):
        raise InputError(
            t"{Parameter('systems')} must be a nonempty subset of {choices}. "
            t"Got {systems}."
        )


@contextmanager
def prefix_development_errors() -> Iterator[None]:
    """Name the development set in a ``ValueError`` from the block."""
    try:
        yield
    except ValueError as error:
        raise InputError(t"In the development set: {error}") from error
