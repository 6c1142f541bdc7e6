"""Detection costs and the equal error rate."""

import numpy as np
from numpy.typing import ArrayLike

from .._utils.detection import Clusters
from .._utils.upstream import check_sample_weight
from ._error_rates import build_cost_model, compute_cost_curves, compute_target_costs
from ._validation import check_labeled_scores, encode_labels

LRE17_TARGET_PRIORS = (0.5, 0.1)


def cavg(
    y_true: ArrayLike,
    llr: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    p_target: float = 0.5,
    p_oos: float = 0.0,
    c_miss: float = 1.0,
    c_fa: float = 1.0,
    clusters: Clusters | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return NIST's average detection cost. Papers report 100 times this value.

    A target is accepted if its score is at least
    ``log(c_fa * (1 - p_target) / (c_miss * p_target))``. All languages have equal
    weight, regardless of their number of utterances.

    Parameters
    ----------
    y_true : array-like of shape (n_utterances,)
        The true languages.
    llr : array-like of shape (n_utterances, n_targets) or (n_utterances,)
        Detection log-likelihood ratios in nats, as returned by `detection_llr`. A
        vector holds the ratios of the second of two targets. Log-likelihoods and log
        posteriors raise ``ValueError``.
    labels : array-like of shape (n_targets,), default=None
        The language of each column. None uses a data frame's column names, which
        must be languages, or for an array the sorted values of `y_true`.
    p_target : float, default=0.5
        The prior of the target in each trial.
    p_oos : float, default=0.0
        The out-of-set prior. If positive, values of `y_true` outside `labels` form one
        out-of-set class. If 0, they raise ``ValueError``.
    c_miss, c_fa : float, default=1.0
        The costs of a miss and of a false alarm.
    clusters : dict, default=None
        Maps each language to its cluster. Clusters are then scored separately and
        weighted equally, as in NIST's 2015 evaluation.
    sample_weight : array-like of shape (n_utterances,), default=None
        The weight of each utterance within its language.

    Returns
    -------
    cost : float
        0 is perfect. With the defaults, accepting or rejecting all trials costs 0.5.

    See Also
    --------
    min_cavg : The cost at the optimal threshold.
    detection_report : The cost of each target language.

    Examples
    --------
    >>> from sklearn_phonotactic.metrics import cavg
    >>> cavg(["cs", "cs", "fr"], [[2, -2], [-1, 1], [-3, 3]])
    0.25
    """
    data = check_labeled_scores(y_true, llr, labels, sample_weight, open_set=p_oos > 0)
    cost_model = build_cost_model(data.labels, p_target, p_oos, c_miss, c_fa, clusters)
    return float(compute_target_costs(data, cost_model).sum())


def min_cavg(
    y_true: ArrayLike,
    llr: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    p_target: float = 0.5,
    p_oos: float = 0.0,
    c_miss: float = 1.0,
    c_fa: float = 1.0,
    clusters: Clusters | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the minimum of `cavg` over one threshold shared by all languages.

    Parameters
    ----------
    y_true : array-like of shape (n_utterances,)
        The true languages.
    llr : array-like of shape (n_utterances, n_targets) or (n_utterances,)
        Detection scores. Only their order matters, and no threshold splits ties.
    labels : array-like of shape (n_targets,), default=None
        The language of each column. None uses a data frame's column names, which
        must be languages, or for an array the sorted values of `y_true`.
    p_target : float, default=0.5
        The prior of the target in each trial.
    p_oos : float, default=0.0
        The out-of-set prior. If positive, values of `y_true` outside `labels` form one
        out-of-set class. If 0, they raise ``ValueError``.
    c_miss, c_fa : float, default=1.0
        The costs of a miss and of a false alarm.
    clusters : dict, default=None
        Maps each language to its cluster. Clusters are then scored separately and
        weighted equally, as in NIST's 2015 evaluation.
    sample_weight : array-like of shape (n_utterances,), default=None
        The weight of each utterance within its language.

    Returns
    -------
    cost : float

    Examples
    --------
    >>> from sklearn_phonotactic.metrics import min_cavg
    >>> min_cavg(["cs", "fr"], [[9, 5], [6, 8]])
    0.0
    """
    data = check_labeled_scores(y_true, llr, labels, sample_weight, open_set=p_oos > 0)
    cost_model = build_cost_model(data.labels, p_target, p_oos, c_miss, c_fa, clusters)
    return float(np.add(*compute_cost_curves(data, cost_model)).min())


def lre17_cost(
    y_true: ArrayLike,
    llr: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sources: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the primary cost of NIST's 2017 evaluation.

    It is the mean of ``cavg / p_target`` at target priors of 0.5 and 0.1.

    Parameters
    ----------
    y_true : array-like of shape (n_utterances,)
        The true languages.
    llr : array-like of shape (n_utterances, n_targets) or (n_utterances,)
        Detection log-likelihood ratios. A submission to that evaluation contains
        log-likelihoods, so apply `detection_llr` to it first.
    labels : array-like of shape (n_targets,), default=None
        The language of each column. None uses a data frame's column names, which
        must be languages, or for an array the sorted values of `y_true`.
    sources : array-like of shape (n_utterances,), default=None
        The data source of each utterance. A language's sources have equal weight.
    sample_weight : array-like of shape (n_utterances,), default=None
        The weight of each utterance within its language and source.

    Returns
    -------
    cost : float
        0 is perfect, and rejecting all trials costs 1.

    Examples
    --------
    >>> from sklearn_phonotactic.metrics import lre17_cost
    >>> lre17_cost(["cs", "fr"], [[3, -3], [-1, 1]])
    0.25
    """
    if sources is not None:
        n_rows = len(np.asarray(llr))
        _, class_indices = encode_labels(y_true, n_rows)
        source_names, source_indices = encode_labels(sources, n_rows, "sources")
        strata = class_indices * len(source_names) + source_indices
        weights = check_sample_weight(sample_weight, strata, ensure_non_negative=True)
        totals = np.bincount(strata, weights)[strata]
        sample_weight = weights / np.where(totals > 0, totals, 1)
    data = check_labeled_scores(y_true, llr, labels, sample_weight)
    costs = [
        compute_target_costs(data, build_cost_model(data.labels, p_target)) / p_target
        for p_target in LRE17_TARGET_PRIORS
    ]
    return float(np.sum(costs) / len(costs))


def eer(
    y_true: ArrayLike,
    llr: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    p_oos: float = 0.0,
    clusters: Clusters | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the equal error rate, with one threshold shared by all languages.

    The miss and false alarm rates have the weights of `cavg` at ``p_target=0.5``, and
    are interpolated linearly between thresholds.

    Parameters
    ----------
    y_true : array-like of shape (n_utterances,)
        The true languages.
    llr : array-like of shape (n_utterances, n_targets) or (n_utterances,)
        Detection scores. Only their order matters.
    labels : array-like of shape (n_targets,), default=None
        The language of each column. None uses a data frame's column names, which
        must be languages, or for an array the sorted values of `y_true`.
    p_oos : float, default=0.0
        The out-of-set prior. If positive, values of `y_true` outside `labels` form one
        out-of-set class. If 0, they raise ``ValueError``.
    clusters : dict, default=None
        Maps each language to its cluster. Clusters are then scored separately and
        weighted equally, as in NIST's 2015 evaluation.
    sample_weight : array-like of shape (n_utterances,), default=None
        The weight of each utterance within its language.

    Returns
    -------
    rate : float

    Examples
    --------
    >>> from sklearn_phonotactic.metrics import eer
    >>> eer(["cs", "cs", "fr", "fr"], [-2, 1, -1, 2])
    0.5
    """
    data = check_labeled_scores(y_true, llr, labels, sample_weight, open_set=p_oos > 0)
    # Costs of 2 cancel the priors of 0.5, so the cost curves are error rates.
    cost_model = build_cost_model(data.labels, 0.5, p_oos, 2, 2, clusters)
    miss_rates, false_alarm_rates = compute_cost_curves(data, cost_model)
    return float(np.interp(0, miss_rates - false_alarm_rates, miss_rates))
