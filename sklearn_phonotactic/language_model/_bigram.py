"""The MMI classifier with a fixed order of 2."""

from collections.abc import Collection, Mapping
from typing import Any

from .._base import register_public_class
from .._utils.folds import Splitter
from .._utils.priors import Priors
from ..lattice._lattice import DEFAULT_SCALE
from ._classifiers import MMINgramClassifier


@register_public_class()
class MMIBigramClassifier(MMINgramClassifier):
    """`MMINgramClassifier` with ``order=2``, the model of Penagarikano et al.

    An utterance's log-likelihood is multiplied by ``C / length**gamma``.

    Parameters
    ----------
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
    ngrams_ : ndarray of shape (n_ngrams, 2)
        The n-grams seen in training, as indices into `tokens_`.

    Examples
    --------
    >>> from sklearn_phonotactic import MMIBigramClassifier
    >>> tokens = [[1, 2, 1, 2], [2, 1, 2], [1, 1, 2, 2], [2, 2, 1, 1]]
    >>> model = MMIBigramClassifier().fit(tokens, ["x", "x", "y", "y"])
    >>> model.detect([[1, 2, 1]])
    array([[ True, False]])
    """

    def __init__(
        self,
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
        super().__init__(
            2,
            solver=solver,
            max_iter=max_iter,
            smoothing=smoothing,
            scale=scale,
            length_exponent=length_exponent,
            cv=cv,
            priors=priors,
            analyzer=analyzer,
            token_map=token_map,
            ignore=ignore,
            lattice_scale=lattice_scale,
            min_known=min_known,
            n_jobs=n_jobs,
        )
