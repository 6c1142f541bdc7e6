"""The training set of `FusionClassifier`, and the scores of its members."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from .._utils.errors import InputError
from .._utils.tokens import UtteranceError
from .._utils.validation import require_all_classes
from ..calibration._calibrator import ScoreCalibrator
from ._base import FusedClassifier, SharedFolds
from ._members import CalibratedMember, compute_member_scores, read_precomputed
from ._out_of_fold import NO_ROW, RowLabels, SystemScores, TrainingSet, stack_scores
from ._streams import Streams, find_nonempty, hash_rows, select_rows


class FittedMembers(NamedTuple):
    """The systems by name, and the calibrators of those that lack their own."""

    systems: dict[str, Any]
    calibrators: dict[str, ScoreCalibrator]

    def compute_scores(self, X: Streams, classes: NDArray) -> SystemScores:
        """Return the members' log-likelihoods, and how many members have evidence."""
        table = _ScoreTable(len(X), len(self.systems), len(classes))
        for index, (name, system) in enumerate(self.systems.items()):
            if not len(rows := np.flatnonzero(find_nonempty(X.by_name[name]))):
                continue
            with _prefix_member_errors(name, rows):
                samples = _select_samples(X, name, rows, system, classes)
                if name in self.calibrators:
                    calibrator = self.calibrators[name]
                    scores = compute_member_scores(system, samples, classes)
                else:
                    calibrator = system.calibrator_
                    scores = system._compute_scores(samples)
                table.insert_scores(index, rows, calibrator, scores)
        return table.get_scores(np.arange(len(X)))


class StreamSet(TrainingSet[FittedMembers]):
    """Members that are cross-validated once, on the same folds, and keep their scores.

    The length of an utterance is the number of streams in which it is not empty. Set
    ``shared_folds`` or ``development_set`` before `fit_shared_steps`. With neither,
    the members are scored on their training data.
    """

    shared_folds: SharedFolds | None = None
    development_set: tuple[Streams, NDArray] | None = None

    def __init__(
        self,
        fusion: FusedClassifier,
        members: dict[str, Any],
        X: Streams,
        labels: RowLabels,
    ) -> None:
        self.fusion, self.members, self.X, self.labels = fusion, members, X, labels
        self.classes, self.lengths = fusion.classes_, count_nonempty_streams(X)
        # Held-out scores differ between duplicate utterances, so they are not hashed.
        names = [name for name in members if not isinstance(members[name], str)]
        hashes = [hash_rows(X.by_name[name]) for name in names]
        self.features = np.column_stack(hashes or [np.arange(len(X))])
        self._fitted = FittedMembers({}, {})
        self._held_out = _ScoreTable(len(X), len(members), len(self.classes))

    def fit_shared_steps(self) -> None:
        """Fit every member, which also gives its held-out scores."""
        for index, name in enumerate(self.members):
            self.fusion._log_progress(f"Training the member {name!r}")
            rows = np.flatnonzero(find_nonempty(self.X.by_name[name]))
            with _prefix_member_errors(name):
                self._fit_member(index, name, rows)

    def fit_systems(self, rows: NDArray) -> FittedMembers:
        """Return the members that were fitted on all rows."""
        return self._fitted

    def score_rows(self, systems: FittedMembers, rows: NDArray) -> SystemScores:
        """Return the held-out scores from the members' own cross-validation."""
        if self.shared_folds is None:
            return self.score_prior_rows(systems, rows)
        return self._held_out.get_scores(rows)

    def score_prior_rows(self, systems: FittedMembers, rows: NDArray) -> SystemScores:
        """Return the members' scores of their own training rows."""
        return systems.compute_scores(self.X[rows], self.classes)

    def _fit_member(self, index: int, name: str, rows: NDArray) -> None:
        estimator, classes = self.members[name], self.classes
        y, weights, groups = self.labels.select_rows(rows)
        X_dev = y_dev = folds = None
        _require_stream_classes(classes, classes[y], "training")
        if self.development_set:
            X_dev, y_dev = self.development_set
            dev_rows = np.flatnonzero(find_nonempty(X_dev.by_name[name]))
            _require_stream_classes(classes, y_dev := y_dev[dev_rows], "development")
            X_dev = _select_samples(X_dev, name, dev_rows, estimator, classes)
        if self.shared_folds:
            folds = SharedFolds(*(field[rows] for field in self.shared_folds))
        if isinstance(estimator, FusedClassifier):
            member = clone(estimator)
            member._validate_params()
        else:
            member = CalibratedMember(estimator, self.fusion.n_jobs or 1)
        X = _select_samples(self.X, name, rows, estimator, classes)
        trials = member._fit(X, classes[y], groups, X_dev, y_dev, weights, folds)
        if isinstance(member, CalibratedMember):
            self._fitted.systems[name] = member.system_
            self._fitted.calibrators[name] = member.calibrator_
        else:
            self._fitted.systems[name] = member
        if self.shared_folds:
            is_test = trials.rows != NO_ROW
            scores = SystemScores(trials.scores[is_test], trials.lengths[is_test])
            rows = rows[trials.rows[is_test]]
            self._held_out.insert_scores(index, rows, member.calibrator_, scores)


def count_nonempty_streams(X: Streams) -> NDArray:
    """Return the number of streams that have each utterance."""
    return np.sum([find_nonempty(stream) for stream in X.by_name.values()], axis=0)


class _ScoreTable:
    """Each member's centered log-likelihoods, which are 0 where it has no evidence."""

    def __init__(self, n_rows: int, n_members: int, n_classes: int) -> None:
        self._scores = np.zeros((n_rows, n_members, n_classes))
        self._lengths = np.zeros(n_rows)

    def insert_scores(
        self,
        member_index: int,
        rows: NDArray,
        calibrator: ScoreCalibrator,
        scores: SystemScores,
    ) -> None:
        has_evidence = scores.lengths > 0
        centered = stack_scores([calibrator.predict_log_likelihood(*scores)])
        self._scores[rows, member_index] = centered * has_evidence[:, None]
        self._lengths[rows] += has_evidence

    def get_scores(self, rows: NDArray) -> SystemScores:
        scores = self._scores[rows].reshape(len(rows), -1)
        return SystemScores(scores, self._lengths[rows])


def _select_samples(
    X: Streams, name: str, rows: NDArray, estimator: Any, classes: NDArray
) -> Any:
    """Return a member's input for ``rows``. A string ``estimator`` takes scores."""
    stream = X.by_name[name]
    samples = stream if len(rows) == len(X) else select_rows(stream, rows)
    if isinstance(estimator, str):
        return read_precomputed(samples, X.column_names[name], classes)
    return samples


def _require_stream_classes(classes: NDArray, y: NDArray, set_name: str) -> None:
    condition = f"in this stream of the {set_name} set"
    remedy = "Add utterances, or remove the member."
    require_all_classes(classes, classes.searchsorted(y), condition, remedy)


@contextmanager
def _prefix_member_errors(name: str, rows: NDArray | None = None) -> Iterator[None]:
    """Name the member in an error. ``rows`` maps its utterances to those of X."""
    try:
        yield
    except ValueError as error:
        if isinstance(error, UtteranceError) and rows is not None:
            problem = t"in the member {name!r}, {error.problem}"
            raise UtteranceError(int(rows[error.index]), problem) from error
        raise InputError(t"In the member {name!r}: {error}") from error
