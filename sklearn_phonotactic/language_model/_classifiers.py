"""The MMI n-gram classifiers."""

from collections.abc import Collection, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from scipy.special import log_softmax
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted

from .._base import LikelihoodClassifier, register_public_class
from .._utils.batches import map_batches
from .._utils.detection import compute_detection_llr
from .._utils.folds import (
    NO_FOLD,
    Splitter,
    assign_folds,
    balance_folds,
    check_fold_classes,
    convert_splits_to_folds,
)
from .._utils.parallel import ParallelMap, open_parallel_map
from .._utils.priors import Priors, check_priors, find_candidates
from .._utils.tokens import list_samples
from .._utils.upstream import Interval, StrOptions, fit_context
from ..feature_extraction._corpus import Corpus
from ..feature_extraction._expected_counts import (
    ExpectedCounts,
    LatticeCounter,
    read_utterances,
)
from ..feature_extraction._inventory import TokenInventory, sum_training_counts
from ..feature_extraction._recounting import select_orders
from ..feature_extraction._token_rules import normalize_token_rules
from ..feature_extraction._vectorizer import MAX_ORDER
from ..io._arpa import BackoffModel
from ..lattice._lattice import DEFAULT_SCALE, MAX_WEIGHT
from ._backoff import BackoffTables, NgramIndex
from ._inputs import (
    MMITrainingData,
    NgramBatch,
    check_training_data,
    convert_counts,
    count_corpus,
)
from ._objective import LikelihoodScaling
from ._solvers import MMISolver, iter_growth_steps, iter_lbfgs_steps
from ._training import MMITrainer


class _DerivedState(NamedTuple):
    ngram_index: NgramIndex
    inventory: TokenInventory


@register_public_class()
class MMINgramClassifier(LikelihoodClassifier):
    """A discriminatively trained back-off n-gram model for each language.

    Witten-Bell models are re-estimated for maximum mutual information (MMI). An
    utterance's log-likelihood is multiplied by ``C / length**gamma``, where its length
    is its number of n-grams. Prefer utterances to `NgramCounts` as input: a vectorizer
    drops the unseen n-grams that this model backs off. For the procedure of
    Penagarikano et al., set ``solver="growth", length_exponent=1, cv=None``.
    Read more in ``docs/mmi.md``.

    Parameters
    ----------
    order : int, default=3
        The length of the n-grams. A shorter utterance gets the priors.
    solver : {"lbfgs", "growth"}, default="lbfgs"
        "growth" is the growth transformation, which overfits in fewer iterations.
    max_iter : int, default=50
        The maximum number of MMI iterations. 0 keeps the maximum-likelihood models.
    smoothing : float, default=0.1
        The L2 penalty of "lbfgs" on deviations from the maximum-likelihood models.
    scale : float or "auto", default="auto"
        The factor C. "auto" maximizes the criterion.
    length_exponent : float or "auto", default="auto"
        The exponent gamma, from 0 to 1. "auto" maximizes the criterion.
    cv : int, splitter, iterable of (train, test) indices or None, default=5
        The folds that select C, gamma and the number of iterations. An int splits each
        class by `groups`, or else into consecutive blocks.
        None uses the training scores, and runs `max_iter` iterations.
    priors : dict or array-like of shape (n_classes,), default=None
        The class priors for predictions, in any scale. None makes them equal.
    analyzer : {"token", "char"}, default="token"
        "token" splits a string at whitespace. "char" takes only strings or counts. It
        makes each character a token, and each inner run of whitespace ``<space>``.
    token_map : dict, default=None
        Replacements, applied once to each token. Not applied to counts.
    ignore : collection of tokens, default=None
        Tokens to remove, named before or after `token_map`. Not applied to counts.
    lattice_scale : float, default=0.25
        The factor on a lattice's path scores. Lower values flatten its posteriors.
    min_known : float, default=0.2
        Prediction raises ``ValueError`` for an utterance in another token inventory, or
        a batch with under this fraction of the expected known tokens. `fit` raises it
        if `token_map` or `ignore` matches nothing. 0 disables these checks.
    n_jobs : int, default=None
        The number of threads for lattices and folds. None uses BLAS's thread count.

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (n_classes,)
        The sorted labels, and their priors for predictions.
    model_priors_ : ndarray of shape (n_classes,)
        The mean posterior in training, by which each posterior is divided.
    scale_, length_exponent_ : float
        C and gamma.
    n_iter_ : int
        The number of MMI iterations.
    criterion_curve_ : list of float
        The training criterion at a fixed C, initially and after each iteration.
    tokens_ : list of str
        The known tokens.
    ngrams_ : ndarray of shape (n_ngrams, order)
        The n-grams seen in training, as indices into `tokens_`.

    See Also
    --------
    PhonotacticClassifier : Fuses back-off models with other systems.

    References
    ----------
    Penagarikano, Bordel, Rodriguez and Uribe, "University of the Basque Country +
    Ikerlan System for NIST 2007 Language Recognition Evaluation".

    Examples
    --------
    >>> from sklearn_phonotactic import MMINgramClassifier
    >>> phones = ["t a k a t a k", "k a t a k a", "s t r i s t r", "i s t r i s"]
    >>> model = MMINgramClassifier().fit(phones, ["x", "x", "y", "y"])
    >>> model.predict(["a t a k", "r i s t"]).tolist()
    ['x', 'y']
    >>> model.predict_proba([""])
    array([[0.5, 0.5]])
    """

    _parameter_constraints: dict[str, Any] = {
        "order": [Interval(Integral, 1, MAX_ORDER, closed="both")],
        "solver": [StrOptions({"lbfgs", "growth"})],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "smoothing": [Interval(Real, 0, None, closed="left")],
        "scale": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "length_exponent": [Interval(Real, 0, 1, closed="both"), StrOptions({"auto"})],
        "cv": ["cv_object"],
        "priors": [Mapping, "array-like", None],
        "analyzer": [StrOptions({"token", "char"})],
        "token_map": [Mapping, None],
        "ignore": [Collection, None],
        "lattice_scale": [Interval(Real, 0, MAX_WEIGHT, closed="both")],
        "min_known": [Interval(Real, 0, 1, closed="both")],
        "n_jobs": [Integral, None],
    }
    _token_counts: NDArray | None = None  # Absent from saved format 1.
    _analyzer = "token"  # Absent from saved formats 1 and 2.

    def __init__(
        self,
        order: int = 3,
        *,
        solver: str = "lbfgs",
        max_iter: int = 50,
        smoothing: float = 0.1,
        scale: float | str = "auto",
        length_exponent: float | str = "auto",
        cv: int | Splitter | None = 5,
        priors: Priors | None = None,
        analyzer: str = "token",
        token_map: Mapping[Any, str | int] | None = None,
        ignore: Collection[str | int] | None = None,
        lattice_scale: float = DEFAULT_SCALE,
        min_known: float = 0.2,
        n_jobs: int | None = None,
    ) -> None:
        self.order = order
        self.solver = solver
        self.max_iter = max_iter
        self.smoothing = smoothing
        self.scale = scale
        self.length_exponent = length_exponent
        self.cv = cv
        self.priors = priors
        self.analyzer = analyzer
        self.token_map = token_map
        self.ignore = ignore
        self.lattice_scale = lattice_scale
        self.min_known = min_known
        self.n_jobs = n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train the models.

        Parameters
        ----------
        X : iterable of n_utterances strings, sequences or lattices, or NgramCounts
            The utterances. Those without an n-gram are ignored.
        y : array-like of shape (n_utterances,)
            The language labels.
        sample_weight : array-like of shape (n_utterances,), default=None
            How many times each utterance counts.
        groups : array-like of shape (n_utterances,), default=None
            Speaker labels, for `cv`. An integer `cv` keeps each speaker in one fold.

        Returns
        -------
        self : object
        """
        cv, folds = self.cv, None
        has_splitter = not isinstance(cv, Integral | None)
        if has_splitter and not issparse(X):
            X = list_samples(X)  # The splitter reads X a second time.
        with self._restore_on_error():
            rules = normalize_token_rules(self.token_map, self.ignore, self.analyzer)
            self._analyzer = str(self.analyzer)
            self._token_map, self._ignore = rules
            self._lattice_scale = float(self.lattice_scale)
            data = check_training_data(
                self._count_ngrams(X, self.order),
                y,
                sample_weight,
                groups,
                split_long=cv is not None,
            )
            self.classes_ = data.classes
            self.tokens_, self.ngrams_ = data.tokens, data.ngrams
            self._token_counts = None
            if self.min_known:
                source = ExpectedCounts(data.counts, data.ngrams, data.tokens)
                self._token_counts = sum_training_counts(source, self.tokens_)
            self.priors_ = check_priors(self.priors, self.classes_)
            self._derived = self._build_derived_state()
            if has_splitter:
                folds = convert_splits_to_folds(cv, X, column_or_1d(y), groups)
                folds = folds[data.source_rows]

            with open_parallel_map(self.n_jobs) as parallel_map:
                trainer = self._make_trainer(data, parallel_map, folds)
                result = trainer.train_models(self.max_iter)
            self._log_probs, self._log_backoffs = result.tables
            self.scale_, self.length_exponent_ = result.scaling
            self.model_priors_ = result.model_priors
            self._bias = np.log(trainer.priors / result.model_priors)
            self.criterion_curve_ = result.criterion_curve
            self.n_iter_ = len(result.criterion_curve) - 1
        return self

    def sequence_log_likelihood(self, X: Any) -> NDArray:
        """Return the unscaled sum of each utterance's n-gram log-probabilities.

        Parameters
        ----------
        X : iterable of n_utterances utterances, NgramCounts or ShardedCounts
            The input to score.

        Returns
        -------
        log_likelihoods : ndarray of shape (n_utterances, n_classes)
        """
        return self._score_utterances(X)[0]

    def predict_log_likelihood(self, X: Any) -> NDArray:
        """Return the normalized log posteriors, which are independent of `priors_`.

        Parameters
        ----------
        X : iterable of n_utterances utterances, NgramCounts or ShardedCounts
            The input to score.

        Returns
        -------
        log_likelihoods : ndarray of shape (n_utterances, n_classes)
            In nats, with each row's likelihoods scaled to sum to 1.
        """
        scores, lengths = self._score_utterances(X)
        scaling = LikelihoodScaling(self.scale_, self.length_exponent_)
        bias = np.outer(np.minimum(lengths, 1), self._bias)
        return log_softmax(scores * scaling.compute_factors(lengths) + bias, axis=1)

    def predict_llr(
        self, X: Any, *, candidates: Collection[Any] | None = None
    ) -> NDArray:
        """Return each language's log-likelihood ratio against the mean of the others.

        Parameters
        ----------
        X : iterable of n_utterances utterances, NgramCounts or ShardedCounts
            The input to score.
        candidates : sequence of labels, default=None
            The target languages, in the order of the output. None means `classes_`.

        Returns
        -------
        llr : ndarray of shape (n_utterances, n_targets)
        """
        scores, labels = self.predict_log_likelihood(X), self.classes_
        if candidates is not None:
            columns = find_candidates(candidates, labels)
            scores, labels = scores[:, columns], labels[columns]
        llr = compute_detection_llr(scores, labels.tolist(), 0.5, 0, None)
        return llr * (np.ptp(scores, axis=1, keepdims=True) > 0)  # Ties give exactly 0.

    def detect(self, X: Any) -> NDArray:
        """Accept each language whose ratio in `predict_llr` is at least 0.

        Parameters
        ----------
        X : iterable of n_utterances utterances, NgramCounts or ShardedCounts
            The input to score.

        Returns
        -------
        accepted : bool ndarray of shape (n_utterances, n_classes)
            An utterance may be accepted for several languages.
        """
        return self.predict_llr(X) >= 0

    def export_backoff_model(self) -> BackoffModel:
        """Return the back-off models as plain data, with natural logarithms.

        Returns
        -------
        model : dict
            ``"classes"`` and ``"tokens"`` list the labels and the known tokens.
            ``"ngrams"`` has an array of shape (n_ngrams, n) for each order n from 1,
            with every prefix and suffix of the higher orders. It holds indices into
            ``"tokens"``, and ``len(tokens)`` for the unknown token. ``"log_probs"``
            has an array of shape (n_ngrams, n_classes) for each order, and
            ``"log_backoffs"`` has one for each order but the highest.
        """
        check_is_fitted(self, "ngrams_")
        unknown_id, order = len(self.tokens_), self.ngrams_.shape[1]
        levels = [np.unique(self.ngrams_, axis=0)]
        while len(levels) < order:
            affixes = np.concatenate([levels[0][:, :-1], levels[0][:, 1:]])
            levels.insert(0, np.unique(affixes, axis=0))
        levels[0] = np.arange(unknown_id + 1)[:, None]

        def lookup_padded(ngrams: NDArray, n_after: int = 0) -> NDArray:
            # No history has the unknown token, so left padding selects a lower order.
            padding = (0, 0), (order - ngrams.shape[1] - n_after, n_after)
            padded = np.pad(ngrams, padding, constant_values=unknown_id)
            return self._lookup_log_probs(padded)

        return {
            "classes": self.classes_.tolist(),
            "tokens": list(self.tokens_),
            "ngrams": levels,
            "log_probs": list(map(lookup_padded, levels)),
            # The back-off weight of h is p(unknown | h) / p(unknown | h[1:]).
            "log_backoffs": [
                lookup_padded(h, 1) - lookup_padded(h[:, 1:], 1) for h in levels[:-1]
            ],
        }

    def _build_derived_state(self) -> _DerivedState:
        inventory = TokenInventory(
            self.tokens_, self.ngrams_, self._token_counts, self._analyzer
        )
        return _DerivedState(NgramIndex(self.ngrams_, len(self.tokens_)), inventory)

    def _make_trainer(
        self,
        data: MMITrainingData,
        parallel_map: ParallelMap,
        folds: NDArray | None = None,
    ) -> MMITrainer:
        class_indices = data.targets.argmax(axis=1)
        rows, weights = (data.counts, class_indices, data.groups), data.targets.sum(1)
        if isinstance(self.cv, Integral):
            # Assigning by weight would make weights differ from repeated utterances.
            folds = assign_folds(*rows, int(self.cv))
            if np.ptp(weights):
                folds = balance_folds(folds, *rows, weights)
        elif folds is None:
            folds = np.full(len(class_indices), NO_FOLD)
        else:
            n_segments = np.bincount(data.source_rows)[data.source_rows]
            folds = balance_folds(folds, *rows, weights / n_segments)
            check_fold_classes(folds, data.classes, class_indices)
        solver: MMISolver = iter_growth_steps
        if self.solver == "lbfgs":
            solver = partial(iter_lbfgs_steps, smoothing=self.smoothing)
        scale, exponent = (
            None if isinstance(value, str) else value
            for value in (self.scale, self.length_exponent)
        )
        inputs = self._derived.ngram_index, data.counts, data.targets, folds
        return MMITrainer(*inputs, solver, scale, exponent, parallel_map)

    def _count_ngrams(
        self, X: Any, order: int, inventory: TokenInventory | None = None
    ) -> NgramBatch:
        """Count ``X``. ``inventory`` is the fitted one, or None in `fit`."""
        corpus: Corpus | ExpectedCounts
        if issparse(X):
            corpus = select_orders(X, order, order)
        else:
            settings = self._lattice_scale, self._token_map, set(self._ignore)
            check_rules = inventory is None and self.min_known > 0
            counter = LatticeCounter(
                (order, order),
                *settings,
                check_rules=check_rules,
                analyzer=self._analyzer,
            )
            corpus = read_utterances(X, counter, self.n_jobs)
        if inventory is not None:
            inventory.check_batch(corpus, self.min_known)
        if isinstance(corpus, Corpus):
            return count_corpus(corpus, order)
        if issparse(X):
            return convert_counts(corpus)
        return NgramBatch(corpus.counts, corpus.ngrams, corpus.tokens)

    def _lookup_log_probs(self, ngrams: NDArray) -> NDArray:
        tables = BackoffTables(self._log_probs, self._log_backoffs)
        return self._derived.ngram_index.lookup_log_probs(tables, ngrams)

    def _score_utterances(self, X: Any) -> tuple[NDArray, NDArray]:
        """Return the unscaled log-likelihoods and the lengths in n-grams."""
        check_is_fitted(self, "ngrams_")
        token_ids = {token: i for i, token in enumerate(self.tokens_)}
        order = self.ngrams_.shape[1]

        def score_batch(samples: Any) -> tuple[NDArray, NDArray]:
            batch = self._count_ngrams(samples, order, self._derived.inventory)
            log_probs = self._lookup_log_probs(batch.remap_ngrams(token_ids))
            return batch.counts @ log_probs, batch.counts.sum(axis=1)

        scores, lengths = zip(*map_batches(score_batch, X), strict=True)
        return np.concatenate(scores), np.concatenate(lengths)
