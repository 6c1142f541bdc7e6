"""Extraction of a contiguous segment from a token sequence or a lattice."""

from typing import Any

import numpy as np

from ._forward_backward import find_cut_nodes
from ._graphs import EPSILON_LABEL, Arcs
from ._lattice import Lattice

MAX_RELATIVE_LENGTH_ERROR = 0.5  # Keeping alternatives matters more than the length.


def crop_utterance(utterance: Any, position: float, fraction: float) -> Any:
    """Return about ``fraction`` of an utterance, at a ``position`` from 0 to 1."""
    if isinstance(utterance, Lattice):
        return _crop_lattice(utterance, position, fraction)
    tokens = utterance.split() if isinstance(utterance, str) else list(utterance)
    offset, size = _locate_segment(len(tokens), position, fraction)
    return tokens[offset : offset + size]


def _locate_segment(length: int, position: float, fraction: float) -> tuple[int, int]:
    size = max(round(fraction * length), 1)
    return round(position * (length - size)), size


def _crop_lattice(lattice: Lattice, position: float, fraction: float) -> Any:
    """Crop at cut nodes or, if none gives a suitable length, crop the best path."""
    arcs = lattice._get_arcs()
    best = arcs.select_rows(np.array(lattice._find_best_arcs()))
    best = best.select_rows(best.labels != EPSILON_LABEL)
    cut_nodes = np.flatnonzero(find_cut_nodes(arcs.sources, arcs.targets))
    cut_offsets = best.sources.searchsorted(cut_nodes)  # In tokens of the best path.
    offset, size = _locate_segment(len(best.labels), position, fraction)
    first_cut = np.abs(cut_offsets - offset).argmin()
    errors = np.abs(cut_offsets - cut_offsets[first_cut] - size)
    if errors.min() > MAX_RELATIVE_LENGTH_ERROR * size:
        return [lattice.tokens[i] for i in best.labels[offset : offset + size]]
    start, end = cut_nodes[[first_cut, errors.argmin()]].tolist()
    arcs = arcs.select_rows((start <= arcs.sources) & (arcs.sources < end))
    arcs = Arcs(arcs.sources - start, arcs.targets - start, *arcs[2:])
    return Lattice._from_arcs(arcs, lattice.tokens).reweight(*lattice._get_weights())
