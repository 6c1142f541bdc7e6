"""A table of the detection errors of each language."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._utils.detection import Clusters
from .._utils.text_tables import format_text_table
from ._error_rates import (
    build_cost_model,
    compute_acceptance_rates,
    compute_target_costs,
)
from ._validation import check_labeled_scores

OUT_OF_SET_LABEL = "(out of set)"


def detection_report(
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
    output_dict: bool = False,
) -> str | dict[Any, dict[str, Any]]:
    """Report `cavg` and its error rates for each target language.

    Parameters
    ----------
    y_true : array-like of shape (n_utterances,)
        The true languages.
    llr : array-like of shape (n_utterances, n_targets) or (n_utterances,)
        Detection log-likelihood ratios.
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
    output_dict : bool, default=False
        Whether to return a dict per target, with rates as fractions.

    Returns
    -------
    report : str or dict
        For each target: the utterance count, the miss rate, the prior-weighted false
        alarm rate, the cost, and the language with the highest false alarm rate.

    Examples
    --------
    >>> from sklearn_phonotactic.metrics import detection_report
    >>> print(detection_report(["cs", "cs", "fr"], [[2, -2], [-1, 1], [-3, 3]]))
    target  utterances   miss  false alarm    cost  top impostor
    cs               2  50.0%         0.0%  0.2500
    fr               1   0.0%        50.0%  0.2500  cs
    Cavg                                    0.2500
    """
    data = check_labeled_scores(y_true, llr, labels, sample_weight, open_set=p_oos > 0)
    cost_model = build_cost_model(data.labels, p_target, p_oos, c_miss, c_fa, clusters)
    rates = compute_acceptance_rates(data, cost_model.threshold)
    costs = compute_target_costs(data, cost_model)
    unweighted_costs = costs * c_miss * p_target / cost_model.miss_weights
    classes = [*data.labels, OUT_OF_SET_LABEL]

    report = {}
    for target, label in enumerate(data.labels):
        weights = cost_model.false_alarm_weights[:, target]
        fa_rates = rates[:, target] * (weights > 0)
        report[label] = {
            "utterances": int(np.count_nonzero(data.class_indices == target)),
            "miss": float(1 - rates[target, target]),
            "false alarm": float(np.average(fa_rates, weights=weights)),
            "cost": float(unweighted_costs[target]),
            "top impostor": classes[fa_rates.argmax()] if fa_rates.any() else None,
        }
    return report if output_dict else _format_report(report, costs.sum())


def _format_report(report: dict[Any, dict[str, Any]], total_cost: float) -> str:
    rows = [["target", *next(iter(report.values()))]]
    for label, entry in report.items():
        count, miss_rate, fa_rate, cost, impostor = entry.values()
        numbers = str(count), f"{miss_rate:.1%}", f"{fa_rate:.1%}", f"{cost:.4f}"
        rows.append([str(label), *numbers, "" if impostor is None else str(impostor)])
    rows.append(["Cavg", "", "", "", f"{total_cost:.4f}", ""])
    return format_text_table(rows, alignments="<>>>><")
