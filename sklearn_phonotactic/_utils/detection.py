"""Conversion of log-likelihoods to detection log-likelihood ratios (LLRs)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Clusters = Mapping[Any, Any]


def compute_one_vs_rest_llr(log_likelihoods: NDArray, priors: NDArray) -> NDArray:
    """Subtract from each column the log of the others' prior-weighted likelihood."""

    def sum_other_rows(log_terms: NDArray) -> NDArray:
        # Subtracting each term from the total would cause catastrophic cancellation.
        padded = np.pad(log_terms, [(1, 1), (0, 0)], constant_values=-np.inf)
        prefix_sums = np.logaddexp.accumulate(padded[:-2])
        suffix_sums = np.logaddexp.accumulate(padded[:1:-1])[::-1]
        return np.logaddexp(prefix_sums, suffix_sums).T

    with np.errstate(divide="ignore"):
        log_priors = np.log(priors)[:, None]
    log_joint = sum_other_rows(log_likelihoods.T + log_priors)
    return log_likelihoods - (log_joint - sum_other_rows(log_priors))


def compute_nontarget_prior(p_target: float, p_oos: float, n_targets: int) -> float:
    """Return the prior of each in-set language other than the target."""
    if not (0 < p_target < 1 and 0 <= p_oos <= 1 - p_target + 1e-12):
        raise ValueError(
            "p_target must be strictly between 0 and 1, and p_oos between 0 and "
            f"1 - p_target. Got p_target={p_target} and p_oos={p_oos}."
        )
    total_prior = max(1 - p_target - p_oos, 0)
    if n_targets < 2 and total_prior > 1e-12:
        raise ValueError(
            "Detection needs at least 2 target languages, in each cluster if there "
            f"are clusters, unless p_oos is 1 - p_target. Got {n_targets}."
        )
    return total_prior / max(n_targets - 1, 1)


def group_clusters(clusters: Clusters | None, labels: list[Any]) -> list[list[int]]:
    """Return the column indices of each cluster. None gives a single cluster."""
    if clusters is None:
        return [list(range(len(labels)))]
    if not isinstance(clusters, Mapping) or any(x not in clusters for x in labels):
        raise ValueError(f"clusters must be a dict with a key for each of {labels}.")
    columns_by_cluster: dict[Any, list[int]] = {}
    for column, label in enumerate(labels):
        columns_by_cluster.setdefault(clusters[label], []).append(column)
    return list(columns_by_cluster.values())


def compute_detection_llr(
    log_likelihoods: NDArray,
    labels: list[Any],
    p_target: float,
    p_oos: float,
    clusters: Clusters | None,
) -> NDArray:
    """Return each label's LLRs. If ``p_oos > 0``, the last column is out-of-set."""
    llr = np.empty((len(log_likelihoods), len(labels)))
    for targets in group_clusters(clusters, labels):
        columns = [*targets, -1] if p_oos else targets
        nontarget_prior = compute_nontarget_prior(p_target, p_oos, len(targets))
        priors = np.where(np.array(columns) < 0, p_oos, nontarget_prior)
        with np.errstate(invalid="ignore"):
            cluster_llr = compute_one_vs_rest_llr(log_likelihoods[:, columns], priors)
        llr[:, targets] = cluster_llr[:, : len(targets)]
    # NaN results if a target and all its non-targets have likelihood 0: no evidence.
    return np.where(np.isnan(llr), 0, llr)
