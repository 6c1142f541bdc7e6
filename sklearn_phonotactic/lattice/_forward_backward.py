"""The forward-backward and Viterbi algorithms, vectorized over many lattices."""

from itertools import pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from .._utils.arrays import concatenate_ranges


def find_cut_nodes(sources: NDArray, targets: NDArray) -> NDArray:
    """Return a mask of the nodes that are on every path, because no arc skips them."""
    degrees = np.bincount(sources, minlength=int(targets[-1]) + 1)
    max_targets = np.pad(np.maximum.accumulate(targets), (1, 0))
    return max_targets.take(degrees.cumsum() - degrees) <= np.arange(len(degrees))


class ForwardBackward:
    """A schedule whose every step processes one node of each section of each lattice.

    Cut nodes divide a lattice into sections with independent posteriors. So a long
    lattice takes few steps, and scores accumulate only within a section. ``sources``
    and ``targets`` are those of canonical graphs with consecutive node numbers.
    """

    def __init__(self, sources: NDArray, targets: NDArray) -> None:
        n_nodes = int(targets[-1]) + 1
        self.out_degrees = np.bincount(sources, minlength=n_nodes)
        first_arcs = self.out_degrees.cumsum() - self.out_degrees
        nodes = np.arange(n_nodes)
        self._is_cut = find_cut_nodes(sources, targets)

        # A node's step is its distance in node numbers to the next cut node.
        cut_nodes = np.flatnonzero(self._is_cut)
        steps = np.repeat(cut_nodes[1:], np.diff(cut_nodes)) - nodes[:-1]
        nonfinal_nodes = np.flatnonzero(self.out_degrees)
        steps = steps.take(nonfinal_nodes).astype(np.min_scalar_type(steps.max()))
        # The following arrays are sorted by step.
        self._nodes = nonfinal_nodes.take(np.argsort(steps, kind="stable"))
        self._degrees = self.out_degrees.take(self._nodes)
        arc_offsets = np.append(0, self._degrees.cumsum())
        self._first_arcs = arc_offsets[:-1]
        self._arcs = concatenate_ranges(first_arcs.take(self._nodes), self._degrees)
        self._sources = np.repeat(self._nodes, self._degrees)
        # One sink node replaces the end of every section.
        self._targets = np.where(self._is_cut, n_nodes, nodes)[targets[self._arcs]]

        step_sizes = np.bincount(steps)[1:]
        node_bounds = np.append(0, step_sizes.cumsum())
        arc_bounds = arc_offsets[node_bounds]
        self._offsets_in_step = self._first_arcs - arc_bounds[:-1].repeat(step_sizes)
        self._node_slices = list(starmap(slice, pairwise(node_bounds.tolist())))
        self._arc_slices = list(starmap(slice, pairwise(arc_bounds.tolist())))

    def compute_posteriors(self, scores: NDArray) -> tuple[NDArray, NDArray]:
        """Return each arc's probability given its source, and each node's posterior."""
        probs = np.exp(self._run_backward_pass(scores, np.logaddexp))
        # Renormalize, because very large scores have large rounding errors.
        probs /= np.repeat(np.add.reduceat(probs, self._first_arcs), self._degrees)
        node_posteriors = np.append(self._is_cut, 0.0)
        for arcs in reversed(self._arc_slices):
            arc_posteriors = node_posteriors.take(self._sources[arcs]) * probs[arcs]
            np.add.at(node_posteriors, self._targets[arcs], arc_posteriors)
        transition_probs = np.empty_like(probs)
        transition_probs[self._arcs] = probs
        return transition_probs, node_posteriors[:-1]

    def find_best_arcs(self, scores: NDArray) -> list[int]:
        """Return the arc indices of the first lattice's best path."""
        best = np.flatnonzero(self._run_backward_pass(scores, np.maximum) == 0)[::-1]
        best_arc_by_node = np.full(len(self.out_degrees), -1)
        best_arc_by_node[self._sources[best]] = best
        cuts, sink = np.flatnonzero(self._is_cut), len(self.out_degrees)
        path, node = [], 0
        while (arc := best_arc_by_node[node]) >= 0:
            path.append(int(self._arcs[arc]))
            target = self._targets[arc]
            node = int(cuts[cuts.searchsorted(node + 1)] if target == sink else target)
        return path

    def _run_backward_pass(self, scores: NDArray, combine: np.ufunc) -> NDArray:
        """Return ``score + backward[target] - backward[source]`` for each arc."""
        scores = scores.take(self._arcs)
        backward = np.zeros(len(self.out_degrees) + 1)
        for nodes, arcs in zip(self._node_slices, self._arc_slices, strict=True):
            totals, offsets = scores[arcs], self._offsets_in_step[nodes]
            totals += backward.take(self._targets[arcs])  # This updates scores.
            backward[self._nodes[nodes]] = combine.reduceat(totals, offsets)
        return scores - backward.take(self._sources)
