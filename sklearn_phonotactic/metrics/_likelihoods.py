"""Functions of log-likelihoods: their detection ratios and their cross-entropy."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax

from .._utils.detection import Clusters, compute_detection_llr
from .._utils.score_columns import DataFrame, get_column_names
from ..calibration._logistic import calibrate_in_sample
from ._validation import (
    LabeledScores,
    check_labeled_scores,
    check_scores,
    resolve_column_labels,
)


@runtime_checkable
class _PandasDataFrame(DataFrame, Protocol):
    index: Any
    iloc: Any


def detection_llr(
    log_likelihoods: ArrayLike,
    *,
    p_target: float = 0.5,
    p_oos: float = 0.0,
    labels: ArrayLike | None = None,
    clusters: Clusters | None = None,
) -> NDArray:
    """Return the log ratio of each language's likelihood to the mean of the others.

    Parameters
    ----------
    log_likelihoods : array-like of shape (n_utterances, n_classes) or (n_utterances,)
        In nats. To use a classifier's log posteriors, first subtract its log training
        priors. A vector holds the log ratios of the second of two classes.
    p_target, p_oos : float, default=0.5 and 0.0
        The priors of the target and of the out-of-set class, which weight the mean. If
        `p_oos` is positive, the last column is the out-of-set class.
    labels : array-like of shape (n_targets,), default=None
        The language of each column, for `clusters`. None uses a data frame's column
        names, and otherwise the sorted keys of `clusters`.
    clusters : dict, default=None
        Maps each language to its cluster, to compare it only within that cluster.

    Returns
    -------
    llr : ndarray of shape (n_utterances, n_targets)
        If the input is a data frame, one with the same index and names.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_phonotactic.metrics import detection_llr
    >>> np.exp(detection_llr(np.log([[6, 2, 1]]))).round(2)
    array([[4.  , 0.57, 0.25]])
    """
    scores = check_scores(log_likelihoods, is_llr=False)
    n_targets = scores.shape[1] - (p_oos > 0)
    names = get_column_names(log_likelihoods)[:n_targets]
    if labels is None and not clusters:
        targets = list(range(n_targets))
    else:
        classes = sorted(clusters) if clusters and labels is None else []
        targets = resolve_column_labels(names, labels, classes)
    if len(targets) != n_targets:
        raise ValueError(
            f"log_likelihoods has {scores.shape[1]} columns for the labels {targets}. "
            "Pass one column per label, and one more if p_oos is positive."
        )
    llr = compute_detection_llr(scores, targets, p_target, p_oos, clusters)
    frame: Any = log_likelihoods
    if isinstance(log_likelihoods, _PandasDataFrame):
        return type(frame)(llr, frame.index, frame.columns[:n_targets])
    return type(frame)(dict(zip(names, llr.T, strict=True))) if names else llr


def cllr(
    y_true: ArrayLike,
    log_likelihoods: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the multiclass Cllr: the class-balanced cross-entropy at equal priors.

    It is the mean over the classes of the mean of ``-log2(posterior of the true
    class)``. The unit is bits, and it is not normalized: divide by ``log2(n_classes)``
    for the normalized form, or multiply by ``log(2)`` for nats. With two classes it
    equals the binary Cllr of speaker recognition. With more, it differs from a binary
    Cllr that is pooled or averaged over detection trials.

    Parameters
    ----------
    y_true : array-like of shape (n_utterances,)
        The true languages.
    log_likelihoods : array-like of shape (n_utterances, n_classes) or (n_utterances,)
        In nats. These are not detection ratios. A vector holds the log ratios of the
        second of two classes.
    labels : array-like of shape (n_classes,), default=None
        The language of each column. None uses a data frame's column names, which
        must be languages, or for an array the sorted values of `y_true`.
    sample_weight : array-like of shape (n_utterances,), default=None
        The weight of each utterance within its language.

    Returns
    -------
    bits : float
        0 is perfect, and equal scores cost log2(n_classes).

    Examples
    --------
    >>> from sklearn_phonotactic.metrics import cllr
    >>> cllr(["cs", "fr"], [[0, 0], [-7, -7]])
    1.0
    """
    data = check_labeled_scores(
        y_true, log_likelihoods, labels, sample_weight, is_llr=False
    )
    return _compute_cllr(data)


def min_cllr(
    y_true: ArrayLike,
    log_likelihoods: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the minimum of `cllr` over a common scale and one offset per class.

    The difference from `cllr` is the calibration loss. The binary minimum Cllr of
    speaker recognition optimizes over all monotonic maps, so it can be lower.

    Parameters
    ----------
    y_true : array-like of shape (n_utterances,)
        The true languages.
    log_likelihoods : array-like of shape (n_utterances, n_classes) or (n_utterances,)
        Log scores, at any scale.
    labels : array-like of shape (n_classes,), default=None
        The language of each column. None uses a data frame's column names, which
        must be languages, or for an array the sorted values of `y_true`.
    sample_weight : array-like of shape (n_utterances,), default=None
        The weight of each utterance within its language.

    Returns
    -------
    bits : float

    Examples
    --------
    >>> from sklearn_phonotactic.metrics import min_cllr
    >>> round(min_cllr(["cs", "fr"], [[9, 1], [9, 2]]), 3)
    0.0
    """
    data = check_labeled_scores(
        y_true, log_likelihoods, labels, sample_weight, is_llr=False
    )
    calibrated = calibrate_in_sample(data.scores, data.class_indices, data.weights)
    return min(_compute_cllr(data._replace(scores=calibrated)), _compute_cllr(data))


def _compute_cllr(data: LabeledScores) -> float:
    rows = np.flatnonzero(data.weights)  # A weight of 0 times an infinite loss is NaN.
    # Unlike negation, subtraction from 0 never gives -0.0.
    losses = 0 - log_softmax(data.scores, axis=1)[rows, data.class_indices[rows]]
    return float(data.weights[rows] @ losses / len(data.labels) / np.log(2))
