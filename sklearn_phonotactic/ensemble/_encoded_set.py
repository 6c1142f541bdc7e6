"""The training set of `SpokenLanguageClassifier`: recordings as encoded windows."""

from functools import partial
from typing import Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import softmax

from .._utils.folds import NO_FOLD
from ..audio._languages import UNKNOWN_LANGUAGE
from ..decomposition._estimators import SnGMTransformer
from ..feature_extraction._vectorizer import NgramCountVectorizer
from ..preprocessing._count_damper import CountDamper
from ._discriminant import CHUNK_ROWS, fit_discriminant
from ._encoded_corpus import CROP_SECONDS, EncodedCorpus
from ._out_of_fold import (
    Crops,
    RowLabels,
    SystemScores,
    TrainingSet,
    select_per_class,
)
from ._speech_systems import LINEAR_SYSTEMS, UNIT_SYSTEMS, SpeechSystems
from ._systems import EnsembleConfig

SECONDS_PER_TRIAL = 10
MAX_CLASS_EXCERPTS = 300  # Crops and single windows per class, for the calibrator.
MAX_UNIT_WINDOWS, MAX_UNIT_NGRAMS = 8000, 100_000
MIN_EXCERPT_WINDOWS = 3  # A single window is much shorter than such a recording.


class EncodedSet(TrainingSet[SpeechSystems]):
    """Rows of a corpus. ``window_rows`` gives the row of each window and crop."""

    min_crop_length = CROP_SECONDS[0]
    trial_length = SECONDS_PER_TRIAL

    def __init__(
        self,
        corpus: EncodedCorpus,
        window_rows: NDArray,
        labels: RowLabels,
        system_names: list[str],
        language_columns: NDArray,
    ) -> None:
        self.corpus, self.window_rows, self.labels = corpus, window_rows, labels
        self.system_names, self.language_columns = system_names, language_columns
        self._window_y = labels.y[window_rows]
        self._window_weights = labels.weights[window_rows] * corpus.seconds
        windows = np.flatnonzero(~corpus.is_crop)
        rows, seconds = window_rows[windows], corpus.seconds[windows]
        self.lengths = np.bincount(rows, seconds)
        self._averaging = csr_array(
            (seconds / self.lengths[rows], (rows, windows)),
            shape=(len(self.lengths), len(window_rows)),
        )
        all_windows = np.arange(len(window_rows))
        self._spectra = corpus.statistics.read_rows("spectrum", all_windows)
        self.features = self._averaging @ self._spectra
        self._excerpts = all_windows[:0]
        self._shuffled_windows = np.random.default_rng(0).permutation(all_windows)

    def draw_crops(self, rows: NDArray, rng: RandomState) -> Crops:
        """Select among the encoded crops, and the windows of long recordings."""
        is_long = np.diff(self._averaging.indptr) >= MIN_EXCERPT_WINDOWS
        is_excerpt = self.corpus.is_crop | is_long[self.window_rows]
        excerpts = np.flatnonzero(is_excerpt & np.isin(self.window_rows, rows))
        excerpts = rng.permutation(excerpts)
        self._excerpts = select_per_class(excerpts, self._window_y, MAX_CLASS_EXCERPTS)
        rows = self.window_rows[self._excerpts]
        fractions = self.corpus.seconds[self._excerpts] / self.lengths[rows]
        return Crops(rows, np.zeros(len(rows)), fractions)

    def fit_shared_steps(self) -> None:
        """Select the unit n-grams, from a sample of the windows."""
        if not set(self.system_names) & set(UNIT_SYSTEMS):
            return
        windows = self._sample_unit_windows(np.ones(len(self.window_rows), bool))
        self._vectorizer = NgramCountVectorizer(
            (1, 2), max_features=MAX_UNIT_NGRAMS, min_known=0, n_jobs=1
        ).fit(self._get_tokens(windows))

    def fit_systems(self, rows: NDArray) -> SpeechSystems:
        """Return the systems fitted on the windows and crops of ``rows``."""
        is_training = np.isin(self.window_rows, rows)
        windows, fitted = np.flatnonzero(is_training), SpeechSystems({}, {})
        for name in self.system_names:
            if name == "checkpoint":
                fitted.systems[name] = {"columns": self.language_columns}
            elif name in LINEAR_SYSTEMS:
                fitted.systems[name] = self._fit_discriminant(name, windows)
        if names := [name for name in self.system_names if name in UNIT_SYSTEMS]:
            windows = self._sample_unit_windows(is_training)
            counts = self._vectorizer.transform(self._get_tokens(windows))
            y, weights, _ = self.labels.select_rows(self.window_rows[windows])
            config = EnsembleConfig(names, SnGMTransformer(), CountDamper(), 1.0, 0)
            ensemble = config.fit_ensemble(counts, y, weights)
            fitted.steps.update(ensemble.steps, vectorizer=self._vectorizer)
            fitted.systems.update(ensemble.systems)
        return fitted

    def score_rows(self, systems: SpeechSystems, rows: NDArray) -> SystemScores:
        """Return the mean of each row's window scores, weighted by their lengths."""
        averaging = self._averaging[rows]
        windows = np.unique(averaging.indices)
        scores = averaging[:, windows] @ self._score_windows(systems, windows)
        return SystemScores(scores, self.lengths[rows])

    def score_crops(self, systems: SpeechSystems, crops: Crops) -> SystemScores:
        """Return the scores of all that `draw_crops` selected from ``crops.rows``."""
        windows = self._excerpts[np.isin(self.window_rows[self._excerpts], crops.rows)]
        scores = self._score_windows(systems, windows)
        return SystemScores(scores, self.corpus.seconds[windows])

    def split_rows(self, rows: NDArray) -> Self:
        """Return a set in which the later windows of each of ``rows`` are a new row."""
        window_rows = self.window_rows.copy()
        source_rows = list(range(len(self.lengths)))
        for row in rows:
            items = np.flatnonzero(window_rows == row)  # A crop follows its window.
            if len(windows := items[~self.corpus.is_crop[items]]) > 1:
                later_items = items[items >= windows[len(windows) // 2]]
                window_rows[later_items] = len(source_rows)
                source_rows.append(row)
        labels = self.labels.select_rows(np.array(source_rows))
        settings = self.system_names, self.language_columns
        return type(self)(self.corpus, window_rows, labels, *settings)

    def has_known_language(self) -> bool:
        """Return whether Whisper rates any class's own language above chance."""
        for label in np.flatnonzero(self.language_columns != UNKNOWN_LANGUAGE):
            windows = np.flatnonzero((self._window_y == label) & ~self.corpus.is_crop)
            logits = self.corpus.statistics.read_rows("logits", windows)
            probabilities = softmax(logits, axis=1).mean(axis=0)
            if probabilities[self.language_columns[label]] > probabilities.mean():
                return True
        return False

    def measure_confounding(self, folds: NDArray) -> float:
        """Return how well the mean spectrum alone predicts held-out rows, from 0 to 1.

        The spectrum says little of the language, so a high value means that the folds
        share voices.
        """
        y, is_correct = self.labels.y, np.ones(len(folds))
        for fold in np.setdiff1d(folds, [NO_FOLD]):
            windows = np.flatnonzero(folds[self.window_rows] != fold)
            system, rows = self._fit_discriminant("spectrum", windows), folds == fold
            scores = self.features[rows] @ system["coef"] + system["intercept"]
            is_correct[rows] = scores.argmax(axis=1) == y[rows]
        tested = (folds != NO_FOLD) | (folds == NO_FOLD).all()
        return compute_adjusted_accuracy(y[tested], is_correct[tested], y.max() + 1)

    def _sample_unit_windows(self, mask: NDArray) -> NDArray:
        """Return a bounded sample of the windows in ``mask``, with every class."""
        windows = self._shuffled_windows[mask[self._shuffled_windows]]
        limit = max(MAX_UNIT_WINDOWS // len(self.language_columns), MAX_CLASS_EXCERPTS)
        return select_per_class(windows, self._window_y, limit)

    def _get_tokens(self, windows: NDArray) -> list[NDArray]:
        return [self.corpus.tokens[window] for window in windows]

    def _fit_discriminant(self, name: str, windows: NDArray) -> dict[str, NDArray]:
        return fit_discriminant(
            lambda chunk: self.corpus.statistics.read_rows(name, windows[chunk]),
            self._window_y[windows],
            self._window_weights[windows],
        )

    def _score_windows(self, systems: SpeechSystems, windows: NDArray) -> NDArray:
        file, parts = self.corpus.statistics, []
        for chunk in np.array_split(windows, -(-len(windows) // CHUNK_ROWS)):
            read = partial(file.read_rows, rows=chunk)
            statistics = {name: read(name) for name in file.widths}
            parts.append(systems.score_windows(statistics, self._get_tokens(chunk)))
        return np.concatenate(parts)


def compute_adjusted_accuracy(y: NDArray, is_correct: NDArray, n_classes: int) -> float:
    """Return the balanced accuracy, rescaled so that chance or less is 0."""
    accuracy = np.average(is_correct, weights=1 / np.bincount(y)[y])
    return max(float(accuracy * n_classes - 1) / (n_classes - 1), 0.0)
