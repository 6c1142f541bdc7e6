"""The systems that `SpokenLanguageClassifier` fuses. Each scores one window."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from ..audio._languages import UNKNOWN_LANGUAGE
from ..feature_extraction._vectorizer import NgramCountVectorizer
from ._out_of_fold import stack_scores
from ._systems import FittedEnsemble

# Each is a discriminant on the statistic of that name.
LINEAR_SYSTEMS = "attention", "activations", "states", "logits"
UNIT_SYSTEMS = "ridge", "bayes"
SPEECH_SYSTEMS = "checkpoint", *LINEAR_SYSTEMS, *UNIT_SYSTEMS


class SpeechSystems(NamedTuple):
    """Fitted steps and systems by name, in the order of `SPEECH_SYSTEMS`."""

    steps: dict[str, Any]
    systems: dict[str, dict[str, NDArray]]

    def get_unit_ensemble(self) -> FittedEnsemble:
        """Return the systems on unit n-grams."""
        systems = {k: v for k, v in self.systems.items() if k in UNIT_SYSTEMS}
        return FittedEnsemble(self.steps, systems)

    def score_windows(
        self, statistics: Mapping[str, NDArray], tokens: Sequence[NDArray]
    ) -> NDArray:
        """Return centered scores of shape (n_windows, n_systems * n_classes)."""
        blocks = [
            score_known_languages(statistics["logits"], system["columns"])
            if name == "checkpoint"
            else statistics[name] @ system["coef"] + system["intercept"]
            for name, system in self.systems.items()
            if name not in UNIT_SYSTEMS
        ]
        parts = [stack_scores(blocks)] if blocks else []
        if self.steps:
            vectorizer: NgramCountVectorizer = self.steps["vectorizer"]
            counts = vectorizer.transform(tokens)
            parts.append(self.get_unit_ensemble().compute_scores(counts).scores)
        return np.hstack(parts)


def score_known_languages(logits: NDArray, columns: NDArray) -> NDArray:
    """Return each class's logit. Unknown classes get that of all other languages."""
    is_known, scores = columns != UNKNOWN_LANGUAGE, logits[:, columns].astype(float)
    other_logits = np.delete(logits, columns[is_known], axis=1)
    other_logits = np.column_stack([other_logits, logits.min(axis=1)])  # Never empty.
    scores[:, ~is_known] = logsumexp(other_logits, axis=1, keepdims=True)
    return scores
