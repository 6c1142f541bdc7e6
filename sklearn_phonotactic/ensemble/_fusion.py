"""The classifier that fuses several streams of the same utterances."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from .._base import register_public_class
from .._utils.folds import NO_FOLD, Splitter
from .._utils.priors import Priors
from .._utils.upstream import fit_context
from .._utils.validation import check_label_values
from ._base import FusedClassifier, SharedFolds, prefix_development_errors
from ._members import PRECOMPUTED, SCORE_METHODS, find_score_method
from ._out_of_fold import NO_ROW, CalibrationSet, RowLabels, SystemScores
from ._stream_set import FittedMembers, StreamSet, count_nonempty_streams
from ._streams import Column, Streams, read_streams

DROP = "drop"


@register_public_class()
class FusionClassifier(FusedClassifier[FittedMembers]):
    """A calibrated fusion of classifiers, each on one stream of the same utterances.

    Each member is calibrated on held-out scores from the same folds, and a
    `ScoreCalibrator` then learns a weight for each. An utterance that is empty or
    missing in one stream is decided by the others. Read more in ``docs/fusion.md``.

    Parameters
    ----------
    estimators : list of (name, estimator, column), default=()
        The members. An estimator is a classifier or a Pipeline with
        ``predict_log_likelihood``, ``decision_function``, ``predict_log_proba`` or
        ``predict_proba``. "precomputed" takes another system's log scores or
        probabilities, one for each class, and "drop" removes the member. A column is a
        key of `X`, or a list of keys for a matrix. ``name__parameter`` sets a member's
        parameter.
    cv : int, splitter or iterable of (train, test) indices, default=5
        The folds whose held-out scores train the fusion. An int splits each class by
        `groups`, or else into consecutive blocks. They replace the ``cv`` of a member
        that is a `PhonotacticClassifier` or a `SpokenLanguageClassifier`.
    priors : dict or array-like of shape (n_classes,), default=None
        The class priors for predictions, in any scale. None makes them equal.
    random_state : int, RandomState or None, default=0
        Seeds the choice of held-out rows in a large corpus. Members have their own.
    n_jobs : int, default=None
        The number of threads for the folds of other members than those two. None means
        1, because some estimators share a random generator between threads.
    verbose : int, default=0
        Whether `fit` prints each stage to standard error.

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (n_classes,)
        The sorted labels, and their priors for predictions.
    named_estimators_ : dict
        Each fitted member by name. A precomputed one is its score type, "log" or
        "probability".
    calibrator_ : ScoreCalibrator
        Its ``scales_`` have a column for each member. Its ``knots_`` are numbers of
        nonempty streams.

    See Also
    --------
    ScoreCalibrator : Fuses scores that were all computed elsewhere.

    Examples
    --------
    >>> from sklearn_phonotactic import FusionClassifier, PhonotacticClassifier
    >>> X = {
    ...     "phones": ["DH AH", "DH IH S", "DH AE T", "L AH", "L EY", "L AA"],
    ...     "text": ["the", "this", "that", "le", "les", "la"],
    ... }
    >>> model = FusionClassifier([
    ...     ("phones", PhonotacticClassifier(), "phones"),
    ...     ("text", PhonotacticClassifier(analyzer="char"), "text"),
    ... ]).fit(X, ["en", "en", "en", "fr", "fr", "fr"])
    >>> model.predict({"phones": ["DH AH", None], "text": ["", "les"]}).tolist()
    ['en', 'fr']
    """

    _parameter_constraints: dict[str, Any] = {
        **FusedClassifier._parameter_constraints,
        "estimators": [list, tuple],
    }
    _nonempty_condition = "with a nonempty stream"

    def __init__(
        self,
        estimators: Sequence[tuple[str, Any, Column]] = (),
        *,
        cv: int | Splitter = 5,
        priors: Priors | None = None,
        random_state: int | RandomState | None = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimators = estimators
        self.cv = cv
        self.priors = priors
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @fit_context(prefer_skip_nested_validation=False)
    def fit(
        self,
        X: Any,
        y: Any,
        groups: ArrayLike | None = None,
        X_dev: Any = None,
        y_dev: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the members and their fusion.

        Parameters
        ----------
        X : data frame, dict of columns, or list of n_utterances dicts or tuples
            The streams. None, NaN, a blank string and an empty sequence are empty.
            Precomputed scores must come from a system that did not train on `X`.
        y : array-like of shape (n_utterances,)
            The language labels.
        groups : array-like of shape (n_utterances,), default=None
            Speaker labels, for `cv` and for members that take them.
        X_dev, y_dev : of the same kinds as `X` and `y`, default=None
            A development set with every language. It replaces `cv` for calibration.
        sample_weight : array-like of shape (n_utterances,), default=None
            Relative weights of the rows of `X`. A weight of 0 removes the row. Other
            unequal weights require members, or last Pipeline steps, that take them.

        Returns
        -------
        self : FusionClassifier
        """
        self._fit(X, y, groups, X_dev, y_dev, sample_weight)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include each member as ``name``, and its ``name__parameter``.

        Returns
        -------
        parameters : dict
        """
        parameters = super().get_params(deep=False)
        for name, estimator, _ in self._get_valid_entries() if deep else ():
            parameters.setdefault(name, estimator)
            if hasattr(estimator, "get_params") and not isinstance(estimator, type):
                nested = estimator.get_params(deep=True).items()
                parameters |= {f"{name}__{key}": value for key, value in nested}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **parameters : dict
            Any keys of `get_params`. A member's name replaces its estimator.

        Returns
        -------
        self : FusionClassifier
        """
        self.estimators = parameters.pop("estimators", self.estimators)
        entries = self._get_valid_entries()
        if any(name in parameters for name, _, _ in entries):
            self.estimators = [
                (name, parameters.pop(name, estimator), column)
                for name, estimator, column in entries
            ]
        return super().set_params(**parameters)

    def _get_valid_entries(self) -> Sequence[tuple[str, Any, Column]]:
        """Return `estimators`, or nothing if it is malformed, which `fit` reports."""
        is_valid = isinstance(self.estimators, list | tuple) and all(
            isinstance(entry, list | tuple)
            and len(entry) == 3
            and isinstance(entry[0], str)
            and isinstance(entry[2], str | Integral | list)
            for entry in self.estimators
        )
        return self.estimators if is_valid else ()

    def _check_members(self) -> dict[str, tuple[Any, Column]]:
        """Return the estimator and the column of each member that is not dropped."""
        members, names = {}, set(self.get_params(deep=False))
        for name, estimator, column in self._get_valid_entries():
            if name in names or "__" in name:
                raise ValueError(
                    f"The member name {name!r} is repeated, contains '__', or is a "
                    "parameter of FusionClassifier. Rename it."
                )
            names.add(name)
            if isinstance(estimator, str):
                is_valid = estimator in (PRECOMPUTED, DROP)
            else:
                is_instance = not isinstance(estimator, type)
                is_valid = is_instance and bool(find_score_method(estimator))
            if not is_valid:
                raise ValueError(
                    f"The member {name!r} must be {PRECOMPUTED!r}, {DROP!r}, or a "
                    f"classifier with one of {SCORE_METHODS}. Got {estimator!r}."
                )
            if estimator != DROP:
                members[name] = estimator, column
        if not members:
            raise ValueError(
                "estimators must be a list of (name, estimator, column), with a member "
                f"that is not dropped. Got {self.estimators!r}."
            )
        return members

    def _list_samples(self, X: Any) -> Streams:
        members = self._check_members()
        return read_streams(X, {name: members[name][1] for name in members})

    def _prepare_training_set(
        self, X: Streams, labels: RowLabels, rng: RandomState
    ) -> tuple[StreamSet, NDArray]:
        members = self._check_members()
        self._columns = {name: members[name][1] for name in members}
        labels, rows = self._select_nonempty(labels, count_nonempty_streams(X))
        estimators = {name: members[name][0] for name in members}
        X = X if len(rows) == len(X) else X[rows]
        return StreamSet(self, estimators, X, labels), rows

    def _cross_validate(
        self, data: Any, folds: NDArray, test_rows: NDArray, rng: RandomState
    ) -> tuple[FittedMembers, CalibrationSet]:
        if (folds != NO_FOLD).any():
            is_test = np.isin(np.arange(len(folds)), test_rows)
            data.shared_folds = SharedFolds(folds, is_test)
        return super()._cross_validate(data, folds, test_rows, rng)

    def _fit_with_development_set(self, data: Any, X: Any, y: Any) -> CalibrationSet:
        with prefix_development_errors():
            X = self._list_samples(X)
            data.development_set = X, check_label_values(y)
        return super()._fit_with_development_set(data, X, y)

    def _fit_calibrator(
        self, trials: CalibrationSet, shrinkage: float, *, gaussian: bool
    ) -> None:
        # The members' own calibrators have corrected each class's shift.
        trials = _add_single_stream_trials(trials, len(self.named_estimators_))
        super()._fit_calibrator(trials, shrinkage, gaussian=False)

    def _set_systems(self, systems: FittedMembers) -> None:
        self.named_estimators_, self._member_calibrators = systems

    def _iter_scores(self, X: Any) -> Iterator[SystemScores]:
        members = FittedMembers(self.named_estimators_, self._member_calibrators)
        yield members.compute_scores(read_streams(X, self._columns), self.classes_)


def _add_single_stream_trials(trials: CalibrationSet, n_members: int) -> CalibrationSet:
    """Add a copy of each trial for each of its streams, with the others removed.

    The calibrator then learns a weight for each member when it is alone. Otherwise a
    redundant member would get the weight 0, and could not replace an empty stream.
    """
    blocks, parts = np.hsplit(trials.scores, n_members), [trials]
    for index, block in enumerate(blocks):
        rows = np.flatnonzero(block.any(axis=1) & (trials.lengths > 1))
        scores = np.kron(np.eye(n_members)[index], block[rows])
        labels = trials.y[rows], trials.weights[rows], np.full(len(rows), NO_ROW)
        parts.append(CalibrationSet(scores, np.ones(len(rows)), *labels))
    return CalibrationSet(*map(np.concatenate, zip(*parts, strict=True)))
