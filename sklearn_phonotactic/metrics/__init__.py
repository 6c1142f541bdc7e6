"""NIST's language recognition metrics, with confidence intervals and scorers."""

from ._bootstrap import ConfidenceInterval, bootstrap_difference, bootstrap_interval
from ._costs import cavg, eer, lre17_cost, min_cavg
from ._likelihoods import cllr, detection_llr, min_cllr
from ._report import detection_report
from ._scorers import DetectionScorer, detection_scorer

__all__ = [
    "ConfidenceInterval",
    "DetectionScorer",
    "bootstrap_difference",
    "bootstrap_interval",
    "cavg",
    "cllr",
    "detection_llr",
    "detection_report",
    "detection_scorer",
    "eer",
    "lre17_cost",
    "min_cavg",
    "min_cllr",
]
