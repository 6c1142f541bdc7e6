"""Miss and false alarm rates and costs, at one threshold or at every threshold."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from .._utils.detection import Clusters, compute_nontarget_prior, group_clusters
from ._ratio_checks import reject_log_likelihoods
from ._validation import LabeledScores


class CostModel(NamedTuple):
    """The weight of each error rate in Cavg, and the Bayes decision threshold."""

    miss_weights: NDArray  # (n_targets,)
    false_alarm_weights: NDArray  # (n_targets + 1, n_targets): true class by target
    threshold: float


def build_cost_model(
    labels: list[Any],
    p_target: float = 0.5,
    p_oos: float = 0.0,
    c_miss: float = 1.0,
    c_fa: float = 1.0,
    clusters: Clusters | None = None,
) -> CostModel:
    """Convert the parameters of `cavg` to a weight for each error rate."""
    if not (0 < c_miss < np.inf and 0 < c_fa < np.inf):
        raise ValueError(f"c_miss and c_fa must be positive. Got {c_miss} and {c_fa}.")
    cluster_columns, n_targets = group_clusters(clusters, labels), len(labels)
    weights, priors = np.empty(n_targets), np.zeros((n_targets + 1, n_targets))
    for columns in cluster_columns:
        weights[columns] = 1 / len(columns) / len(cluster_columns)
        nontarget_prior = compute_nontarget_prior(p_target, p_oos, len(columns))
        priors[np.ix_(columns, columns)] = nontarget_prior
    np.fill_diagonal(priors, 0)
    priors[-1] = p_oos
    threshold = float(np.log(c_fa * (1 - p_target) / (c_miss * p_target)))
    return CostModel(c_miss * p_target * weights, c_fa * priors * weights, threshold)


def compute_acceptance_rates(data: LabeledScores, threshold: float) -> NDArray:
    """Return rates of shape (n_targets + 1, n_targets). The last row is out-of-set."""
    scores, (n_utterances, n_targets) = data.scores, data.scores.shape
    reject_log_likelihoods(scores[data.class_indices < n_targets])
    class_weights = csc_array(
        (data.weights, data.class_indices, np.arange(n_utterances + 1)),
        shape=(n_targets + 1, n_utterances),
    )
    return (class_weights @ (scores >= threshold)).clip(0, 1)


def compute_target_costs(data: LabeledScores, cost_model: CostModel) -> NDArray:
    """Return each target's contribution to Cavg."""
    rates = compute_acceptance_rates(data, cost_model.threshold)
    miss_costs = cost_model.miss_weights * (1 - rates.diagonal())
    return miss_costs + (cost_model.false_alarm_weights * rates).sum(axis=0)


def compute_cost_curves(
    data: LabeledScores, cost_model: CostModel
) -> tuple[NDArray, NDArray]:
    """Return the miss costs and the false alarm costs at increasing thresholds.

    The first threshold accepts all trials, the last rejects all, and none splits ties.
    """
    n_targets = len(data.labels)
    # Target trials get negative costs, so that one array holds both error types.
    miss_weights = np.eye(n_targets + 1, n_targets) * cost_model.miss_weights
    costs = (cost_model.false_alarm_weights - miss_weights)[data.class_indices]
    costs *= data.weights[:, None]
    order = data.scores.argsort(axis=None)
    scores, costs = data.scores.take(order), costs.take(order)
    tie_ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
    miss_costs = np.append(0, np.maximum(-costs, 0).cumsum()[tie_ends])
    avoided_costs = np.append(0, np.maximum(costs, 0).cumsum()[tie_ends])
    return miss_costs, avoided_costs[-1] - avoided_costs
