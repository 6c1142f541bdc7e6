"""The training set of `PhonotacticClassifier`: utterances with their n-gram counts."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._utils.tokens import normalize_characters
from ..feature_extraction._layout import NgramCounts
from ..feature_extraction._recounting import compute_utterance_lengths
from ..feature_extraction._vectorizer import NgramCountVectorizer
from ..lattice._cropping import crop_utterance
from ._out_of_fold import Crops, RowLabels, SystemScores, TrainingSet
from ._systems import EnsembleConfig, FittedEnsemble, IvectorFrontEnd

MIN_CROP_TOKENS, TOKENS_PER_TRIAL = 3, 100
# Below this many samples per component the subspace overfits, so each fold refits it.
MIN_ROWS_PER_COMPONENT = 4


class CountedSet(TrainingSet[FittedEnsemble]):
    """Counts, and the counted ``samples``. Without those there are no crops."""

    features: NgramCounts
    trial_length = TOKENS_PER_TRIAL

    def __init__(
        self,
        config: EnsembleConfig,
        vectorizer: NgramCountVectorizer,
        counts: NgramCounts,
        samples: list[Any],
        labels: RowLabels,
    ) -> None:
        self.config, self.vectorizer, self.samples = config, vectorizer, samples
        self.features, self.labels = counts, labels
        self.lengths = compute_utterance_lengths(counts)
        self.min_crop_length = MIN_CROP_TOKENS if samples else np.inf
        self._front_end: IvectorFrontEnd | None = None

    def fit_shared_steps(self) -> None:
        """Fit one iVector extractor for all folds, if there are enough rows."""
        min_rows = MIN_ROWS_PER_COMPONENT * self.config.subspace.n_components
        if len(self.lengths) >= min_rows and "ivector" in self.config.system_names:
            weights = self.labels.weights
            self._front_end = self.config.fit_front_end(self.features, weights)

    def fit_systems(self, rows: NDArray) -> FittedEnsemble:
        """Return the ensemble fitted on ``rows``."""
        shared, (y, weights, _) = self._front_end, self.labels.select_rows(rows)
        front_end = shared and shared._replace(ivectors=shared.ivectors[rows])
        return self.config.fit_ensemble(self.features[rows], y, weights, front_end)

    def score_rows(self, systems: FittedEnsemble, rows: NDArray) -> SystemScores:
        """Return the scores of ``rows``, from their shared iVectors if those exist."""
        ivectors = self._front_end.ivectors[rows] if self._front_end else None
        return systems.compute_scores(self.features[rows], ivectors)

    def score_prior_rows(self, systems: FittedEnsemble, rows: NDArray) -> SystemScores:
        """Return the scores of ``rows`` as prediction computes them."""
        return systems.compute_scores(self.features[rows])

    def score_crops(self, systems: FittedEnsemble, crops: Crops) -> SystemScores:
        """Count and score the crops."""
        return systems.compute_scores(
            self.vectorizer.transform(self._crop_samples(crops))
        )

    def split_rows(self, rows: NDArray) -> Self:
        """Return a set in which the two halves of each of ``rows`` replace it."""
        other_rows = np.setdiff1d(np.arange(len(self.samples)), rows)
        positions = np.repeat([0, 1], len(rows))
        halves = Crops(np.tile(rows, 2), positions, np.full(len(positions), 0.5))
        samples = [self.samples[row] for row in other_rows] + self._crop_samples(halves)
        labels = self.labels.select_rows(np.append(other_rows, halves.rows))
        counts = self.vectorizer.transform(samples)
        return type(self)(self.config, self.vectorizer, counts, samples, labels)

    def _crop_samples(self, crops: Crops) -> list[Any]:
        utterances = (self.samples[row] for row in crops.rows)
        crop = _crop_text if self.vectorizer.analyzer == "char" else crop_utterance
        return list(map(crop, utterances, *crops[1:], strict=True))


def _crop_text(text: str, position: float, fraction: float) -> str:
    return "".join(crop_utterance(list(normalize_characters(text)), position, fraction))
