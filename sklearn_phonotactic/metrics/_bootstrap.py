"""Confidence intervals by resampling the test set."""

import warnings
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state, check_scalar

from .._utils.upstream import safe_indexing
from ._ratio_checks import IS_RESAMPLE
from ._validation import encode_labels

MIN_RELIABLE_GROUPS = 5
PER_UTTERANCE_PARAMETERS = ("sample_weight", "sources")


@runtime_checkable
class _SupportsShape(Protocol):
    """An array, a sparse matrix or a data frame."""

    shape: tuple[int, ...]


class ConfidenceInterval(NamedTuple):
    """A metric on the whole test set, and the bounds of its percentile interval."""

    estimate: float
    low: float
    high: float


def bootstrap_interval(
    metric: Callable[..., float],
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    n_resamples: int = 1000,
    confidence_level: float = 0.95,
    random_state: int | np.random.RandomState | None = 0,
    **parameters: Any,
) -> ConfidenceInterval:
    """Return a metric with its confidence interval.

    Resampling is stratified by language, so every resample contains all languages.

    Parameters
    ----------
    metric : callable
        Called as ``metric(y_true, scores, **parameters)``, such as `cavg`.
    y_true : array-like of shape (n_utterances,)
        The true languages.
    scores : array-like of shape (n_utterances, ...)
        The second argument of `metric`.
    groups : array-like of shape (n_utterances,), default=None
        Speakers or recordings, which are then resampled as units. Without them,
        correlated utterances make the interval too narrow.
    n_resamples : int, default=1000
        The number of resampled test sets.
    confidence_level : float, default=0.95
        The fraction of the resampled values that the interval covers.
    random_state : int, RandomState or None, default=0
        Seeds the resampling.
    **parameters
        Passed to `metric`. ``sample_weight`` and ``sources`` are resampled too.

    Returns
    -------
    interval : ConfidenceInterval
        A named tuple of ``estimate``, ``low`` and ``high``.

    Examples
    --------
    >>> from sklearn_phonotactic.metrics import bootstrap_interval, cavg
    >>> y_true, llr = ["cs", "fr"] * 50, [-1, 1] * 40 + [1, -1] * 10
    >>> [round(value, 1) for value in bootstrap_interval(cavg, y_true, llr)]
    [0.2, 0.1, 0.3]
    """
    check_scalar(n_resamples, "n_resamples", Integral, min_val=2)
    if not 0 < confidence_level < 1:  # Unlike check_scalar, this rejects NaN.
        raise ValueError(
            f"confidence_level must be between 0 and 1. Got {confidence_level}."
        )
    estimate = metric(y_true, scores, **parameters)
    y_true, scores = np.asarray(y_true), _to_indexable(scores)
    arrays = {
        name: np.asarray(parameters[name])
        for name in PER_UTTERANCE_PARAMETERS
        if parameters.get(name) is not None
    }
    rng, values = check_random_state(random_state), []
    for rows in _iter_resamples(y_true, groups, n_resamples, rng):
        resampled = parameters | {name: array[rows] for name, array in arrays.items()}
        with IS_RESAMPLE.set(True):
            values.append(
                metric(y_true[rows], safe_indexing(scores, rows), **resampled)
            )
    tail = (1 - confidence_level) / 2
    low, high = np.quantile(values, [tail, 1 - tail], method="nearest")
    return ConfidenceInterval(float(estimate), float(low), float(high))


def bootstrap_difference(
    metric: Callable[..., float],
    y_true: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    **options: Any,
) -> ConfidenceInterval:
    """Return the first system's metric minus the second's, with a paired interval.

    Both systems are scored on the same resamples, which detects smaller differences
    than a comparison of their separate intervals.

    Parameters
    ----------
    metric : callable
        Called as ``metric(y_true, scores)``, such as `cavg`.
    y_true : array-like of shape (n_utterances,)
        The true languages.
    first, second : array-like of shape (n_utterances, ...)
        The scores of the two systems.
    **options
        Passed to `bootstrap_interval`: ``groups``, ``n_resamples``,
        ``confidence_level``, ``random_state``, and parameters of `metric`.

    Returns
    -------
    interval : ConfidenceInterval
        For a cost, the first system is significantly better if ``high`` is negative.

    Examples
    --------
    >>> from sklearn_phonotactic.metrics import bootstrap_difference, cavg
    >>> y_true = ["cs", "fr"] * 50
    >>> better, worse = ([-1, 1] * n + [1, -1] * (50 - n) for n in (43, 40))
    >>> bootstrap_difference(cavg, y_true, better, worse).high < 0
    True
    """
    first, second = _to_indexable(first), _to_indexable(second)
    for scores in first, second:
        encode_labels(y_true, np.shape(scores)[0])  # Validates the number of rows.

    def compute_difference(y: NDArray, rows: NDArray, **parameters: Any) -> float:
        first_value = metric(y, safe_indexing(first, rows), **parameters)
        return first_value - metric(y, safe_indexing(second, rows), **parameters)

    all_rows = np.arange(np.shape(first)[0])
    return bootstrap_interval(compute_difference, y_true, all_rows, **options)


def _to_indexable(scores: ArrayLike) -> Any:
    return scores if isinstance(scores, _SupportsShape) else np.asarray(scores)


def _iter_resamples(
    y: NDArray, groups: ArrayLike | None, n_resamples: int, rng: np.random.RandomState
) -> Iterator[NDArray]:
    """Yield row indices, drawn as units: the rows of one group in one class."""
    n_rows, rows = len(y), np.arange(len(y))
    classes, class_indices = encode_labels(y, n_rows)
    group_ids = rows if groups is None else encode_labels(groups, n_rows, "groups")[1]
    units, row_units = np.unique_inverse(class_indices * n_rows + group_ids)
    unit_counts = np.bincount(units // n_rows)
    if (unit_counts < 2).all():
        raise ValueError(
            f"Each of {classes} has a single utterance or group, so there is nothing "
            "to resample. Pass more utterances, or smaller groups."
        )
    if groups is not None and unit_counts.min() < MIN_RELIABLE_GROUPS:
        warnings.warn(
            f"The class {classes[unit_counts.argmin()]!r} has only {unit_counts.min()} "
            "group(s), so the interval is likely to be too narrow.",
            stacklevel=3,
        )
    # Drawing n - 1 of n units makes the variance unbiased, which matters for small n.
    draw_counts = np.maximum(unit_counts - 1, 1)
    ends = unit_counts.cumsum().repeat(draw_counts)
    starts = ends - unit_counts.repeat(draw_counts)
    for _ in range(n_resamples):
        sampled_units = rng.randint(starts, ends)
        yield rows.repeat(np.bincount(sampled_units, minlength=len(units))[row_units])
