"""The scores of SLF lattices, combined as in SRILM's ``HTKLattice.cc``.

A link's score is the sum of its `SCALES` fields, each times its scale, plus
``wdpenalty`` if it has a word. A link without a field takes it from its end node.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..lattice._lattice import MAX_WEIGHT
from ._line_table import Column
from ._slf_fields import ABSENT, SCALES, TRUNCATION_ADVICE, SlfTable

SRILM_NON_WORDS = "<s>", "</s>", "-pau-"  # They have no word penalty.


class Topology(NamedTuple):
    """The arcs of all lattices, each of which has an added start and end node.

    The links come first, then the arcs from the added starts, then those to the ends.
    """

    sources: NDArray
    targets: NDArray
    arc_rows: NDArray  # ABSENT for an added arc.
    node_rows: NDArray  # ABSENT for a node without an I= line.
    starts: NDArray
    ends: NDArray

    def gather_values(
        self, table: SlfTable, column: Column, default: float
    ) -> tuple[NDArray, NDArray]:
        """Return the value of ``column`` on each arc's own line and on its target's."""
        # The extra element is at index ABSENT.
        values = np.full(len(table.line_numbers) + 1, default, column.values.dtype)
        values[column.rows] = column.values
        return values.take(self.arc_rows), values.take(self.node_rows).take(
            self.targets
        )


class Scores(NamedTuple):
    """The arcs' scores, and the arguments of `Lattice.reweight` for each lattice."""

    acoustic: NDArray
    language: NDArray
    weights: NDArray


def compute_scores(
    table: SlfTable, topology: Topology, labels: NDArray, tokens: list[str]
) -> Scores:
    """Return natural logarithms. The language score includes all but ``a=``."""
    added_arcs = np.tile(np.arange(table.n_lattices, dtype=np.int32), 2)
    lattices = np.append(table.row_lattices.take(table.link_rows), added_arcs)
    has_lm_scores, has_scores = table.has_field("l", "n"), table.has_field(*SCALES)
    base = table.get_header_values("base", np.e)
    problem = "base= must be the base of a logarithm, or 0 for linear likelihoods."
    table.reject_lattices(~(base >= 0) | (base == 1) | np.isinf(base), problem)
    acscale, lmscale, penalty = _get_weights(table, base)

    def compute_field_scores(name: str, scale: NDArray) -> NDArray:
        if not len((column := table.columns.pop(name, Column())).rows):
            return np.zeros(len(lattices))
        problem = "a score is NaN, so it is not a log-likelihood."
        table.reject_rows(column.rows[np.isnan(column.values)], problem)
        if (base != np.e).any():
            column_base = base[table.row_lattices[column.rows]]
            problem = "{} is negative, but base=0 declares linear likelihoods."
            table.reject_values(
                column, (column_base == 0) & (column.values < 0), problem
            )
            column = Column(column.rows, _convert_to_nats(column.values, column_base))
        scores, node_scores = topology.gather_values(table, column, np.nan)
        np.copyto(scores, node_scores, where=np.isnan(scores))
        scores[np.isnan(scores)] = 0
        if not scale.all():  # A scale of 0 disables an infinite score too.
            scores[np.isinf(scores) & (scale == 0)[lattices]] = 0
        return scores

    acoustic = compute_field_scores("a", acscale)
    language = compute_field_scores("l", lmscale)
    other = np.zeros(len(lattices))
    for name, (scale_name, default) in SCALES.items():
        if len(table.columns[name].rows):
            scale = table.get_header_values(scale_name, float(default))
            other += compute_field_scores(name, scale) * scale[lattices]
    if (srilm_penalty := penalty * table.is_from_srilm()).any():
        is_non_word = np.array([*(token in SRILM_NON_WORDS for token in tokens), False])
        other -= is_non_word[labels] * srilm_penalty[lattices]
    divisor = np.where(lmscale == 0, 1, lmscale)
    if other.any():
        # With lmscale=0, the other scores replace l=, so that their weight can be 1.
        is_replaced = (lmscale == 0) & (np.bincount(lattices, other != 0) > 0)
        language[is_replaced[lattices]] = 0
        language += other / divisor[lattices]
        lmscale[is_replaced] = 1

    weights = np.column_stack([acscale, lmscale, penalty])
    uses_posteriors = table.has_field("p") & ~has_lm_scores
    # SRILM computes p= from the scores divided by amscale=.
    amscale = table.get_header_values("amscale", 0.0)
    is_recomputable = uses_posteriors & has_scores & (amscale > 0)
    weights /= np.where(is_recomputable, amscale, divisor)[:, None]
    table.reject_lattices(
        (weights[:, :2] < 0).any(1)
        | (divisor < 0)
        | ~(abs(weights) <= MAX_WEIGHT).all(1),
        "the header's weights must be finite, and acscale= and lmscale= not negative.",
    )
    if uses_posteriors.any():
        is_used = uses_posteriors[lattices]
        log_probs = _convert_posteriors(
            table, topology, is_used, ~is_recomputable[lattices]
        )
        is_unknown = np.isnan(log_probs) & is_used
        table.reject_rows(
            topology.arc_rows[is_unknown & ~has_scores[lattices]],
            f"the link has alternatives, but no p= and no score. {TRUNCATION_ADVICE}",
        )
        uses_posteriors[lattices[is_unknown]] = False
        np.copyto(language, log_probs, where=uses_posteriors[lattices])
        weights[uses_posteriors] = 0, 1, 0
    return Scores(acoustic, language, weights)


def _convert_to_nats(values: NDArray, base: NDArray) -> NDArray:
    return np.where(base == 0, np.log(values), values * np.log(base))


def _get_weights(table: SlfTable, base: NDArray) -> list[NDArray]:
    """Return each lattice's ``acscale=``, ``lmscale=`` and ``wdpenalty=`` in nats."""
    penalty = table.get_header_values("wdpenalty", 0.0)
    # HTK writes the penalty in nats, and SRILM in the base of the scores.
    has_base = table.is_from_srilm() & (penalty != 0)
    penalty = np.where(has_base, _convert_to_nats(penalty, base), penalty)
    return [*(table.get_header_values(n, 1.0) for n in ("acscale", "lmscale")), penalty]


def _convert_posteriors(
    table: SlfTable, topology: Topology, is_used: NDArray, can_infer: NDArray
) -> NDArray:
    """Convert ``p=`` to log transition probabilities, with NaN where it is too sparse.

    SRILM writes ``p=`` on all nodes, but only on some links. If ``can_infer``, the one
    link of a node that lacks it gets the remainder. That loses small posteriors to
    rounding, so it is the last resort.
    """
    sources, targets, rows, node_rows, starts, _ = topology
    column = table.columns.pop("p")
    values = np.full(len(table.line_numbers) + 1, np.nan)
    values[column.rows] = column.values
    posteriors = values[rows]
    is_invalid = np.isin(column.rows, rows[is_used]) & ~(column.values >= 0)
    table.reject_values(
        column, is_invalid | np.isinf(column.values), "{} is not a posterior."
    )
    is_link, n_nodes = rows != ABSENT, len(node_rows)
    has_alternatives = is_link & (np.bincount(sources, is_link) > 1)[sources]

    if (np.isnan(posteriors) & has_alternatives & is_used & can_infer).any():
        node_posteriors = values[node_rows]
        node_posteriors[targets[np.isin(sources, starts)]] = 1
        for nodes in targets, sources:
            is_missing = np.isnan(posteriors)
            remainders = node_posteriors - np.bincount(
                nodes, np.nan_to_num(posteriors), n_nodes
            )
            is_missing &= can_infer & (np.bincount(nodes, is_missing) == 1)[nodes]
            posteriors[is_missing] = remainders[nodes[is_missing]].clip(0)

    totals = np.bincount(sources, np.where(is_link, posteriors, 0)).take(sources)
    # Other totals over 1 are accepted: rounding errors accumulate in long recordings.
    table.reject_rows(
        rows[is_used & is_link & (posteriors == 1) & (totals >= 2)],
        "this link has p=1 although it has alternatives, so the p= values are not "
        "posteriors. With pocketsphinx, call hyp() before get_lattice().",
    )
    log_probs = np.log(posteriors / np.where(totals > 0, totals, 1))
    return np.where(has_alternatives, log_probs, 0)
