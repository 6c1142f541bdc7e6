"""The classifier from recordings to languages, on a pretrained encoder."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._base import register_public_class
from .._utils.atomic import StrPath
from .._utils.errors import InputError, Parameter
from .._utils.folds import Splitter
from .._utils.priors import Priors, check_priors
from .._utils.progress import open_progress
from .._utils.upstream import StrOptions, fit_context
from ..audio._kmeans_tokenizer import KMeansTokenizer
from ..audio._languages import UNKNOWN_LANGUAGE, match_languages
from ..audio._speech_encoder import DEFAULT_CHECKPOINT, SpeechEncoder, convert_paths
from ..calibration._calibrator import ScoreCalibrator
from ..calibration._fixed import make_fixed_calibrator
from ..calibration._logistic import Regularization
from ..io._audio import check_recording_list, get_source
from ._base import FusedClassifier, check_system_names
from ._encoded_corpus import add_crops, collect_corpus
from ._encoded_recording import EncodedRecording, score_recordings
from ._encoded_set import EncodedSet, compute_adjusted_accuracy
from ._out_of_fold import CalibrationSet, RowLabels, SystemScores, fit_calibrator
from ._speech_systems import SPEECH_SYSTEMS, UNIT_SYSTEMS, SpeechSystems

ENCODER_PARAMETERS = (
    "checkpoint",
    "revision",
    "channel",
    "int8",
    "cache_directory",
    "n_jobs",
    "device",
)
MAX_FALLBACK_WEIGHT = 0.7
# The factor on Whisper's logits at these lengths, fitted on held-out speech.
PRETRAINED_SECONDS, PRETRAINED_SCALES = (1.0, 3.0, 12.0), (0.4, 0.75, 1.1)


@register_public_class()
class SpokenLanguageClassifier(FusedClassifier[SpeechSystems]):
    """Identify the language, dialect or accent of recordings, with no tuning.

    One pass of a pretrained encoder feeds several systems, which a `ScoreCalibrator`
    fuses. `from_pretrained` needs no training. Requires the ``speech`` extra. Read more
    in ``docs/speech.md``.

    Parameters
    ----------
    checkpoint : str or path-like, default="openai/whisper-base"
        A directory or a name on the Hugging Face hub, as for `SpeechEncoder`.
    revision : str, default=None
        A branch, tag or commit on the hub. None is the main branch, as first cached.
    systems : str or sequence of str, default=all seven
        "checkpoint" is Whisper's own detection, for labels that are language codes or
        English names. "attention", "activations", "states" and "logits" are linear
        discriminants on pooled vectors. "ridge" and "bayes" model n-grams of k-means
        units. Those that the checkpoint or the labels do not support are skipped,
        as is "checkpoint" if no class sounds like the language that its label names.
    channel : int, default=None
        Zero-based index of the channel to use. None averages all channels.
    int8 : bool, default=True
        Whether an x86 processor multiplies 8-bit integers, which is faster.
    cache_directory : str or path-like, default=None
        A directory for the encoder's output, so that no audio is encoded twice.
    cv : int, splitter or iterable of (train, test) indices, default=5
        The folds whose held-out scores train the calibrator. An int splits each class
        by `groups`, or else into consecutive blocks.
    priors : dict or array-like of shape (n_classes,), default=None
        The class priors for predictions, in any scale. None makes them equal.
    random_state : int, RandomState or None, default=0
        Seeds the units, and the selection of the calibrator's training data.
    n_jobs : int, default=None
        The number of threads. None uses the thread count of BLAS.
    verbose : int, default=0
        Whether to show progress and a time estimate on standard error.
    device : str, default=None
        The PyTorch device of the encoder. None uses a CUDA GPU if there is one, as does
        a fitted model on a machine that lacks the device.

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (n_classes,)
        The sorted labels, and their priors for predictions.
    encoder_ : SpeechEncoder
        It holds the checkpoint's identity, and no weights.
    tokenizer_ : KMeansTokenizer or None
        Converts frames to units, if a system uses those.
    steps_ : dict
        The fitted "vectorizer" and "damper" of the units, if a system uses those.
    systems_ : dict
        Each system by name, as a dict of arrays.
    confounding_ : float
        From 0 to 1, how well voice and channel alone predict the training labels. The
        higher it is, the more weight moves to an accurate "checkpoint" system.
    calibrator_ : ScoreCalibrator
        Its ``scales_`` have a column for each of `systems_`. Its lengths are seconds.

    See Also
    --------
    PhonotacticClassifier : The classifier for phone strings, lattices and text.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_phonotactic import SpokenLanguageClassifier
    >>> model = SpokenLanguageClassifier.from_pretrained(
    ...     ["de", "French"], checkpoint="openai/whisper-tiny"
    ... )
    >>> model.classes_.tolist()
    ['French', 'de']
    >>> model.predict_proba([(np.zeros(16_000), 16_000)])
    array([[0.5, 0.5]])
    """

    # Errors are rare, so full smoothing is underconfident, and free offsets fit noise.
    _regularization = Regularization(0.1, offset_precision=3, knot_penalty=0.03)
    _nonempty_condition = "with 0.1 s or more of sound"
    _parameter_constraints: dict[str, Any] = {
        **{x: SpeechEncoder._parameter_constraints[x] for x in ENCODER_PARAMETERS},
        **FusedClassifier._parameter_constraints,
        "systems": [tuple, list, StrOptions(set(SPEECH_SYSTEMS))],
    }

    def __init__(
        self,
        checkpoint: StrPath = DEFAULT_CHECKPOINT,
        *,
        revision: str | None = None,
        systems: Sequence[str] = SPEECH_SYSTEMS,
        channel: int | None = None,
        int8: bool = True,
        cache_directory: StrPath | None = None,
        cv: int | Splitter = 5,
        priors: Priors | None = None,
        random_state: int | RandomState | None = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.revision = revision
        self.systems = systems
        self.channel = channel
        self.int8 = int8
        self.cache_directory = cache_directory
        self.cv: Any = cv
        self.priors = priors
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    @classmethod
    def from_pretrained(
        cls, languages: Collection[str] | None = None, **parameters: Any
    ) -> Self:
        """Return a fitted classifier that uses only Whisper's own knowledge.

        Parameters
        ----------
        languages : collection of str, default=None
            Two or more language codes or English names, which become `classes_`. None
            is the codes of all the checkpoint's languages.
        **parameters
            Parameters of the constructor, such as `checkpoint` or `priors`.

        Returns
        -------
        classifier : SpokenLanguageClassifier
        """
        model = cls(**parameters)
        model._validate_params()
        codes = model._fit_encoder()
        model.classes_, columns = _check_languages(languages, codes)
        model.priors_ = check_priors(model.priors, model.classes_)
        model.tokenizer_, model.confounding_ = None, 0.0
        model._set_systems(SpeechSystems({}, {"checkpoint": {"columns": columns}}))
        model.calibrator_ = make_fixed_calibrator(
            model.classes_, model.priors_, PRETRAINED_SECONDS, PRETRAINED_SCALES
        )
        return model

    @fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Iterable[Any],
        y: Any,
        groups: ArrayLike | None = None,
        X_dev: Iterable[Any] | None = None,
        y_dev: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Encode the recordings once, and train the systems and the calibrator.

        Parameters
        ----------
        X : iterable of n_utterances recordings
            Paths, `io.AudioSegment` objects, bytes of audio files, binary file objects
            or (samples, sample_rate) pairs, of any length. Silent ones are ignored.
        y : array-like of shape (n_utterances,)
            The labels.
        groups : array-like of shape (n_utterances,), default=None
            Speaker labels, for `cv`. A search forwards them only with metadata routing.
        X_dev, y_dev : of the same kinds as `X` and `y`, default=None
            A development set with every class. It replaces `cv` for calibration.
        sample_weight : array-like of shape (n_utterances,), default=None
            Relative weights of the rows of `X`. A weight of 0 removes the row.

        Returns
        -------
        self : SpokenLanguageClassifier
        """
        self._fit(X, y, groups, X_dev, y_dev, sample_weight)
        return self

    def encode(self, X: Iterable[Any]) -> list[EncodedRecording]:
        """Run the encoder and the systems, so that several predictions share that work.

        Parameters
        ----------
        X : iterable of n_utterances recordings
            Recordings as for `fit`, or the output of this method.

        Returns
        -------
        encoded : list of n_utterances EncodedRecording
            Input for this model's other methods. Each has a ``duration`` in seconds.
        """
        check_is_fitted(self, "systems_")
        systems = SpeechSystems(self.steps_, self.systems_)
        return score_recordings(
            X, self._get_encoder(), self.tokenizer_, systems, verbose=self.verbose
        )

    def tokenize(self, X: Iterable[Any]) -> list[NDArray]:
        """Return the units of each recording.

        Parameters
        ----------
        X : iterable of n_utterances recordings
            Recordings as for `fit`, or the output of `encode`.

        Returns
        -------
        tokens : list of n_utterances int16 ndarrays of shape (n_tokens,)
        """
        self._require_system(*UNIT_SYSTEMS)
        return [recording.tokens for recording in self.encode(X)]

    def explain(self, X: Iterable[Any], n: int = 10) -> list[list[tuple[str, float]]]:
        """Return the unit n-grams that most favor the best class over the second best.

        Parameters
        ----------
        X : iterable of n_utterances recordings
            Recordings as for `fit`, or the output of `encode`.
        n : int, default=10
            The maximum number of n-grams per recording.

        Returns
        -------
        evidence : list of n_utterances lists of up to `n` pairs (n-gram, weight)
            The largest positive terms of the "ridge" system's margin between the two.
        """
        self._require_system("ridge")
        check_scalar(n, "n", Integral, min_val=0)
        encoded, vectorizer = self.encode(X), self.steps_["vectorizer"]
        class_pairs = np.argsort(-self.predict_log_proba(encoded))[:, :2]
        ensemble = SpeechSystems(self.steps_, self.systems_).get_unit_ensemble()
        counts = vectorizer.transform(self.tokenize(encoded))
        names = vectorizer.get_feature_names_out()
        rows = ensemble.find_top_columns(counts, class_pairs, n)
        return [[(names[column], weight) for column, weight in row] for row in rows]

    def __getstate__(self) -> dict[str, Any]:
        return convert_paths(super().__getstate__())

    def _fit(self, *args: Any, **kwargs: Any) -> CalibrationSet:
        check_system_names(self.systems, SPEECH_SYSTEMS)
        return super()._fit(*args, **kwargs)

    def _list_samples(self, X: Any) -> list[Any]:
        return list(check_recording_list(X))

    def _check_fit_arguments(self, X: Any, y: Any, *others: Any) -> None:
        # A list of (samples, sample_rate) pairs is not an array.
        super()._check_fit_arguments(range(len(X)), y, *others)

    def _fit_encoder(self) -> list[str]:
        """Set `encoder_`, and return the language codes of the checkpoint."""
        self.encoder_ = SpeechEncoder(**self._get_encoder_parameters()).fit()
        return list(self.encoder_._locate_checkpoint().read_language_tokens())

    def _get_encoder_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ENCODER_PARAMETERS}

    def _get_encoder(self) -> SpeechEncoder:
        """Return `encoder_` with the current parameters, which need no new fit."""
        return copy(self.encoder_).set_params(**self._get_encoder_parameters())

    def _prepare_training_set(
        self, X: list[Any], labels: RowLabels, rng: RandomState
    ) -> tuple[EncodedSet, NDArray]:
        for source in map(get_source, X):
            if isinstance(source, str):  # Report a missing file before a long job.
                Path(source).stat()
        columns = match_languages(self.classes_.tolist(), self._fit_encoder())
        encoder = self.encoder_._make_window_encoder(with_statistics=True)
        available = {*encoder.network.statistic_names, "states", *UNIT_SYSTEMS}
        if len(set(columns)) > 1:
            available.add("checkpoint")
        requested = {self.systems} if isinstance(self.systems, str) else self.systems
        names = [x for x in SPEECH_SYSTEMS if x in available and x in requested]
        if not names:
            raise InputError(
                t"This checkpoint and these labels support only {sorted(available)}, "
                t"and not {Parameter('systems', self.systems)}."
            )
        self.tokenizer_, self.confounding_ = None, 0.0
        if set(names) & set(UNIT_SYSTEMS):
            self.tokenizer_ = KMeansTokenizer(
                random_state=rng.randint(2**31 - 1), n_jobs=1
            )

        # The units are fitted on the first recordings, which must cover the classes.
        windows = self.encoder_._iter_windows(X, _interleave_classes(labels.y, rng))
        encoded = self.encoder_._encode_windows(add_crops(windows, labels.y), encoder)
        with open_progress("Encoding", len(X), is_enabled=bool(self.verbose)) as report:
            corpus = collect_corpus(encoded, self.tokenizer_, report)
        lengths = np.bincount(corpus.recording_indices, corpus.seconds, len(X))
        labels, rows = self._select_nonempty(labels, lengths)
        window_rows = np.searchsorted(rows, corpus.recording_indices)
        data = EncodedSet(corpus, window_rows, labels, names, columns)
        # A dialect's label can be an unrelated code: "LAV" is Levantine and Latvian.
        if "checkpoint" in names and len(names) > 1 and not data.has_known_language():
            data.system_names.remove("checkpoint")
        self._log_progress(f"Training the systems: {', '.join(data.system_names)}")
        return data, rows

    def _cross_validate(
        self, data: Any, folds: NDArray, test_rows: NDArray, rng: RandomState
    ) -> tuple[SpeechSystems, CalibrationSet]:
        self.confounding_ = float(data.measure_confounding(folds))
        return super()._cross_validate(data, folds, test_rows, rng)

    def _fit_calibrator(
        self, trials: CalibrationSet, shrinkage: float, *, gaussian: bool
    ) -> None:
        """Fit the fusion, and move it toward the untrained system if voices recur.

        Held-out scores of a training voice overrate the trained systems. The
        "checkpoint" system has learned no voice, so its calibration remains valid.
        """
        weight, scores = 0.0, trials.scores[:, : len(self.classes_)]
        if "checkpoint" in self.systems_:
            # Its accuracy is measured before calibration, which could learn the voices.
            rows = trials.lengths >= np.median(trials.lengths)
            y = trials.y[rows]
            is_correct = scores[rows].argmax(axis=1) == y
            accuracy = compute_adjusted_accuracy(y, is_correct, len(self.classes_))
            weight = MAX_FALLBACK_WEIGHT * self.confounding_**2 * accuracy
        super()._fit_calibrator(trials, (1 - weight) * shrinkage, gaussian=gaussian)
        if weight:
            fallback = fit_calibrator(
                ScoreCalibrator(gaussian=False),
                trials._replace(scores=scores),
                self.classes_,
                weight * shrinkage,
                self._regularization,
            )
            self.calibrator_.scales_[:, :1] += fallback.scales_
            self.calibrator_.offsets_ += fallback.offsets_

    def _set_systems(self, systems: SpeechSystems) -> None:
        self.steps_, self.systems_ = systems

    def _iter_scores(self, X: Any) -> Iterator[SystemScores]:
        encoded = self.encode(X)
        shape = len(encoded), len(self.systems_) * len(self.classes_)
        scores = np.zeros(shape)
        for row, recording in zip(scores, encoded, strict=True):
            row += recording.scores
        yield SystemScores(scores, np.array([x.signal_seconds for x in encoded]))

    def _require_system(self, *names: str) -> None:
        check_is_fitted(self, "calibrator_")
        if not set(names) & set(self.systems_):
            raise InputError(
                t"The model has no {names[0]!r} system, which works on units. Fit it "
                t"with that in {Parameter('systems')}."
            )


def _interleave_classes(y: NDArray, rng: RandomState) -> NDArray:
    """Return a random rank for each row, in whose order the classes alternate."""
    ranks = np.empty(len(y))
    for label, size in enumerate(np.bincount(y)):
        ranks[y == label] = rng.permutation(size)
    return ranks


def _check_languages(
    languages: Collection[str] | None, codes: list[str]
) -> tuple[NDArray, NDArray]:
    """Return the sorted labels, and the index of each in ``codes``."""
    if not codes:
        raise InputError(
            t"{Parameter('checkpoint')} knows no languages. Use a multilingual Whisper "
            t"checkpoint, or train a model."
        )
    labels = sorted(set(codes if languages is None else languages), key=str)
    if isinstance(languages, str) or len(labels) < 2:
        raise ValueError(f"List two or more languages. Got {languages!r}.")
    columns = match_languages(labels, codes)
    for label, column in zip(labels, columns, strict=True):
        if column == UNKNOWN_LANGUAGE:
            raise ValueError(
                f"The checkpoint does not know the language {label!r}. Train a model "
                f"on recordings of it. The known codes are: {', '.join(codes)}."
            )
        if len(equal := np.array(labels)[columns == column].tolist()) > 1:
            raise ValueError(
                f"The checkpoint has one language, {codes[column]!r}, for {equal}. "
                "Train a model on recordings to distinguish them."
            )
    return np.array(labels), columns
