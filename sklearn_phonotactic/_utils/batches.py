"""Prediction for any number of utterances in bounded memory."""

from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from typing import Any

from scipy.sparse import issparse

from .errors import InputError
from .partitions import ShardedInput
from .tokens import UtteranceError, list_samples

BATCH_SIZE = 4096


def map_batches[Result](function: Callable[[Any], Result], X: Any) -> list[Result]:
    """Apply ``function`` to each batch of `iter_batches`."""
    return list(imap_batches(function, X))


def imap_batches[Result](function: Callable[[Any], Result], X: Any) -> Iterator[Result]:
    """Yield the results of `map_batches` one at a time."""
    offset = 0
    for batch in iter_batches(X):
        try:
            yield function(batch)
        except UtteranceError as error:
            raise UtteranceError(offset + error.index, error.problem) from None
        except ValueError as error:
            if not offset:
                raise
            raise InputError(t"After the first {offset} utterances: {error}") from error
        offset += batch.shape[0] if issparse(batch) else len(batch)


def iter_batches(X: Any) -> Iterator[Any]:
    """Yield batches of `BATCH_SIZE` utterances, without exhausting a generator.

    The remainder joins the previous batch, because ``min_known`` applies to a whole
    batch, and could reject one that has a single atypical utterance.
    """
    if isinstance(X, ShardedInput):
        for matrix in X.matrices():
            yield from iter_batches(matrix)
    elif issparse(X):
        boundaries = range(BATCH_SIZE, X.shape[0] - BATCH_SIZE, BATCH_SIZE)
        for start, stop in pairwise([0, *boundaries, X.shape[0]]):
            yield X[start:stop] if boundaries else X
    else:
        samples = X if isinstance(X, Iterator) else iter(list_samples(X))
        batch = list_samples(islice(samples, BATCH_SIZE))
        while len(next_batch := list(islice(samples, BATCH_SIZE))) == BATCH_SIZE:
            yield batch
            batch = next_batch
        yield batch + next_batch
