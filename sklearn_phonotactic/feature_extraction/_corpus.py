"""Token mapping and boundary tokens, applied to a batch of encoded utterances."""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._utils.errors import InputError, Parameter
from ._layout import POOLED_NAME

BOUNDARY_TOKENS = START, END = "<s>", "</s>"


def remap_tokens(
    tokens: Sequence[str], token_map: Mapping[str, str], ignore: Set[str]
) -> tuple[list[str], NDArray]:
    """Return the new sorted inventory, and each old token's index in it or -1."""
    mapped = {old: token_map.get(old, old) for old in tokens if old not in ignore}
    new_tokens = sorted(set(mapped.values()) - ignore)
    if POOLED_NAME in new_tokens:
        raise InputError(
            t"The token {POOLED_NAME!r} is reserved for the columns that pool pruned "
            t"n-grams. Rename it with {Parameter('token_map')}."
        )
    ids: dict[str | None, int] = {token: i for i, token in enumerate(new_tokens)}
    return new_tokens, np.array([ids.get(mapped.get(t), -1) for t in tokens], np.int32)


def has_boundary_tokens(tokens: Collection[str]) -> bool:
    """Return whether an inventory contains ``<s>`` or ``</s>``."""
    return START in tokens or END in tokens


def add_boundary_tokens(tokens: Sequence[str]) -> tuple[list[str], NDArray]:
    """Return the sorted inventory with ``<s>`` and ``</s>``, and the new indices.

    Boundary tokens in ``tokens`` get the index -1, so that they are not duplicated.
    """
    new_tokens, ids = remap_tokens([*tokens, *BOUNDARY_TOKENS], {}, set())
    return new_tokens, np.where(np.isin(ids[:-2], ids[-2:]), np.int32(-1), ids[:-2])


def find_boundary_ids(tokens: list[str]) -> NDArray:
    """Return the indices of ``<s>`` and ``</s>``."""
    return np.array([tokens.index(START), tokens.index(END)], np.int32)


def split_into_blocks(sizes: NDArray, block_size: int) -> list[range]:
    """Return consecutive index ranges whose ``sizes`` sum to about ``block_size``."""
    ends = sizes.cumsum()
    splits = np.searchsorted(ends, np.arange(block_size, ends[-1], block_size)) + 1
    return list(starmap(range, pairwise(sorted({0, *splits.tolist(), len(ends)}))))


@dataclass(frozen=True)
class Corpus:
    """Concatenated utterances with the given ``lengths``. ``ids`` index ``tokens``."""

    tokens: list[str]
    ids: NDArray
    lengths: NDArray

    def remap_ids(self, tokens: list[str], new_ids: NDArray) -> Corpus:
        """Replace each id ``i`` by ``new_ids[i]``, or remove it if that is -1."""
        ids, lengths = new_ids.take(self.ids), self.lengths
        if (new_ids < 0).any():
            removed_before = np.searchsorted(np.flatnonzero(ids < 0), lengths.cumsum())
            ids, lengths = ids[ids >= 0], lengths - np.diff(removed_before, prepend=0)
        return Corpus(tokens, ids, lengths)

    def add_boundaries(self) -> Corpus:
        """Insert ``<s>`` before and ``</s>`` after each nonempty utterance."""
        corpus = self.remap_ids(*add_boundary_tokens(self.tokens))
        is_nonempty = corpus.lengths > 0
        ends = corpus.lengths.cumsum()[is_nonempty]
        positions = np.column_stack([ends - corpus.lengths[is_nonempty], ends]).ravel()
        boundary_ids = np.tile(find_boundary_ids(corpus.tokens), len(ends))
        ids = np.insert(corpus.ids, positions, boundary_ids)
        return Corpus(corpus.tokens, ids, corpus.lengths + 2 * is_nonempty)

    def count_tokens(self) -> csr_array:
        """Return counts of shape (n_utterances, n_tokens), with duplicate entries."""
        entries = np.ones(len(self.ids)), self.ids, np.append(0, self.lengths.cumsum())
        return csr_array(entries, (len(self.lengths), len(self.tokens)))
