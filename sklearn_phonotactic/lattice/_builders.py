"""Conversion of arc lists and n-best lists to arrays of arcs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import count
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.tokens import encode_utterances, list_samples, normalize_token
from ._graphs import EPSILON_LABEL, Arcs

PROBABILITY_SUM_ATOL = 0.01  # Allows for probabilities that were rounded in print.


class RawGraph(NamedTuple):
    """A graph that is not yet canonical. Node 0 is its start."""

    arcs: Arcs
    end: int  # The highest node.
    tokens: Sequence[str]


def build_arc_list_graph(
    arcs: Iterable[Sequence[Any]],
    start: Hashable,
    finals: Any,
    node_tokens: Mapping[Any, Any] | None,
) -> RawGraph:
    """Convert the arguments of `Lattice`, adding one end after the final nodes."""
    rows = [_check_arc(arc, index) for index, arc in enumerate(arcs)]
    start, final_scores = _find_terminals(rows, start, finals)
    new_start, end = object(), object()
    rows += [(node, end, None, 0, score) for node, score in final_scores.items()]
    if node_tokens:
        rows.insert(0, (new_start, start, None, 0, 0))
        rows, start = _move_tokens_to_arcs(rows, node_tokens), new_start
    node_ids = defaultdict(count(1).__next__, {start: 0, end: -1})
    token_ids = defaultdict(count().__next__, {None: EPSILON_LABEL})
    encoded = [(node_ids[row[0]], node_ids[row[1]], token_ids[row[2]]) for row in rows]
    sources, targets, labels = np.array(encoded, int).reshape(-1, 3).T
    scores = np.array([row[3:] for row in rows], float).reshape(-1, 2).T
    graph = Arcs(sources, targets % len(node_ids), labels, *scores)
    tokens = list(map(normalize_token, list(token_ids)[1:]))
    return RawGraph(graph, len(node_ids) - 1, tokens)


def _check_arc(arc: Sequence[Any], index: int) -> tuple[Any, ...]:
    is_arc = isinstance(arc, tuple | list) and 3 <= len(arc) <= 5
    if not (is_arc and all(isinstance(score, Real) for score in arc[3:])):
        raise ValueError(
            f"Arc {index} is {arc!r:.60}. It must be (source, target, token), "
            "optionally followed by an acoustic and a language-model score."
        )
    return (*arc, 0, 0)[:5]


def _find_terminals(
    rows: list[tuple[Any, ...]], start: Hashable, finals: Any
) -> tuple[Hashable, Mapping[Hashable, float]]:
    """Return the start node, and the score of each final node."""
    sources, targets = (dict.fromkeys(row[i] for row in rows) for i in (0, 1))
    if start is None:
        roots = [node for node in sources if node not in targets] if rows else [0]
        if len(roots) != 1:
            raise ValueError(
                f"{len(roots)} nodes have no incoming arc, so the graph has a cycle or "
                "no unique start node. Pass start=."
            )
        start = roots[0]
    nodes = {start: None} | targets | sources
    if finals is None:
        finals = [node for node in nodes if node not in sources]
    elif isinstance(finals, str) or not isinstance(finals, Iterable):
        finals = [finals]
    if not isinstance(finals, Mapping):
        finals = dict.fromkeys(finals, 0)
    if undefined := [node for node in finals if node not in nodes]:
        raise ValueError(f"The final node {undefined[0]!r} is on no arc.")
    return start, finals


def _move_tokens_to_arcs(
    rows: list[tuple[Any, ...]], node_tokens: Mapping[Any, Any]
) -> list[tuple[Any, ...]]:
    """Split each node that has a token into two nodes, joined by the token's arc."""
    entries = {node: object() for node in node_tokens}
    if undefined := entries.keys() - {node for row in rows for node in row[:2]}:
        raise ValueError(f"The node {undefined.pop()!r} of node_tokens is on no arc.")
    rows = [(row[0], entries.get(row[1], row[1]), *row[2:]) for row in rows]
    return rows + [(entries[n], n, token, 0, 0) for n, token in node_tokens.items()]


def build_nbest_graph(hypotheses: Iterable[Any], scores: ArrayLike | None) -> RawGraph:
    """Build one path per hypothesis, whose last arc is an epsilon with its score."""
    samples = list_samples(hypotheses)
    if scores is None and all(map(_is_text_score_pair, samples)):
        raise ValueError(
            "The hypotheses are (text, score) pairs. Pass the texts as hypotheses=, "
            "and their scores as scores=."
        )
    tokens, ids, lengths = encode_utterances(samples)
    scores = np.zeros(len(samples)) if scores is None else np.asarray(scores, float)
    if scores.shape != (len(samples),):
        raise ValueError(f"Got {len(samples)} hypotheses and {scores.size} scores.")
    if _is_probability_vector(scores):
        raise ValueError(
            "scores contains probabilities. Pass their logarithms. If they are "
            "logarithms already, subtract the maximum from each."
        )
    labels = np.insert(ids, lengths.cumsum(), EPSILON_LABEL)
    last_arcs, end = (lengths + 1).cumsum() - 1, len(labels)
    sources = np.arange(end)
    targets, acoustic = sources + 1, np.zeros(end)
    sources[last_arcs - lengths] = 0
    targets[last_arcs], acoustic[last_arcs] = end, scores
    arcs = Arcs(sources, targets, labels, acoustic, np.zeros(end))
    return RawGraph(arcs, end, tokens)


def _is_text_score_pair(sample: object) -> bool:
    match sample:
        case tuple([Iterable(), Real()]) | list([Iterable(), Real()]):
            return True
    return False


def _is_probability_vector(scores: NDArray) -> bool:
    # A truncated list sums to less than 1. With a 0, it could also be log scores.
    if not 0 <= scores.min() <= scores.max() <= 1:
        return False
    max_deficit = np.inf if scores.all() else PROBABILITY_SUM_ATOL
    return bool(-PROBABILITY_SUM_ATOL < 1 - scores.sum() < max_deficit)
