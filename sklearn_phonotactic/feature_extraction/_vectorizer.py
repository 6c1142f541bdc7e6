"""The estimator that turns utterances into n-gram counts."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base import ListTransformer, register_public_class
from .._utils.errors import InputError, Parameter, PythonAdvice
from .._utils.parallel import open_parallel_map
from .._utils.upstream import Interval, StrOptions, fit_context
from ..lattice._lattice import DEFAULT_SCALE, MAX_WEIGHT
from ._corpus import BOUNDARY_TOKENS, Corpus, has_boundary_tokens
from ._counter import NgramCounter
from ._expected_counts import ExpectedCounts, LatticeCounter, read_utterances
from ._inventory import TokenInventory, sum_training_counts
from ._layout import POOLED, NgramCounts, NgramLayout, compute_orders, get_layout
from ._recounting import check_compatible, select_orders
from ._token_rules import check_vocabulary, normalize_token_rules, require_characters
from ._vocabulary import find_ngrams, parse_vocabulary, prune_ngrams

MAX_ORDER = 32
DTYPES = ("float32", "float64", "int32", "int64")


class _DerivedState(NamedTuple):
    trie: NgramCounter
    inventory: TokenInventory


@register_public_class()
class NgramCountVectorizer(ListTransformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Count the token n-grams of each utterance.

    An utterance is a whitespace-separated string, a sequence of strings or integers,
    or a `Lattice`, which gives expected counts. Tokens keep their case and every
    symbol. Composed and decomposed Unicode spellings are one token, and so are ``7``
    and ``"7"``.

    The input may also be `NgramCounts`, which are mapped to the fitted columns.
    `boundaries` does not apply to them. Pruned counts raise ``ValueError`` if they
    pool an n-gram that has a fitted column. So does a dense count matrix.

    Parameters
    ----------
    ngram_range : tuple (low, high), default=(1, 3)
        The lowest and the highest order to count, up to 32.
    token_map : dict, default=None
        Replacements, applied once to each token. Other tokens are unchanged.
    ignore : collection of tokens, default=None
        Tokens to remove, matched both before and after `token_map`. Their neighbors
        become adjacent.
    analyzer : {"token", "char"}, default="token"
        "token" splits a string at whitespace. "char" takes only strings or counts. It
        makes each character a token, and each inner run of whitespace ``<space>``.
    boundaries : bool, default=False
        Whether to put ``<s>`` before and ``</s>`` after each nonempty utterance, after
        applying `token_map` and `ignore`. These tokens are dropped from the input.
    min_count : float, default=0
        Prune the n-grams whose training count is lower. A history that keeps only some
        successors gets a column ``"history <other>"``, which pools all the others.
    max_features : int, default=None
        Prune the rarest n-grams until at most this many columns remain, pooled
        columns included.
    vocabulary : collection or dict, default=None
        Fixed columns: n-grams as strings or token sequences, or a dict from those to
        column indices. They are matched after `token_map`, and never pruned.
    lattice_scale : float, default=0.25
        The factor of a lattice's path scores. 1 gives the lattice's own posteriors,
        and lower values give more weight to less likely paths.
    min_known : float, default=0.2
        `transform` raises ``ValueError`` if an utterance seems to use another token
        inventory, or if a batch has under this fraction of the known tokens that the
        training data predicts. `fit` raises it if `token_map`, `ignore` or
        `vocabulary` does not match the data. 0 disables these checks.
    dtype : {float32, float64, int32, int64}, default=numpy.float32
        The type of the counts, which sets the precision of a subspace model. A
        lattice's terms below 1e-5 are dropped, or for float64 those below 1e-15.
    n_jobs : int, default=None
        The number of threads. None uses the thread count of BLAS.

    Attributes
    ----------
    tokens_ : list of str
        The known tokens, sorted.
    ngrams_ : ndarray of shape (n_columns, high)
        Indices into `tokens_`, padded with -1. A last index of -2 marks a pooled
        column. Learned columns are sorted by order, then by token.
    vocabulary_ : dict
        A mapping from n-gram names to column indices.

    See Also
    --------
    io.read_ngram_counts : Read counts that another tool wrote.

    Examples
    --------
    >>> from sklearn_phonotactic import NgramCountVectorizer
    >>> vectorizer = NgramCountVectorizer(ngram_range=(1, 2))
    >>> counts = vectorizer.fit_transform(["a tS: a", ["A", "a"]])
    >>> vectorizer.get_feature_names_out().tolist()
    ['A', 'a', 'tS:', 'A a', 'a tS:', 'tS: a']
    >>> counts.toarray()
    array([[0., 2., 1., 0., 1., 1.],
           [1., 1., 0., 1., 0., 0.]], dtype=float32)
    >>> vectorizer = NgramCountVectorizer((2, 2), analyzer="char").fit(["la  la"])
    >>> vectorizer.get_feature_names_out().tolist()
    ['<space> l', 'a <space>', 'l a']
    """

    _parameter_constraints: dict[str, Any] = {
        "ngram_range": [tuple, list],
        "token_map": [Mapping, None],
        "ignore": [Collection, None],
        "analyzer": [StrOptions({"token", "char"})],
        "boundaries": ["boolean"],
        "min_count": [Interval(Real, 0, None, closed="left")],
        "max_features": [Interval(Integral, 1, None, closed="left"), None],
        "vocabulary": [Collection, None],
        "lattice_scale": [Interval(Real, 0, MAX_WEIGHT, closed="both")],
        "min_known": [Interval(Real, 0, 1, closed="both")],
        "dtype": [type, str, np.dtype],
        "n_jobs": [Integral, None],
    }
    _token_counts: NDArray | None = None  # Absent from saved format 1.
    _analyzer = "token"  # Absent from saved formats 1 and 2.

    def __init__(
        self,
        ngram_range: tuple[int, int] = (1, 3),
        token_map: Mapping[Any, str | int] | None = None,
        ignore: Collection[str | int] | None = None,
        *,
        analyzer: str = "token",
        boundaries: bool = False,
        min_count: float = 0,
        max_features: int | None = None,
        vocabulary: Collection[Any] | None = None,
        lattice_scale: float = DEFAULT_SCALE,
        min_known: float = 0.2,
        dtype: DTypeLike = np.float32,
        n_jobs: int | None = None,
    ) -> None:
        self.ngram_range = ngram_range
        self.token_map = token_map
        self.ignore = ignore
        self.analyzer = analyzer
        self.boundaries = boundaries
        self.min_count = min_count
        self.max_features = max_features
        self.vocabulary = vocabulary
        self.lattice_scale = lattice_scale
        self.min_known = min_known
        self.dtype = dtype
        self.n_jobs = n_jobs

    def fit(self, X: Iterable[Any], y: object = None) -> Self:
        """Learn the tokens and the columns.

        Parameters
        ----------
        X : iterable of n_utterances strings, token sequences or lattices
            The training utterances.
        y : None
            Ignored.

        Returns
        -------
        self : NgramCountVectorizer
        """
        self._fit(X)
        return self

    def fit_transform(self, X: Iterable[Any], y: object = None) -> NgramCounts:
        """Learn the columns and return the counts, reading `X` once.

        Parameters
        ----------
        X : iterable of n_utterances strings, token sequences or lattices
            The training utterances.
        y : None
            Ignored.

        Returns
        -------
        counts : NgramCounts of shape (n_utterances, n_columns)
        """
        return self._count_ngrams(self._fit(X))

    def transform(self, X: Iterable[Any]) -> NgramCounts:
        """Count the n-grams of the fitted columns.

        Parameters
        ----------
        X : iterable of n_utterances strings, token sequences or lattices
            The utterances. N-grams that have no column are skipped.

        Returns
        -------
        counts : NgramCounts of shape (n_utterances, n_columns)
            A CSR array with int32 indices, regardless of `set_output`.
        """
        check_is_fitted(self)
        return self._count_ngrams(self._read_input(X, self._derived.trie))

    def get_feature_names_out(self, input_features: object = None) -> NDArray:
        """Return each column's tokens, joined by one space.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        names : ndarray of str objects, of shape (n_columns,)
        """
        check_is_fitted(self)
        return np.array(self._derived.trie.layout.names(), dtype=object)

    @property
    def vocabulary_(self) -> dict[str, int]:
        """A mapping from n-gram names to column indices."""
        return {name: i for i, name in enumerate(self.get_feature_names_out())}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    @fit_context(prefer_skip_nested_validation=True)
    def _fit(self, X: Iterable[Any]) -> Corpus | ExpectedCounts:
        self._check_parameters()
        with self._restore_on_error():
            self._token_map, self._ignore = normalize_token_rules(
                self.token_map, self.ignore, self.analyzer
            )
            self._analyzer = str(self.analyzer)
            self._boundaries = bool(self.boundaries)
            self._orders = [int(order) for order in self.ngram_range]
            self._lattice_scale = float(self.lattice_scale)
            corpus = self._read_input(X)
            layout = self._choose_layout(corpus)
            self.tokens_, self.ngrams_ = layout.tokens, layout.ngrams
            self._token_counts = (
                sum_training_counts(corpus, self.tokens_) if self.min_known else None
            )
            self._derived = self._build_derived_state(layout)
        return corpus

    def _read_input(
        self, X: Any, trie: NgramCounter | None = None
    ) -> Corpus | ExpectedCounts:
        """Validate and encode ``X``. ``trie`` is the fitted one, or None in `fit`."""
        dtype = self._check_dtype()
        corpus: Corpus | ExpectedCounts
        if get_layout(X):
            corpus = self._read_counts(X, reset=trie is None)
        else:
            rules = self._token_map, set(self._ignore), self._boundaries
            precision = "float64" if dtype == np.float64 else "float32"
            options = precision, trie, trie is None and self.min_known > 0
            counter = LatticeCounter(
                self._orders, self._lattice_scale, *rules, *options, self._analyzer
            )
            corpus = read_utterances(X, counter, self.n_jobs)
        if isinstance(corpus, ExpectedCounts) and dtype.kind != "f":
            raise ValueError(
                f"Lattices and counts may give fractions, which dtype={dtype} cannot "
                "store. Use a float dtype."
            )
        if trie is not None:
            self._derived.inventory.check_batch(corpus, self.min_known)
        if self._boundaries and isinstance(corpus, Corpus):
            return corpus.add_boundaries()
        return corpus

    def _read_counts(self, X: NgramCounts, reset: bool) -> ExpectedCounts:
        if self._token_map or self._ignore:
            raise InputError(
                t"{Parameter('token_map')} and {Parameter('ignore')} do not apply to "
                t"counts. Pass the utterances, or apply them when counting."
            )
        counts = select_orders(X, *self._orders)
        if reset:
            orders = compute_orders(counts.ngrams)
            self._orders = [int(orders.min()), int(orders.max())]
            self._boundaries = has_boundary_tokens(counts.tokens)
        else:
            check_compatible(X, self._orders, self.tokens_)
        return counts

    def _choose_layout(self, corpus: Corpus | ExpectedCounts) -> NgramLayout:
        if self.vocabulary is None:
            return self._fit_layout(corpus)
        layout = parse_vocabulary(self.vocabulary, corpus.tokens, *self.ngram_range)
        tokens = {layout.tokens[i] for i in np.unique(layout.ngrams) if i >= 0}
        if self._analyzer == "char":
            require_characters("vocabulary", tokens, self._token_map.values())
        if self.min_known:
            excluded = set(BOUNDARY_TOKENS)
            check_vocabulary(tokens - excluded, set(corpus.tokens) - excluded)
        return layout

    def _check_parameters(self) -> None:
        orders = self.ngram_range
        is_pair = len(orders) == 2 and all(isinstance(n, Integral) for n in orders)
        if not (is_pair and 1 <= orders[0] <= orders[1] <= MAX_ORDER):
            raise ValueError(
                "ngram_range must be two integers with 1 <= low <= high <= "
                f"{MAX_ORDER}, such as (1, 3). Got {orders!r}."
            )
        if isinstance(self.vocabulary, str):
            raise ValueError("vocabulary is a bare string. Pass a list of n-grams.")
        self._check_dtype()

    def _check_dtype(self) -> np.dtype:
        if np.dtype(self.dtype).name not in DTYPES:
            raise ValueError(f"dtype must be one of {DTYPES}. Got {self.dtype!r}.")
        return np.dtype(self.dtype)

    def _fit_layout(self, corpus: Corpus | ExpectedCounts) -> NgramLayout:
        if isinstance(corpus, Corpus):
            ngrams, counts = find_ngrams(corpus, *self.ngram_range)
        else:
            ngrams, counts = corpus.ngrams, corpus.counts.sum(axis=0)
        if not len(ngrams):
            raise InputError(
                t"No utterance has {self.ngram_range[0]} or more tokens. Put spaces "
                t"between phones{PythonAdvice(', lower ngram_range')}, or remove "
                t"tokens from {Parameter('ignore')}."
            )
        counts[(ngrams == POOLED).any(axis=1)] = -1  # Pruning recreates the pools.
        if self.min_count > counts.min() or self.max_features is not None:
            ngrams = prune_ngrams(ngrams, counts, self.min_count, self.max_features)
        if not len(ngrams):
            raise InputError(
                t"Pruning left no n-gram: the highest count is {counts.max():g}. Lower "
                t"{Parameter('min_count')} or raise {Parameter('max_features')}."
            )
        return NgramLayout(corpus.tokens, ngrams)

    def _count_ngrams(self, corpus: Corpus | ExpectedCounts) -> NgramCounts:
        trie, dtype = self._derived.trie, self._check_dtype()
        if isinstance(corpus, ExpectedCounts):
            return trie.remap_counts(corpus.counts, corpus.ngrams, corpus.tokens, dtype)
        with open_parallel_map(self.n_jobs) as parallel_map:
            return trie.count_corpus(corpus, dtype, parallel_map)

    def _build_derived_state(self, layout: NgramLayout | None = None) -> _DerivedState:
        trie = NgramCounter(layout or NgramLayout(self.tokens_, self.ngrams_))
        inventory = TokenInventory(
            self.tokens_, self.ngrams_, self._token_counts, self._analyzer
        )
        return _DerivedState(trie, inventory)
