"""The public lattice class."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from copy import copy
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base import register_public_class
from ._builders import RawGraph, build_arc_list_graph, build_nbest_graph
from ._ctc import DEFAULT_BEAM, build_ctc_graph
from ._forward_backward import ForwardBackward
from ._graphs import (
    EPSILON_LABEL,
    Arcs,
    GraphError,
    canonicalize_graphs,
    compute_arc_scores,
    concatenate_graphs,
)

DEFAULT_SCALE = 0.25
MAX_WEIGHT = 1e100


@register_public_class()
class Lattice:
    """Alternative token sequences for one utterance, as a weighted acyclic graph.

    An arc's score is ``acoustic_scale * acoustic + lm_scale * language``, plus
    `insertion_penalty` if it has a token. A path's posterior is proportional to the
    exponential of its total score. A lattice is immutable: methods return new ones.

    Parameters
    ----------
    arcs : iterable of tuples (source, target, token, acoustic=0, language=0)
        Nodes are any hashable values. The token of an epsilon arc is None. Scores are
        natural logarithms, and higher is better.
    start : node, default=None
        The start node. None selects the only node without incoming arcs.
    finals : node, collection of nodes, or dict, default=None
        The final nodes. A dict maps each to its language-model score. None selects all
        nodes without outgoing arcs, so dead ends are removed only if this is given.
    node_tokens : dict, default=None
        The token of each node that has one.

    Attributes
    ----------
    sources, targets : ndarray of shape (n_arcs,)
        Nodes, numbered in topological order from the start at 0 to a single end.
    labels : ndarray of shape (n_arcs,)
        Indices into `tokens`, or -1 for an epsilon arc.
    acoustic, language : ndarray of shape (n_arcs,)
        The unweighted scores.
    tokens : sequence of str
        The inventory, which may have tokens that no arc uses.
    acoustic_scale, lm_scale, insertion_penalty : float
        The weights: 1, 1 and 0, unless a file or `reweight` sets them.

    See Also
    --------
    io.read_lattices : Read Kaldi and HTK lattice files.

    Examples
    --------
    >>> from math import log
    >>> from sklearn_phonotactic import Lattice, NgramCountVectorizer
    >>> lattice = Lattice([(0, 1, "p", log(0.2)), (0, 1, "b", log(0.8)), (1, 2, "a")])
    >>> lattice.best_path()
    ['b', 'a']
    >>> vectorizer = NgramCountVectorizer((2, 2), lattice_scale=1)
    >>> vectorizer.fit_transform([lattice]).toarray()
    array([[0.8, 0.2]], dtype=float32)
    """

    acoustic_scale, lm_scale, insertion_penalty = 1.0, 1.0, 0.0

    def __init__(
        self,
        arcs: Iterable[Sequence[Any]],
        *,
        start: Hashable = None,
        finals: Collection[Hashable] | Hashable = None,
        node_tokens: Mapping[Any, Any] | None = None,
    ) -> None:
        graph = build_arc_list_graph(arcs, start, finals, node_tokens)
        self._set_arcs(*_canonicalize_graph(graph))

    @classmethod
    def from_nbest(
        cls, hypotheses: Iterable[Any], scores: ArrayLike | None = None
    ) -> Self:
        """Build a lattice with one path for each hypothesis.

        Parameters
        ----------
        hypotheses : iterable of n_hypotheses strings or token sequences
            The alternative transcripts.
        scores : array-like of shape (n_hypotheses,), default=None
            Their log-likelihoods or log-probabilities. None makes them equal.

        Examples
        --------
        >>> Lattice.from_nbest(["p a", "b a t"], [-12.5, -11.0]).best_path()
        ['b', 'a', 't']
        """
        graph = build_nbest_graph(hypotheses, scores)
        return cls._from_arcs(*_canonicalize_graph(graph))

    @classmethod
    def from_ctc(
        cls,
        log_probs: ArrayLike,
        tokens: Sequence[Any] | Mapping[Any, int] | Mapping[int, str],
        *,
        blank: int | str | None = None,
        beam: float = DEFAULT_BEAM,
    ) -> Self:
        """Build a lattice from a CTC model's output, collapsing repeats and blanks.

        Parameters
        ----------
        log_probs : array-like of shape (n_frames, n_labels)
            Log posteriors or logits. A row of equal values, such as 0, -100 or
            ``-inf``, is padding and is dropped.
        tokens : sequence of n_labels tokens, or dict
            The name of each column, including the blank. A dict maps tokens to columns,
            or columns to tokens as `io.read_symbols` does.
        blank : int or str, default=None
            The column index or the name of the blank. None selects the most probable
            column with a blank's name, such as ``<pad>`` or fairseq's ``<s>``, or else
            column 0. If the names or the frames show another column to be the blank,
            ``ValueError`` is raised.
        beam : float, default=3
            Labels more than this many nats below their frame's best are pruned.
            ``inf`` keeps all labels. With a wider beam, raise ``lattice_scale``.

        Examples
        --------
        >>> import numpy as np
        >>> logits = 9 * np.eye(3)[[1, 1, 0, 1, 2, 2]]
        >>> Lattice.from_ctc(logits, ["<pad>", "a", "t"]).best_path()
        ['a', 'a', 't']
        """
        graph = build_ctc_graph(log_probs, tokens, blank, beam)
        return cls._from_arcs(*_canonicalize_graph(graph))

    @classmethod
    def join(cls, lattices: Iterable[Lattice]) -> Self:
        """Concatenate lattices, so that n-grams span their boundaries.

        Parameters
        ----------
        lattices : iterable of Lattice
            One or more lattices. Weights that differ are multiplied into the scores.

        Examples
        --------
        >>> Lattice.join([Lattice([(0, 1, "a")]), Lattice([(0, 1, "t")])]).best_path()
        ['a', 't']
        """
        parts = list(lattices)
        if not parts or not all(isinstance(part, Lattice) for part in parts):
            raise ValueError("join takes a list of one or more lattices.")
        if len({part._get_weights() for part in parts}) > 1:
            parts = [part._apply_weights() for part in parts]
        graphs = [part._get_arcs() for part in parts]
        arcs, tokens = concatenate_graphs(graphs, [p.tokens for p in parts], gap=0)
        graph = RawGraph(arcs, arcs.targets[-1], tokens)
        joined = cls._from_arcs(*_canonicalize_graph(graph))
        return joined.reweight(*parts[0]._get_weights())

    def reweight(
        self,
        acoustic_scale: float | None = None,
        lm_scale: float | None = None,
        insertion_penalty: float | None = None,
    ) -> Self:
        """Return a copy with new weights. None keeps the current value.

        Parameters
        ----------
        acoustic_scale, lm_scale : float, default=None
            The nonnegative factors of the acoustic and the language-model scores.
        insertion_penalty : float, default=None
            The term added to the score of each arc that has a token.

        Examples
        --------
        >>> lattice = Lattice([(0, 1, "a", -1, -9), (0, 1, "e", -2, -1)])
        >>> lattice.best_path(), lattice.reweight(lm_scale=0).best_path()
        (['e'], ['a'])
        """
        result = copy(self)
        for name, value, low in (
            ("acoustic_scale", acoustic_scale, 0),
            ("lm_scale", lm_scale, 0),
            ("insertion_penalty", insertion_penalty, -MAX_WEIGHT),
        ):
            if value is not None:
                setattr(result, name, _check_range(name, value, low, MAX_WEIGHT))
        return result

    def prune(self, min_posterior: float, scale: float = DEFAULT_SCALE) -> Self:
        """Return a copy without improbable arcs. The best path is always kept.

        Parameters
        ----------
        min_posterior : float
            The lowest arc posterior to keep, from 0 to 1.
        scale : float, default=0.25
            The factor of the path scores. Use the vectorizer's ``lattice_scale``.

        Examples
        --------
        >>> Lattice([(0, 1, "a", 0), (0, 1, "e", -40)]).prune(0.001)
        <Lattice of 2 arcs: a>
        """
        _check_range("min_posterior", min_posterior, 0, 1)
        keep = self.posteriors(scale) >= min_posterior
        keep[self._find_best_arcs()] = True
        arcs, result = self._get_arcs().select_rows(keep), copy(self)
        graph = RawGraph(arcs, self.targets[-1], self.tokens)
        result._set_arcs(*_canonicalize_graph(graph))
        return result

    def posteriors(self, scale: float = 1.0) -> NDArray:
        """Return arc posteriors of shape (n_arcs,), given `scale` times the scores."""
        scores = _check_range("scale", scale, 0, MAX_WEIGHT) * self.scores()
        schedule = ForwardBackward(self.sources, self.targets)
        transition_probs, node_posteriors = schedule.compute_posteriors(scores)
        return transition_probs * node_posteriors[self.sources]

    def scores(self) -> NDArray:
        """Return the weighted arc scores, of shape (n_arcs,)."""
        return compute_arc_scores(self._get_arcs(), *self._get_weights())

    def best_path(self) -> list[str]:
        """Return the tokens of the path with the highest score."""
        labels = self.labels[self._find_best_arcs()].tolist()
        return [self.tokens[label] for label in labels if label != EPSILON_LABEL]

    def __repr__(self) -> str:
        tokens = self.best_path()
        preview = " ".join(tokens[:8] + ["..."] * (len(tokens) > 8))
        return f"<Lattice of {len(self.labels)} arcs: {preview}>"

    @classmethod
    def _from_arcs(cls, arcs: Arcs, tokens: Sequence[str]) -> Self:
        """Wrap arcs that are in canonical form, without validation."""
        lattice = cls.__new__(cls)
        lattice._set_arcs(arcs, tokens)
        return lattice

    def _set_arcs(self, arcs: Arcs, tokens: Sequence[str]) -> None:
        self.sources, self.targets, self.labels, self.acoustic, self.language = arcs
        self.tokens = tokens

    def _get_arcs(self) -> Arcs:
        scores = self.acoustic, self.language
        return Arcs(self.sources, self.targets, self.labels, *scores)

    def _get_weights(self) -> tuple[float, float, float]:
        return self.acoustic_scale, self.lm_scale, self.insertion_penalty

    def _apply_weights(self) -> Self:
        """Return a lattice with the same weighted scores and the default weights."""
        arcs, acoustic = self._get_arcs(), self.acoustic_scale * self.acoustic
        language = compute_arc_scores(arcs, 0, self.lm_scale, self.insertion_penalty)
        arcs = arcs._replace(acoustic=acoustic, language=language)
        return self._from_arcs(arcs, self.tokens)

    def _find_best_arcs(self) -> list[int]:
        return ForwardBackward(self.sources, self.targets).find_best_arcs(self.scores())


def _canonicalize_graph(graph: RawGraph) -> tuple[Arcs, Sequence[str]]:
    try:
        [arcs] = canonicalize_graphs(graph.arcs, np.array([0]), np.array([graph.end]))
    except GraphError as error:
        raise ValueError(f"Invalid lattice: {error}") from None
    return arcs, graph.tokens


def _check_range(name: str, value: Any, low: float, high: float) -> float:
    # scikit-learn's check_scalar would accept NaN.
    if not (isinstance(value, Real) and low <= float(value) <= high):
        raise ValueError(f"{name} must be from {low:g} to {high:g}. Got {value!r}.")
    return float(value)
