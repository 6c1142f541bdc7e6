"""Selection of the columns: from a corpus, by pruning, or from a fixed vocabulary."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.arrays import find_unique
from .._utils.tokens import normalize_token
from ._corpus import Corpus
from ._layout import (
    PADDING,
    POOLED,
    POOLED_NAME,
    NgramLayout,
    compute_history_ids,
    compute_orders,
)


class UniqueNgrams(NamedTuple):
    """The distinct n-grams of one order in a corpus."""

    ngrams: NDArray  # (n_ngrams, max_order), padded
    counts: NDArray  # (n_ngrams,)
    inverse_indices: NDArray  # The n-gram that starts at each position.


def walk_ngrams(corpus: Corpus, max_order: int) -> Iterator[UniqueNgrams]:
    """Yield the n-grams of the orders 1 to ``max_order``.

    The separator ``len(corpus.tokens)`` is inserted after each utterance, and occurs in
    some n-grams. Keys extend the previous order's indices, so they cannot overflow.
    """
    separator = len(corpus.tokens)
    ids = np.insert(corpus.ids, corpus.lengths.cumsum(), separator)
    inverse = np.zeros(len(ids), np.int32)
    ngrams = np.full((1, max_order), PADDING, np.int32)
    for depth in range(max_order):
        keys = np.multiply(inverse[: len(ids[depth:])], separator + 1, dtype=np.int64)
        keys += ids[depth:]
        unique_keys, inverse, counts = find_unique(keys)
        prefixes, last_ids = np.divmod(unique_keys, separator + 1)
        ngrams = ngrams[prefixes]
        ngrams[:, depth] = last_ids
        yield UniqueNgrams(ngrams, counts, inverse)


def find_ngrams(corpus: Corpus, low: int, high: int) -> tuple[NDArray, NDArray]:
    """Return the corpus's n-grams, padded and sorted by order, and their counts."""
    ngrams, counts = [], []
    for level in islice(walk_ngrams(corpus, high), low - 1, None):
        within_utterance = (level.ngrams != len(corpus.tokens)).all(axis=1)
        ngrams.append(level.ngrams[within_utterance])
        counts.append(level.counts[within_utterance])
    return np.concatenate(ngrams), np.concatenate(counts)


def prune_ngrams(
    ngrams: NDArray, counts: NDArray, min_count: float, max_features: int | None
) -> NDArray:
    """Return the most frequent n-grams, and a pool for each partly pruned history."""
    histories = compute_history_ids(ngrams)
    ranking = np.argsort(-counts, kind="stable")
    n_kept = np.count_nonzero(counts >= min_count)
    if max_features is not None:
        # A history's first n-gram adds the pooled column, and its last one removes it.
        ranked = histories[ranking]
        added_columns = np.ones(len(ranked), np.int64)
        added_columns[np.unique(ranked, return_index=True)[1]] += 1
        added_columns[::-1][np.unique(ranked[::-1], return_index=True)[1]] -= 1
        n_kept = min(n_kept, np.count_nonzero(added_columns.cumsum() <= max_features))
    kept, pruned = np.sort(ranking[:n_kept]), ranking[n_kept:]

    pruned = pruned[np.isin(histories[pruned], histories[kept])]
    pooled = np.sort(pruned[np.unique(histories[pruned], return_index=True)[1]])
    pools = ngrams[pooled]
    pools[np.arange(len(pools)), compute_orders(pools) - 1] = POOLED
    # Each pool follows the last kept n-gram of its history.
    history_starts = np.unique(histories, return_index=True)[1][histories]
    indices = np.searchsorted(history_starts[kept], history_starts[pooled], "right")
    return np.insert(ngrams[kept], indices, pools, axis=0)


def parse_vocabulary(
    vocabulary: Iterable[Any], corpus_tokens: Iterable[str], low: int, high: int
) -> NgramLayout:
    """Return the layout of ``vocabulary``, over its tokens and ``corpus_tokens``."""
    if isinstance(vocabulary, Mapping):
        if sorted(vocabulary.values()) != list(range(len(vocabulary))):
            raise ValueError(
                "A vocabulary given as a dict must number its columns from 0 without "
                "gaps or repeats. Renumber them, or pass a list of n-grams."
            )
        vocabulary = sorted(vocabulary, key=vocabulary.__getitem__)
    elif isinstance(vocabulary, set | frozenset):
        vocabulary = sorted(vocabulary, key=str)
    entries = [_parse_entry(entry, low, high) for entry in vocabulary]
    if not entries:
        raise ValueError("vocabulary is empty. List some n-grams, or pass None.")
    entry, count = Counter(entries).most_common(1)[0]
    if count > 1:
        raise ValueError(f"vocabulary lists {' '.join(entry)!r} twice. Remove one.")
    tokens = sorted(set(corpus_tokens).union(*entries) - {POOLED_NAME})
    ids = {token: i for i, token in enumerate(tokens)} | {POOLED_NAME: POOLED}
    padded = [[*map(ids.get, e)] + [PADDING] * (high - len(e)) for e in entries]
    return NgramLayout(tokens, np.array(padded, np.int32))


def _parse_entry(entry: Any, low: int, high: int) -> tuple[str, ...]:
    entry = entry.split() if isinstance(entry, str) else entry
    tokens = entry if isinstance(entry, Iterable) else [entry]
    ngram = tuple(map(normalize_token, tokens))
    if not low <= len(ngram) <= high:
        raise ValueError(
            f"The vocabulary entry {' '.join(ngram)!r} has {len(ngram)} tokens, "
            f"outside ngram_range={(low, high)}. Widen the range, or remove the entry."
        )
    if POOLED_NAME in ngram[:-1]:
        raise ValueError(
            f"The vocabulary entry {' '.join(ngram)!r} has {POOLED_NAME} in its "
            "history. It can only be the last token."
        )
    return ngram
