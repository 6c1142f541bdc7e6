"""The classifier that fuses five phonotactic systems."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from .._base import register_public_class
from .._utils.batches import imap_batches, map_batches
from .._utils.errors import InputError, Parameter
from .._utils.folds import Splitter
from .._utils.priors import Priors
from .._utils.tokens import list_samples
from .._utils.upstream import Interval, StrOptions, fit_context
from ..decomposition import EmptySubspaceWarning, SnGMTransformer
from ..feature_extraction._layout import compute_orders
from ..feature_extraction._recounting import compute_utterance_lengths
from ..feature_extraction._vectorizer import NgramCountVectorizer
from ..lattice._lattice import DEFAULT_SCALE
from ..preprocessing._count_damper import CountDamper
from ._base import FusedClassifier, check_system_names
from ._counted_set import CountedSet
from ._out_of_fold import CalibrationSet, RowLabels, SystemScores
from ._systems import (
    BACKOFF_ORDERS,
    MAX_SUBSPACE_COLUMNS,
    SYSTEMS,
    EnsembleConfig,
    FittedEnsemble,
)

SUBSPACE_TOL = 0.05  # A lower tolerance does not improve accuracy.
# By analyzer. A character is less informative than a phone.
AUTO_NGRAM_RANGES = {"token": (1, 4), "char": (1, 5)}
SUBSPACE_COLUMNS = {"token": MAX_SUBSPACE_COLUMNS, "char": 3 * MAX_SUBSPACE_COLUMNS}


@register_public_class()
class PhonotacticClassifier(FusedClassifier[FittedEnsemble]):
    """A fusion of phonotactic systems, with probabilities calibrated at every length.

    A `ScoreCalibrator` fuses the systems' scores. Read more in ``docs/classifier.md``.

    Parameters
    ----------
    systems : str or sequence of str, default=all five
        "ivector" is ridge regression on `SnGMTransformer` iVectors. "ridge" and "bayes"
        are ridge regression and naive Bayes on `CountDamper` features. "bigram" and
        "trigram" are `MMINgramClassifier` models, skipped if their order is absent.
    ngram_range : tuple (low, high) or "auto", default="auto"
        The lowest and the highest order to count. "auto" is (1, 4) for tokens, and
        (1, 5) for characters.
    max_features : int, default=300_000
        The maximum number of n-grams. The subspace uses the 20,000 most frequent, or
        60,000 for characters.
    analyzer : {"token", "char"}, default="token"
        "token" splits a string at whitespace. "char" takes only strings or counts. It
        makes each character a token, and each inner run of whitespace ``<space>``.
    token_map : dict, default=None
        Replacements, applied once to each token.
    ignore : collection of tokens, default=None
        Tokens to remove, named before or after `token_map`.
    lattice_scale : float, default=0.25
        The factor on a lattice's path scores. Lower values flatten its posteriors.
    min_known : float, default=0.2
        Prediction raises ``ValueError`` for an utterance in another token inventory, or
        a batch with under this fraction of the expected known tokens. `fit` raises it
        if `token_map` or `ignore` matches nothing. 0 disables these checks.
    n_components : int, default=200
        The dimension of the iVectors.
    alpha : float or "auto", default="auto"
        The penalty on the subspace and the iVectors. "auto" derives it from the counts.
    l1_ratio : float, default=0.0
        The fraction of the subspace's penalty that is L1, from 0 to 1.
    power : float, default=0.3
        For "ridge" and "bayes", counts above 1 are raised to this power.
    rarity : float, default=0.25
        For "ridge" and "bayes", a column is divided by its total count to this power.
    ridge_alpha : float, default=1
        The penalty of both ridge regressions.
    mmi_max_iter : int, default=0
        The maximum number of MMI iterations. They rarely improve the full fusion.
    cv : int, splitter or iterable of (train, test) indices, default=5
        The folds whose held-out scores train the calibrator. An int splits each class
        by `groups`, or else into consecutive blocks.
    priors : dict or array-like of shape (n_classes,), default=None
        The class priors for predictions, in any scale. None makes them equal.
    random_state : int, RandomState or None, default=0
        Seeds the subspace, and the crops that calibrate short utterances.
    n_jobs : int, default=None
        The number of threads, which does not change the result.
    verbose : int, default=0
        Whether `fit` prints each stage to standard error.
    device : str, default=None
        The PyTorch device of the "ivector" system, such as "cuda". None uses NumPy.

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (n_classes,)
        The sorted labels, and their priors for predictions.
    vectorizer_ : NgramCountVectorizer
        Converts the input to counts.
    steps_ : dict
        The fitted "damper", and the "pruner", "subspace" and "normalizer" that convert
        counts to iVectors.
    systems_ : dict
        Each system by name. A linear one is a dict with ``"coef"``, of shape
        (n_features, n_classes), and ``"intercept"``.
    calibrator_ : ScoreCalibrator
        Its ``scales_`` have a column for each of `systems_`.

    Examples
    --------
    >>> from sklearn_phonotactic import PhonotacticClassifier
    >>> from sklearn_phonotactic.datasets import load_prompts
    >>> phones, languages = load_prompts(min_seconds=3, return_X_y=True)
    >>> model = PhonotacticClassifier().fit(phones[::4], languages[::4])
    >>> model.score(phones[1::4], languages[1::4]) > 0.9
    True
    >>> model.predict_proba([""])
    array([[0.2, 0.2, 0.2, 0.2, 0.2]])
    """

    _parameter_constraints: dict[str, Any] = {
        **FusedClassifier._parameter_constraints,
        **{
            name: estimator._parameter_constraints[name]
            for estimator, names in (
                (NgramCountVectorizer, "max_features token_map ignore"),
                (NgramCountVectorizer, "analyzer lattice_scale min_known"),
                (SnGMTransformer, "n_components alpha l1_ratio"),
                (CountDamper, "power rarity"),
            )
            for name in names.split()
        },
        "systems": [tuple, list, StrOptions(set(SYSTEMS))],
        "ngram_range": [tuple, list, StrOptions({"auto"})],
        "ridge_alpha": [Interval(Real, 0, None, closed="neither")],
        "mmi_max_iter": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(
        self,
        *,
        systems: Sequence[str] = SYSTEMS,
        ngram_range: tuple[int, int] | str = "auto",
        max_features: int | None = 300_000,
        analyzer: str = "token",
        token_map: Mapping[Any, str | int] | None = None,
        ignore: Collection[str | int] | None = None,
        lattice_scale: float = DEFAULT_SCALE,
        min_known: float = 0.2,
        n_components: int = 200,
        alpha: float | str = "auto",
        l1_ratio: float = 0.0,
        power: float = 0.3,
        rarity: float = 0.25,
        ridge_alpha: float = 1.0,
        mmi_max_iter: int = 0,
        cv: int | Splitter = 5,
        priors: Priors | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        self.systems = systems
        self.ngram_range = ngram_range
        self.max_features = max_features
        self.analyzer = analyzer
        self.token_map = token_map
        self.ignore = ignore
        self.lattice_scale = lattice_scale
        self.min_known = min_known
        self.n_components = n_components
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.power = power
        self.rarity = rarity
        self.ridge_alpha = ridge_alpha
        self.mmi_max_iter = mmi_max_iter
        self.cv: Any = cv
        self.priors = priors
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    @fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: Any,
        groups: ArrayLike | None = None,
        X_dev: Any = None,
        y_dev: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the systems and the calibrator.

        Parameters
        ----------
        X : iterable of n_utterances strings, sequences or lattices, or NgramCounts
            The utterances. Empty ones are ignored.
        y : array-like of shape (n_utterances,)
            The language labels.
        groups : array-like of shape (n_utterances,), default=None
            Speaker labels, for `cv`. A search forwards them only with metadata routing.
        X_dev, y_dev : of the same kinds as `X` and `y`, default=None
            A development set with every language. It replaces `cv` for calibration.
        sample_weight : array-like of shape (n_utterances,), default=None
            Relative weights of the rows of `X`. A weight of 0 removes the row.

        Returns
        -------
        self : PhonotacticClassifier
        """
        self._fit(X, y, groups, X_dev, y_dev, sample_weight)
        return self

    def extract_ivectors(self, X: Any) -> NDArray:
        """Return the "ivector" system's iVectors, before length normalization.

        Parameters
        ----------
        X : iterable of n_utterances utterances, NgramCounts or ShardedCounts
            Input of a kind that `fit` accepts.

        Returns
        -------
        ivectors : ndarray of shape (n_utterances, n_components)
        """
        extract = self._get_ensemble("ivector").extract_ivectors
        vectorize = self.vectorizer_.transform
        return np.concatenate(map_batches(lambda batch: extract(vectorize(batch)), X))

    def explain(self, X: Any, n: int = 10) -> list[list[tuple[str, float]]]:
        """Return the n-grams that most favor the predicted class over the second best.

        Parameters
        ----------
        X : iterable of n_utterances utterances, NgramCounts or ShardedCounts
            Input of a kind that `fit` accepts.
        n : int, default=10
            The maximum number of n-grams per utterance.

        Returns
        -------
        evidence : list of n_utterances lists of up to `n` pairs (n-gram, weight)
            The largest positive terms of the "ridge" system's margin between the two.
        """
        ensemble = self._get_ensemble("ridge")
        check_scalar(n, "n", Integral, min_val=0)
        names = self.vectorizer_.get_feature_names_out()

        def explain_batch(samples: Any) -> list[list[tuple[int, float]]]:
            counts = self.vectorizer_.transform(samples)
            inputs = ensemble.compute_scores(counts)
            ranking = np.argsort(-self.calibrator_.predict_log_proba(*inputs))
            return ensemble.find_top_columns(counts, ranking[:, :2], n)

        rows = chain.from_iterable(map_batches(explain_batch, X))
        return [[(names[column], weight) for column, weight in row] for row in rows]

    def _fit(self, *args: Any, **kwargs: Any) -> CalibrationSet:
        check_system_names(self.systems, SYSTEMS)
        with warnings.catch_warnings():
            if self.alpha == "auto":  # The other systems do not need the subspace.
                warnings.simplefilter("ignore", EmptySubspaceWarning)
            return super()._fit(*args, **kwargs)

    def _list_samples(self, X: Any) -> Any:
        return X if issparse(X) else list_samples(X)

    def _check_development_samples(self, X: Any) -> None:
        self.vectorizer_.transform(X)

    def _prepare_training_set(
        self, X: Any, labels: RowLabels, rng: np.random.RandomState
    ) -> tuple[CountedSet, NDArray]:
        self._log_progress("Counting n-grams")
        orders = self.ngram_range
        self.vectorizer_ = NgramCountVectorizer(
            AUTO_NGRAM_RANGES[self.analyzer] if isinstance(orders, str) else orders,
            self.token_map,
            self.ignore,
            analyzer=self.analyzer,
            boundaries=True,
            max_features=self.max_features,
            lattice_scale=self.lattice_scale,
            min_known=self.min_known,
            n_jobs=self.n_jobs,
        )
        counts = self.vectorizer_.fit_transform(X)
        labels, rows = self._select_nonempty(labels, compute_utterance_lengths(counts))
        samples = [] if issparse(X) else [X[row] for row in rows]
        config = self._make_config(rng)
        self._log_progress(f"Training the systems: {', '.join(config.system_names)}")
        return CountedSet(config, self.vectorizer_, counts[rows], samples, labels), rows

    def _make_config(self, rng: np.random.RandomState) -> EnsembleConfig:
        orders = {None, *compute_orders(self.vectorizer_.ngrams_).tolist()}
        names = [name for name in SYSTEMS if name in self.systems]
        names = [name for name in names if BACKOFF_ORDERS.get(name) in orders]
        if not names:
            raise InputError(
                t"{Parameter('ngram_range')} lacks the orders of {self.systems}."
            )
        subspace = SnGMTransformer(
            self.n_components,
            alpha=self.alpha,
            l1_ratio=self.l1_ratio,
            tol=SUBSPACE_TOL,
            random_state=rng.randint(2**31 - 1),
            n_jobs=self.n_jobs,
            device=self.device,
        )
        damper = CountDamper(power=self.power, rarity=self.rarity)
        return EnsembleConfig(
            names,
            subspace,
            damper,
            self.ridge_alpha,
            self.mmi_max_iter,
            SUBSPACE_COLUMNS[self.analyzer],
        )

    def _set_systems(self, systems: FittedEnsemble) -> None:
        self.steps_, self.systems_ = systems

    def _iter_scores(self, X: Any) -> Iterator[SystemScores]:
        score = FittedEnsemble(self.steps_, self.systems_).compute_scores
        return imap_batches(lambda batch: score(self.vectorizer_.transform(batch)), X)

    def _get_ensemble(self, required_system: str) -> FittedEnsemble:
        check_is_fitted(self, "calibrator_")
        if required_system not in self.systems_:
            raise InputError(
                t"The model has no {required_system!r} system. Add it to "
                t"{Parameter('systems')}, and fit again."
            )
        return FittedEnsemble(self.steps_, self.systems_)
