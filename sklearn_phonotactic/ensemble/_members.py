"""Calibration of a `FusionClassifier` member that is not itself a fused classifier."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from .._utils.posteriors import expand_log_odds, has_probability_rows
from .._utils.score_columns import is_numbered, match_names
from ._base import FusedClassifier
from ._out_of_fold import RowLabels, SystemScores, TrainingSet, stack_scores
from ._streams import count_rows, hash_rows, select_rows

PRECOMPUTED = "precomputed"
SCORE_METHODS = (  # In order of preference.
    "predict_log_likelihood",
    "decision_function",
    "predict_log_proba",
    "predict_proba",
)
MIN_ZERO_GAP = 7.0  # Nats from a row's best class to a class of probability 0.


def find_score_method(estimator: Any) -> str | None:
    """Return the name of the first of `SCORE_METHODS` that ``estimator`` has."""
    return next((name for name in SCORE_METHODS if hasattr(estimator, name)), None)


def read_precomputed(stream: Any, names: list[Any], classes: NDArray) -> NDArray:
    """Return scores in the order of ``classes``. One column is the second class's."""
    labels = classes.tolist()
    scores = np.asarray(stream, np.float64).reshape(count_rows(stream), -1)
    width = scores.shape[1]
    if width != len(labels) and (width, len(labels)) != (1, 2):
        raise ValueError(
            f"Precomputed scores need a column for each of the classes {labels}. Got "
            f"{width} columns."
        )
    if (np.isnan(scores) | np.isposinf(scores)).any():
        raise ValueError(
            "Precomputed scores contain NaN or infinity. To mark an utterance as "
            "missing, set all of its scores to NaN."
        )
    matches = match_names(names, labels) if names else None
    if width == 1:
        if matches == labels[:1]:
            raise ValueError(
                f"A single column must score the second class, {labels[1]!r}. Got "
                f"{names}. Pass a column for each class."
            )
    elif matches and set(matches) == set(labels):
        return scores[:, list(map(matches.index, labels))]
    elif names and not is_numbered(names):
        raise ValueError(
            f"The score columns {names} do not name the classes {labels}. Rename them, "
            "or pass an array in sorted class order."
        )
    return scores


def compute_member_scores(system: Any, X: Any, classes: NDArray) -> SystemScores:
    """Score X with a classifier, or convert X from the score type ``system``."""
    if isinstance(system, str):
        scores, is_probability = X, system == "probability"
        if is_probability and not 0 <= X.min() <= X.max() <= 1:
            raise ValueError("fit was given probabilities, but X has other scores.")
        if not is_probability and has_probability_rows(X):
            raise ValueError("fit was given log scores, but X has probabilities.")
    else:
        method = str(find_score_method(system))
        with np.errstate(divide="ignore"):
            scores = np.asarray(getattr(system, method)(X), np.float64)
        is_probability = method == "predict_proba"
    if scores.ndim == 1 or scores.shape[1] == 1:
        positive = scores.reshape(-1, 1)
        if is_probability:
            scores = np.hstack([1 - positive, positive])
        else:  # Infinite log odds give one class the probability 0.
            scores = expand_log_odds(positive)
            scores[np.isposinf(scores)] = 0
    if not isinstance(system, str):
        scores = _select_class_columns(scores, system, classes)
    with np.errstate(divide="ignore"):
        scores = np.log(scores) if is_probability else scores
    return SystemScores(
        stack_scores([_replace_log_zeros(scores)]), np.ones(len(scores))
    )


class CalibratedMember(FusedClassifier[Any]):
    """One system: a clone of ``estimator``, or the type of precomputed scores.

    It exists only during `FusionClassifier.fit`, which keeps its fitted attributes.
    """

    cv, priors, random_state, verbose = 5, None, 0, 0

    def __init__(self, estimator: Any, n_jobs: int) -> None:
        self.estimator, self.n_jobs = estimator, n_jobs

    def _list_samples(self, X: Any) -> Any:
        return X

    def _prepare_training_set(
        self, X: Any, labels: RowLabels, rng: RandomState
    ) -> tuple[TrainingSet[Any], NDArray]:
        labels, rows = self._select_nonempty(labels, np.ones(len(labels.y)))
        return _MemberSet(self.estimator, X, labels, self.classes_), rows

    def _set_systems(self, systems: Any) -> None:
        self.system_ = systems

    def _iter_scores(self, X: Any) -> Iterator[SystemScores]:
        yield compute_member_scores(self.system_, X, self.classes_)


class _MemberSet(TrainingSet[Any]):
    def __init__(
        self, estimator: Any, X: Any, labels: RowLabels, classes: NDArray
    ) -> None:
        self.estimator, self.X, self.classes = estimator, X, classes
        self.labels, self.lengths = labels, np.ones(len(labels.y))
        self.features = hash_rows(X)[:, None]

    def fit_systems(self, rows: NDArray) -> Any:
        if isinstance(self.estimator, str):
            in_unit_range = 0 <= self.X.min() <= self.X.max() <= 1
            is_single = in_unit_range and self.X.shape[1] == 1
            is_probability = is_single or has_probability_rows(self.X)
            return "probability" if is_probability else "log"
        labels = self.labels.select_rows(rows)
        estimator, X = clone(self.estimator), select_rows(self.X, rows)
        parameters = _make_fit_parameters(estimator, labels)
        with config_context(enable_metadata_routing=False):
            return estimator.fit(X, self.classes[labels.y], **parameters)

    def score_rows(self, systems: Any, rows: NDArray) -> SystemScores:
        return compute_member_scores(systems, select_rows(self.X, rows), self.classes)


def _make_fit_parameters(estimator: Any, labels: RowLabels) -> dict[str, NDArray]:
    """Return the weights and the groups for a classifier or a Pipeline's last step."""
    prefix, parameters = "", {}
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    if labels.groups is not None and has_fit_parameter(estimator, "groups"):
        parameters[f"{prefix}groups"] = labels.groups
    if np.ptp(labels.weights):
        if not has_fit_parameter(estimator, "sample_weight"):
            raise ValueError(
                f"{type(estimator).__name__}.fit has no sample_weight parameter. Omit "
                "sample_weight, or use only the weights 0 and 1."
            )
        parameters[f"{prefix}sample_weight"] = labels.weights
    return parameters


def _select_class_columns(scores: NDArray, estimator: Any, classes: NDArray) -> NDArray:
    """Return the columns of ``classes``. A frozen estimator may have more classes."""
    known = np.asarray(getattr(estimator, "classes_", classes)).tolist()
    if scores.shape[1] != len(known) or not set(known) >= set(classes.tolist()):
        raise ValueError(
            f"The classifier must give one score for each of {classes.tolist()}. It "
            f"gives {scores.shape[1]} scores for the classes {known}."
        )
    return scores[:, list(map(known.index, classes.tolist()))]


def _replace_log_zeros(scores: NDArray) -> NDArray:
    """Replace minus infinity with a finite score below the others of its row."""
    is_zero = np.isneginf(scores)
    scores = np.where(is_zero.all(axis=1, keepdims=True), 0, scores)
    lowest = scores.min(axis=1, where=~is_zero, initial=np.inf)
    floors = np.minimum(lowest - 1, scores.max(axis=1) - MIN_ZERO_GAP)
    return np.where(is_zero, floors[:, None], scores)
