"""The metrics that ``evaluate`` prints and that its report shows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score, recall_score

from .. import metrics

# The heading and the format string for each key of a record.
COLUMNS = {
    "language": ("language", "{}"),
    "utterances": ("utterances", "{:,}"),
    "accuracy": ("accuracy", "{:.1%}"),
    "balanced_accuracy": ("balanced accuracy", "{:.1%}"),
    "cavg": ("Cavg", "{:.4f}"),
    "min_cavg": ("min Cavg", "{:.4f}"),
    "cllr": ("Cllr (bits)", "{:.3f}"),
    "min_cllr": ("min Cllr (bits)", "{:.3f}"),
    "miss": ("miss", "{:.1%}"),
    "false_alarm": ("false alarm", "{:.1%}"),
    "cost": ("cost", "{:.4f}"),
    "top_impostor": ("top impostor", "{}"),
}


def format_records(records: list[dict[str, Any]]) -> list[list[str]]:
    """Return a header, and a row of strings for each record."""
    rows = [
        ["" if x is None else COLUMNS[key][1].format(x) for key, x in record.items()]
        for record in records
    ]
    return [[COLUMNS[key][0] for key in records[0]], *rows]


@dataclass
class EvaluationResult:
    """Metrics on a test set, and the in-set utterances' labels and scores."""

    summary: dict[str, Any]
    language_records: list[dict[str, Any]]
    candidates: list[str]
    is_in_set: NDArray  # (n_utterances,): whether the true language is a candidate
    y_true: NDArray  # (n_in_set,)
    y_pred: NDArray  # (n_in_set,)
    llr: NDArray | None = None  # (n_in_set, n_present_languages)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_predictions(
        cls, y: NDArray, y_pred: NDArray, candidates: list[str]
    ) -> EvaluationResult:
        """Compute the accuracies, which need no scores."""
        is_in_set = np.isin(y, candidates)
        y_true, y_pred = y[is_in_set], y_pred[is_in_set]
        counts = {name: int((y_true == name).sum()) for name in candidates}
        present = [name for name in candidates if counts[name]]
        recalls = recall_score(y_true, y_pred, labels=present, average=None)
        summary = {
            "utterances": len(y_true),
            "accuracy": float(accuracy_score(y_true, y_pred)),
            "balanced_accuracy": float(recalls.mean()),
        }
        records = [
            {"language": name, "utterances": counts[name], "accuracy": recall}
            for name, recall in zip(present, recalls.tolist(), strict=True)
        ]
        return cls(summary, records, candidates, is_in_set, y_true, y_pred)

    @property
    def present_languages(self) -> list[str]:
        """The candidates that have utterances."""
        return [record["language"] for record in self.language_records]

    def add_costs(self, y: NDArray, log_likelihoods: NDArray, p_oos: float) -> None:
        """Add Cavg and Cllr, from shape (n_utterances, n_present_languages)."""
        llr, labels = metrics.detection_llr(log_likelihoods), self.present_languages
        in_set_scores = log_likelihoods[self.is_in_set]
        self.llr = llr[self.is_in_set]
        self.summary |= {
            "cavg": metrics.cavg(y, llr, labels=labels, p_oos=p_oos),
            "min_cavg": metrics.min_cavg(y, llr, labels=labels, p_oos=p_oos),
            "cllr": metrics.cllr(self.y_true, in_set_scores, labels=labels),
            "min_cllr": metrics.min_cllr(self.y_true, in_set_scores, labels=labels),
        }
        report: Any = metrics.detection_report(
            y, llr, labels=labels, p_oos=p_oos, output_dict=True
        )
        for record in self.language_records:
            entry = report[record["language"]]
            record |= {key.replace(" ", "_"): value for key, value in entry.items()}
