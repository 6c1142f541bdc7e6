"""Conversion of a CTC model's output to an array of arcs."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax

from .._utils.arrays import concatenate_ranges
from .._utils.errors import InputError, Parameter
from .._utils.tokens import TAG_PATTERN, normalize_token
from ._builders import PROBABILITY_SUM_ATOL, RawGraph
from ._graphs import EPSILON_LABEL, MAX_ARCS, Arcs

# Each further nat about doubles the n-grams of an utterance. See docs/lattices.md.
DEFAULT_BEAM = 3.0
BLANK_PATTERN = re.compile(r"(?i)[<\[](blank|blk|b|pad|ctc|ctc_blank)[>\]]|blank")
# These name the blank only in the first or the last column. fairseq's is <s>.
AMBIGUOUS_BLANK_NAMES = "", "_", "-", "ε", "ϵ", "∅", "<eps>", "<epsilon>", "<s>"
DISAMBIGUATION_PATTERN = re.compile(r"#\d+")
# Whatever its name, the blank is the best label of far more frames than any token, and
# it recurs between the tokens.
MIN_BLANK_FRACTION, MIN_BLANK_RATIO, MIN_BLANK_RUNS = 1 / 3, 3, 4


def build_ctc_graph(
    log_probs: ArrayLike, tokens: Any, blank: int | str | None, beam: float
) -> RawGraph:
    """Validate the arguments of `Lattice.from_ctc`, and build the graph."""
    if not beam >= 0:
        raise ValueError(f"beam must not be negative. Got {beam}.")
    log_probs = np.asarray(log_probs, float)
    tokens = _list_column_tokens(tokens, log_probs.shape)
    log_probs = _normalize_frames(log_probs)
    blank = _find_blank_column(log_probs, tokens, blank)
    return expand_frames(log_probs, tokens, blank, beam)


def expand_frames(
    log_probs: NDArray, tokens: list[Any], blank: int, beam: float
) -> RawGraph:
    """Build one node per frame and label, with epsilons for blanks and repeats."""
    in_beam = log_probs >= log_probs.max(axis=1, keepdims=True) - beam
    frames, columns = np.nonzero(in_beam & np.isfinite(log_probs))
    # np.pad adds the start node and the end node.
    node_scores = np.pad(log_probs[frames, columns], 1)
    node_labels = np.pad(columns, 1, constant_values=blank)
    frame_sizes = np.pad(np.bincount(frames), 1, constant_values=1)

    degrees = np.repeat(frame_sizes[1:], frame_sizes[:-1])
    if (n_arcs := degrees.sum()) > MAX_ARCS:
        raise ValueError(
            f"log_probs needs {n_arcs:,} arcs, and the limit is {MAX_ARCS:,}. Lower "
            "beam, or split the utterance."
        )
    sources = np.repeat(np.arange(len(degrees)), degrees)
    first_targets = np.repeat(frame_sizes.cumsum()[:-1], frame_sizes[:-1])
    targets = concatenate_ranges(first_targets, degrees)
    labels = node_labels[targets]
    labels[(labels == blank) | (labels == node_labels[sources])] = EPSILON_LABEL
    arcs = Arcs(sources, targets, labels, node_scores[targets], np.zeros(n_arcs))
    tokens = [normalize_token("_" if i == blank else t) for i, t in enumerate(tokens)]
    return RawGraph(arcs, targets[-1], tokens)


def _list_column_tokens(tokens: Any, shape: tuple[int, ...]) -> list[Any]:
    """Return the token of each column of a matrix of the given ``shape``."""
    if isinstance(tokens, Mapping):
        pairs = list(tokens.items())
        if all(isinstance(column, Integral) for _, column in pairs):
            pairs = [(column, token) for token, column in pairs]
        by_column = dict(pairs)
        if by_column.keys() != set(range(len(pairs))):
            raise ValueError("tokens must number the columns from 0, without gaps.")
        tokens = [by_column[column] for column in range(len(pairs))]
        # Symbol tables and tokenizers append symbols that the model has no output for.
        if len(shape) == 2 and all(
            TAG_PATTERN.fullmatch(name) or DISAMBIGUATION_PATTERN.fullmatch(name)
            for name in map(str, tokens[shape[1] :])
        ):
            tokens = tokens[: shape[1]]
    tokens = list(tokens)
    if len(shape) != 2 or shape[1] != len(tokens) or not tokens:
        raise ValueError(
            f"log_probs has shape {shape}. It must be (n_frames, {len(tokens)}) for "
            "one utterance, and tokens must name every column, including the blank."
        )
    return tokens


def _normalize_frames(log_probs: NDArray) -> NDArray:
    """Return the log posteriors of the frames that are not padding."""
    frames = log_probs[(log_probs != log_probs[:, :1]).any(axis=1)]
    if not np.isfinite(frames.max(axis=1)).all():
        raise ValueError("A frame of log_probs contains NaN or +inf.")
    if not len(frames):
        return frames
    if frames.min() >= 0 and np.allclose(frames.sum(1), 1, atol=PROBABILITY_SUM_ATOL):
        raise ValueError("log_probs contains probabilities. Pass their logarithms.")
    return log_softmax(frames, axis=1)


def _find_blank_column(
    log_probs: NDArray, tokens: list[Any], blank: int | str | None
) -> int:
    """Return the blank's index, unless the names or the frames contradict ``blank``."""
    named = [i for i, token in enumerate(tokens) if BLANK_PATTERN.fullmatch(str(token))]
    edges = 0, len(tokens) - 1
    candidates = named + [i for i in edges if tokens[i] in AMBIGUOUS_BLANK_NAMES]

    def select_most_probable(columns: list[int]) -> int:
        return columns[np.exp(log_probs[:, columns]).sum(axis=0).argmax()]

    if blank is None:
        column = select_most_probable(candidates if named else [*candidates, 0])
    elif isinstance(blank, str) and blank in tokens:
        column = tokens.index(blank)
    elif isinstance(blank, Integral) and -len(tokens) <= int(blank) < len(tokens):
        column = int(blank) % len(tokens)
    else:
        raise ValueError(
            f"blank must be the index or the name of one of the {len(tokens)} "
            f"columns. Got {blank!r}."
        )

    best_labels = log_probs.argmax(axis=1)
    expected = _infer_blank_column(best_labels, column, candidates, len(tokens))
    is_by_index = isinstance(blank, Integral)
    if expected == column and is_by_index and named and column not in candidates:
        expected = select_most_probable(candidates)
    if expected != column:
        n_frames = np.count_nonzero(best_labels == expected)
        value = tokens[expected] if isinstance(tokens[expected], str) else expected
        raise InputError(
            t"The blank seems to be {tokens[expected]!r} in column {expected}, the "
            t"best label of {n_frames} of {len(log_probs)} frames, and not "
            t"{tokens[column]!r} in column {column}. Check the order of "
            t"{Parameter('tokens')}, and pass {Parameter('blank', value)}."
        )
    return column


def _infer_blank_column(
    best_labels: NDArray, column: int, candidates: list[int], n_columns: int
) -> int:
    """Return another column if the frames show it to be the blank, else ``column``.

    ``candidates`` are the columns that have the name of a blank.
    """
    frame_counts = np.bincount(best_labels, minlength=max(n_columns, 2))
    run_labels = best_labels[np.diff(best_labels, prepend=-1) != 0]
    run_counts = np.bincount(run_labels, minlength=len(frame_counts))
    second, first = np.argsort(frame_counts, kind="stable")[-2:].tolist()
    # A short utterance has few blank frames, but has them around each of its tokens.
    is_separator = (
        first in (0, n_columns - 1)
        and 2 * run_counts[first] > len(run_labels)
        and np.count_nonzero(run_counts) >= MIN_BLANK_RUNS
    )
    is_dominant = frame_counts[first] > MIN_BLANK_RATIO * frame_counts[second]
    if (
        frame_counts[first] > MIN_BLANK_FRACTION * len(best_labels)
        and (is_dominant or is_separator)
        and run_counts[first] >= max(MIN_BLANK_RUNS, 2 * int(run_counts[column]))
    ):
        return first
    if column in candidates and not frame_counts[column]:  # Such as fairseq's <pad>.
        return max([column, *candidates], key=frame_counts.__getitem__)
    return column
