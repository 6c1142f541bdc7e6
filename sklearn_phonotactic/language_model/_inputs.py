"""Conversion of utterances or `NgramCounts` to counts of a single n-gram order."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from sklearn.utils import check_consistent_length

from .._utils.upstream import check_sample_weight
from .._utils.validation import check_groups, check_labels, require_all_classes
from ..feature_extraction._corpus import Corpus
from ..feature_extraction._expected_counts import ExpectedCounts
from ..feature_extraction._layout import POOLED_NAME
from ..feature_extraction._vocabulary import walk_ngrams

# In a class below MIN_CLASS_SIZE, utterances over MAX_UNSPLIT_LENGTH n-grams are split.
MIN_CLASS_SIZE, MAX_UNSPLIT_LENGTH = 10, 500
SEGMENT_LENGTHS = (10, 30, 10, 100, 30, 300)


class NgramBatch(NamedTuple):
    """Counts with a column for each row of ``ngrams``, which indexes ``tokens``."""

    counts: csr_array
    ngrams: NDArray
    tokens: list[str]
    is_sequential: bool = False  # Whether a row has one entry per position, in order.

    def remap_ngrams(self, token_ids: Mapping[str, int]) -> NDArray:
        """Return ``ngrams`` in ``token_ids``. Unknown tokens get ``len(token_ids)``."""
        new_ids = [token_ids.get(token, len(token_ids)) for token in self.tokens]
        return np.array(new_ids, np.int32)[self.ngrams]


def count_corpus(corpus: Corpus, order: int) -> NgramBatch:
    """Count all n-grams. Entries stay unsorted, which sparse products allow."""
    ngrams, _, indices = next(islice(walk_ngrams(corpus, order), order - 1, None))
    is_valid = (ngrams != len(corpus.tokens)).all(axis=1)  # Spans no two utterances.
    columns = np.where(is_valid, is_valid.cumsum() - 1, -1).take(indices)
    ngrams, columns = ngrams[is_valid], columns[columns >= 0]
    indptr = np.append(0, np.maximum(corpus.lengths - order + 1, 0).cumsum())
    shape = len(corpus.lengths), len(ngrams)
    counts = csr_array((np.ones(len(columns)), columns, indptr), shape)
    return NgramBatch(counts, ngrams, corpus.tokens, is_sequential=True)


def convert_counts(source: ExpectedCounts) -> NgramBatch:
    """Wrap counts of one order. A pooled successor becomes a regular token."""
    counts, ngrams, tokens, _ = source
    ngrams = np.where(ngrams < 0, len(tokens), ngrams)
    return NgramBatch(counts.astype(np.float64), ngrams, [*tokens, POOLED_NAME])


class MMITrainingData(NamedTuple):
    """The nonempty utterances of positive weight, and the n-grams that they contain."""

    counts: csr_array
    ngrams: NDArray
    tokens: list[str]
    classes: NDArray
    targets: NDArray  # (n_rows, n_classes): the weight, in the column of the class
    groups: NDArray | None
    source_rows: NDArray  # The row of X that each row comes from.


def check_training_data(
    batch: NgramBatch,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
    *,
    split_long: bool = False,
) -> MMITrainingData:
    """Validate the labels, drop unused rows and columns, and sort the n-grams."""
    classes, class_indices = check_labels(y)
    check_consistent_length(batch.counts, class_indices, groups)
    weights = check_sample_weight(
        sample_weight, class_indices, dtype=np.float64, ensure_non_negative=True
    )
    rows = np.flatnonzero((weights > 0) & (batch.counts.sum(axis=1) > 0))
    condition = f"with a positive weight and {batch.ngrams.shape[1]} or more tokens"
    remedy = "Put spaces between phones, lower the n-gram order, or add utterances."
    require_all_classes(classes, class_indices[rows], condition, remedy)
    counts = batch.counts[rows]
    if split_long and batch.is_sequential:
        counts, segment_rows = _split_long_utterances(counts, class_indices[rows])
        rows = rows[segment_rows]
    counts.sum_duplicates()
    columns = np.flatnonzero(counts.sum(axis=0))
    tokens = sorted(batch.tokens[i] for i in np.unique(batch.ngrams[columns]))
    ngrams = batch.remap_ngrams({token: i for i, token in enumerate(tokens)})
    columns = columns[np.lexsort(ngrams[columns].T)]  # The order of NgramIndex.
    targets = np.eye(len(classes))[class_indices[rows]] * weights[rows, None]
    groups = None if groups is None else check_groups(groups)[rows]
    return MMITrainingData(
        counts[:, columns], ngrams[columns], tokens, classes, targets, groups, rows
    )


def _split_long_utterances(
    counts: csr_array, class_indices: NDArray
) -> tuple[csr_array, NDArray]:
    """Split the long utterances of small classes. Also return each segment's row.

    One long text per class gives no held-out data, and no short lengths to fit γ on.
    """
    in_small_class = np.bincount(class_indices)[class_indices] < MIN_CLASS_SIZE
    is_long = np.diff(counts.indptr) > MAX_UNSPLIT_LENGTH
    boundaries = [counts.indptr]
    for row in np.flatnonzero(in_small_class & is_long):
        start, stop = counts.indptr[row : row + 2]
        lengths = np.resize(SEGMENT_LENGTHS, (stop - start) // min(SEGMENT_LENGTHS))
        offsets = start + lengths.cumsum()
        boundaries.append(offsets[offsets < stop])
    indptr = np.sort(np.concatenate(boundaries))
    shape = len(indptr) - 1, counts.shape[1]
    segments = csr_array((counts.data, counts.indices, indptr), shape)
    return segments, np.searchsorted(counts.indptr, indptr[:-1], "right") - 1
