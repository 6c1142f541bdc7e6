"""Base classes of the estimators, and the format in which they are saved."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags

from ._utils.posteriors import compute_log_posteriors, select_labels, to_decision_scores
from ._utils.priors import Priors

FORMAT_VERSION = 3
# Each parameter's first format, and its value in a model of an earlier format.
ADDED_PARAMETERS = {"device": (2, None), "analyzer": (3, "token")}


class _PublicModuleName(str):
    """A public module path that, as a key of ``sys.modules``, finds a private module.

    A class has one ``__module__`` for two purposes. pickle and skops write its text,
    which must be the stable public path. `inspect` and `doctest` look it up in
    ``sys.modules``, where it must find the module that defines the class.
    """

    defining_module: str

    def __hash__(self) -> int:
        return hash(self.defining_module)

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.defining_module)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def register_public_class[T: type](subpackage: str = "") -> Callable[[T], T]:
    """Make a class serialize under its public path, so that its module can move."""

    def register_class(cls: Any) -> Any:
        module_name = _PublicModuleName(f"sklearn_phonotactic.{subpackage}".rstrip("."))
        module_name.defining_module = cls.__module__
        # Assigning __module__ deletes the line number that inspect.getsource needs.
        cls.__module__, cls.__firstlineno__ = module_name, cls.__firstlineno__
        return cls

    return register_class


class VersionedEstimator(BaseEstimator):
    """An estimator whose saved state is plain data with a format version.

    Lookup tables and other objects that follow from the fitted attributes are kept in
    ``_derived``. They are not saved: `_build_derived_state` rebuilds them on loading.
    """

    def _build_derived_state(self) -> Any:
        return None

    @contextmanager
    def _restore_on_error(self) -> Iterator[None]:
        """Restore all attributes if the block raises, so that ``fit`` is atomic."""
        previous_state = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = previous_state
            raise

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__(), _format_version=FORMAT_VERSION)
        if "_derived" in state:
            state["_derived"] = None
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this "
                f"release reads formats up to {FORMAT_VERSION}. Upgrade "
                "sklearn_phonotactic to load it."
            )
        for name, (first_version, value) in ADDED_PARAMETERS.items():
            if version < first_version and name in signature(type(self)).parameters:
                state.setdefault(name, value)
        super().__setstate__(state)
        if "_derived" in state:
            self._derived = self._build_derived_state()


class NonDataFrameTransformer(
    TransformerMixin,
    VersionedEstimator,
    auto_wrap_output_keys=None,  # type: ignore[call-arg]
):
    """A transformer whose output is a list or a sparse array, never a data frame."""

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a Pipeline's output setting. The output keeps its own type."""
        return self


class ListTransformer(NonDataFrameTransformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A transformer whose input is a list with one item per utterance."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags


class LikelihoodClassifier(ClassifierMixin, VersionedEstimator):
    """A classifier of utterances that decides from log-likelihoods and priors."""

    classes_: NDArray
    priors_: NDArray

    def predict_log_likelihood(self, X: Any) -> NDArray:
        """Return log-likelihoods of shape (n_utterances, n_classes)."""
        raise NotImplementedError

    def predict_log_proba(
        self,
        X: Any,
        *,
        priors: Priors | None = None,
        candidates: Collection[Any] | None = None,
    ) -> NDArray:
        """Return the log posterior probability of each class.

        Parameters
        ----------
        X : iterable of n_utterances utterances, NgramCounts or ShardedCounts
            Input of a kind that `fit` accepts. An empty utterance gets the priors.
        priors : dict or array-like of shape (n_classes,), default=None
            Class priors that override `priors_`.
        candidates : collection of labels, default=None
            The only possible classes. The others get minus infinity.

        Returns
        -------
        log_probabilities : ndarray of shape (n_utterances, n_classes)
        """
        return compute_log_posteriors(
            self.predict_log_likelihood(X),
            self.classes_,
            self.priors_ if priors is None else priors,
            candidates,
        )

    def predict_proba(
        self,
        X: Any,
        *,
        priors: Priors | None = None,
        candidates: Collection[Any] | None = None,
    ) -> NDArray:
        """Return the posterior probability of each class.

        Parameters
        ----------
        X : iterable of n_utterances utterances, NgramCounts or ShardedCounts
            Input of a kind that `fit` accepts. An empty utterance gets the priors.
        priors : dict or array-like of shape (n_classes,), default=None
            Class priors that override `priors_`.
        candidates : collection of labels, default=None
            The only possible classes. The others get probability 0.

        Returns
        -------
        probabilities : ndarray of shape (n_utterances, n_classes)
        """
        return np.exp(self.predict_log_proba(X, priors=priors, candidates=candidates))

    def predict(
        self,
        X: Any,
        *,
        priors: Priors | None = None,
        candidates: Collection[Any] | None = None,
    ) -> NDArray:
        """Return the class with the highest posterior probability.

        Parameters
        ----------
        X : iterable of n_utterances utterances, NgramCounts or ShardedCounts
            Input of a kind that `fit` accepts.
        priors : dict or array-like of shape (n_classes,), default=None
            Class priors that override `priors_`.
        candidates : collection of labels, default=None
            The only classes that may be returned.

        Returns
        -------
        labels : ndarray of shape (n_utterances,)
        """
        log_posteriors = self.predict_log_proba(X, priors=priors, candidates=candidates)
        return select_labels(log_posteriors, self.classes_)

    def decision_function(self, X: Any) -> NDArray:
        """Return the log posteriors under `priors_`.

        Parameters
        ----------
        X : iterable of n_utterances utterances, NgramCounts or ShardedCounts
            Input of a kind that `fit` accepts.

        Returns
        -------
        scores : ndarray of shape (n_utterances, n_classes) or (n_utterances,)
            With two classes, the log odds of the second.
        """
        return to_decision_scores(self.predict_log_proba(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
