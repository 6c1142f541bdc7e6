"""Validation and integer encoding of tokens and of batches of utterances."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from .arrays import find_unique
from .errors import InputError, Message, Parameter
from .partitions import ShardedInput

BYTE_ORDER_MARK = "\ufeff"  # Decoding a file as plain UTF-8 leaves it on a token.
MAX_TOKENS = 1_000_000  # Each distinct token takes one Unicode code point.
SPACE_TOKEN = "<space>"  # A run of whitespace, for analyzer="char".
TAG_PATTERN = re.compile(r"<.+>|\[.+\]|\+.+\+")  # Such as <unk>, [noise] and +SPN+.
COUNTS_ADVICE = (
    "Pass counts as the sparse NgramCounts that NgramCountVectorizer returns, which "
    "has the n-gram of each column, or pass the utterances that were counted."
)


class UtteranceError(InputError):
    """A ``problem`` of the utterance at ``index`` in the input."""

    def __init__(self, index: int, problem: Message) -> None:
        super().__init__(t"Utterance {index}: {problem}")
        self.index, self.problem = index, problem


@runtime_checkable
class _LatticeLike(Protocol):
    def best_path(self) -> list[str]: ...


@runtime_checkable
class _ArrayLike(Protocol):
    def tolist(self) -> Any: ...


@runtime_checkable
class _DataFrameLike(Protocol):
    columns: Any


class EncodedUtterances(NamedTuple):
    """Concatenated utterances, as indices into a list of tokens."""

    tokens: list[str]
    ids: NDArray  # (lengths.sum(),)
    lengths: NDArray  # (n_utterances,)


def normalize_token(token: object) -> str:
    """Return the canonical string under which a string or an integer is counted."""
    if isinstance(token, Integral):
        return str(int(token))
    if not isinstance(token, str):
        raise ValueError(
            "a lattice is not a token. If these are (id, lattice) pairs, pass only the "
            "lattices, or use io.align."
            if isinstance(token, _LatticeLike)
            else f"{token!r} is not a token: it is a {type(token).__name__}. Tokens "
            "are strings or integers, and cannot be counts, scores or missing values."
        )
    if len(token) != 1 and token.split() != [token]:
        raise ValueError(
            f"{token[:40]!r} is not a token: it is empty or contains whitespace. "
            "Pass an utterance as one string, or split it with str.split()."
        )
    return unicodedata.normalize("NFC", str(token).lstrip(BYTE_ORDER_MARK) or token)


def list_samples(X: Any) -> list[Any]:
    """Return a batch of utterances as a list, or raise ``ValueError``."""
    remedy = None
    if isinstance(X, str | bytes):
        remedy = "For one utterance, pass [utterance]."
    elif isinstance(X, Mapping):
        remedy = "Pass list(X.values())."
    elif isinstance(X, ShardedInput):
        remedy = "This estimator takes it only for prediction. Use io.stack_counts."
    elif isinstance(X, _DataFrameLike):
        remedy = "Pass the one column that holds the utterances."
        if len(X.columns) > 1:
            remedy += f" Its columns cannot be counts. {COUNTS_ADVICE}"
    elif isinstance(X, np.matrix):
        remedy = COUNTS_ADVICE
    elif isinstance(X, Set) or not isinstance(X, Iterable) or issparse(X):
        remedy = "Pass a list of strings, token sequences or lattices."
    if remedy:
        raise ValueError(
            f"Expected a list of utterances, got a {type(X).__name__}. {remedy}"
        )
    if not (samples := list(X)):
        raise ValueError(
            "Found no utterances. Pass at least one; a generator can be read only once."
        )
    return samples


def encode_utterances(samples: list[Any]) -> EncodedUtterances:
    """Validate strings or token sequences, and encode their tokens as integers."""
    if all(
        isinstance(sample, np.ndarray)
        and sample.ndim == 1
        and sample.dtype.kind in "iu"
        for sample in samples
    ):
        values, ids, _ = find_unique(np.concatenate(samples, dtype=np.int64))
        lengths = np.fromiter(map(len, samples), np.int64)
        return EncodedUtterances(list(map(str, values.tolist())), ids, lengths)

    # Joining one character per token is the fastest way to build the array of ids.
    codes: defaultdict[object, str] = defaultdict(map(chr, range(MAX_TOKENS)).__next__)
    encoded = []
    for index, sample in enumerate(samples):
        row = sample.split() if isinstance(sample, str) else _to_sequence(sample, index)
        try:
            encoded.append("".join(itemgetter(*row)(codes)) if row else "")
        except TypeError as error:
            raise ValueError(
                f"Sample {index} is nested ({error}). Pass each utterance as a flat "
                "sequence of strings or integers."
            ) from error
        except StopIteration:
            raise ValueError(
                f"The input has over {MAX_TOKENS:,} distinct tokens. Put spaces "
                "between phones, or pass integer arrays."
            ) from None
    tokens = []
    for token, code in codes.items():
        try:
            tokens.append(normalize_token(token))
        except ValueError as error:
            index = next(i for i, text in enumerate(encoded) if code in text)
            raise ValueError(f"In sample {index}, {error}") from None
    ids = _to_code_points("".join(encoded))
    return EncodedUtterances(tokens, ids, np.fromiter(map(len, encoded), np.int64))


def normalize_characters(text: str) -> str:
    """Return ``text`` in NFC, stripped, and with one space for each whitespace run."""
    return " ".join(unicodedata.normalize("NFC", text.lstrip(BYTE_ORDER_MARK)).split())


def encode_characters(samples: list[Any]) -> EncodedUtterances:
    """Validate strings, and encode their characters as integers."""
    for index, sample in enumerate(samples):
        if not isinstance(sample, str):
            raise UtteranceError(
                index,
                t"{Parameter('analyzer', 'char')} requires strings. Got the "
                t"{type(sample).__name__} {sample!r:.40}. Decode bytes, replace a "
                t"missing utterance with '', or pass {Parameter('analyzer', 'token')} "
                t"for token sequences and lattices.",
            )
    texts = list(map(normalize_characters, samples))
    codes, ids, _ = find_unique(_to_code_points("".join(texts)))
    tokens = [chr(code).replace(" ", SPACE_TOKEN) for code in codes.tolist()]
    return EncodedUtterances(tokens, ids, np.fromiter(map(len, texts), np.int64))


def _to_code_points(text: str) -> NDArray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


def _to_sequence(sample: object, index: int) -> Sequence[object]:
    if isinstance(sample, list | tuple):  # Much faster than a failing Protocol check.
        return sample
    tokens = sample.tolist() if isinstance(sample, _ArrayLike) else sample
    if not isinstance(tokens, Sequence) or isinstance(tokens, bytes):
        raise ValueError(
            f"Sample {index} is {tokens!r:.40}, not a string or a sequence of tokens. "
            "Decode bytes, and replace a missing utterance with ''."
        )
    return tokens
