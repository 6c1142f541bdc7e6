"""Detection of input whose token inventory differs from the model's.

The training counts predict which fraction of new tokens is unknown (the Good-Turing
estimate), and how frequent each known token is. Each utterance, and the whole batch, is
tested against that prediction by the log-likelihood ratio of each kind of mismatch.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from operator import itemgetter, ne
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack
from scipy.special import rel_entr

from .._utils.errors import InputError, Message, Parameter, PythonAdvice
from .._utils.tokens import SPACE_TOKEN, UtteranceError
from ._corpus import BOUNDARY_TOKENS
from ._layout import POOLED, NgramLayout

MIN_EVIDENCE = 12.0  # The log-likelihood ratio, in nats, that rejects the input.
# Tokens are bursty, so the evidence of one token in one utterance is bounded.
MAX_REPEATS, MAX_TOKEN_EVIDENCE = 3, 3.0
# A new domain may raise the odds of an unknown token by this factor, or to these rates.
TOLERATED_ODDS_RATIO = 20
MIN_TOLERATED_RATE, MIN_TOLERATED_UTTERANCE_RATE = 0.05, 0.02
MAX_EXPECTED_RATE = 0.9
# A small corpus that repeats a few words has no singletons, yet lacks many phones.
PRIOR_SINGLETONS_PER_TOKEN, ASSUMED_PHONE_COUNT = 0.25, 25
MIN_UNKNOWN_TYPES = 3  # Fewer are new phones, tags or padding.
MIN_UNKNOWN_TOKENS = 20  # For the min_known limit.
# A larger inventory is a word list, to which a foreign utterance is entirely unknown.
MAX_CLOSED_INVENTORY = 1000
MIN_WORD_LENGTH = 2.5  # Mean characters per token. Phones are shorter.
MAX_ATYPICAL_FRACTION = 0.02  # Of a word model's utterances, such as all-caps ones.
MIN_UNSPACED_LENGTH = 5  # Characters per token, in an utterance without spaces.
SPLIT_PENALTY = 0.5  # Nats per token. Some languages have only one-character phones.
# Position suffixes, stress digits, stress and length marks, and punctuation.
AFFIX_PATTERN = re.compile(r"(?<=.)_[a-z]$|[\W\d_ˈˌː]")
DISABLE_ADVICE = t"Pass {Parameter('min_known', 0)} to disable this check."


SPLIT = "split into characters"
CASE_CONVERSIONS: dict[str, Callable[[str], str]] = {
    "converted to lower case": str.lower,
    "converted to upper case": str.upper,
}


class TokenSource(Protocol):
    """A batch of utterances, in any representation."""

    @property
    def tokens(self) -> list[str]:
        """The batch's own inventory."""

    def count_tokens(self) -> csr_array:
        """Return counts of shape (n_utterances, n_tokens), possibly with duplicates."""


class _Mismatch(NamedTuple):
    rows: NDArray  # Whether each utterance, and last the whole batch, has it.
    columns: NDArray  # Whether each token is evidence of it.
    description: Message


def strip_variant(token: str) -> str:
    """Return the form that a token shares with its variants: "aa" for ``AA1_B``."""
    return AFFIX_PATTERN.sub("", token.casefold()) or token


def sum_training_counts(batch: TokenSource, tokens: Sequence[str]) -> NDArray:
    """Count ``tokens`` in the distinct utterances. Copies would hide the singletons."""
    counts = batch.count_tokens()
    hashes = counts @ np.random.default_rng(0).random(counts.shape[1])
    is_first = np.zeros(len(hashes))
    is_first[np.unique(hashes, return_index=True)[1]] = 1
    totals = dict(zip(batch.tokens, (is_first @ counts).tolist(), strict=True))
    return np.array([totals.get(token, 0) for token in tokens], np.float32)


class TokenInventory:
    """A model's tokens with their training counts. Its tables are built on demand.

    If ``counts`` is None, the number of ``ngrams`` of the highest order that end in a
    token is a lower bound on its count, which makes the check more lenient.
    """

    def __init__(
        self,
        tokens: Sequence[str],
        ngrams: NDArray,
        counts: NDArray | None = None,
        analyzer: str = "token",
    ) -> None:
        self._is_text = analyzer == "char"
        # Every script has whitespace, so it is no evidence of a match.
        self._excluded = {*BOUNDARY_TOKENS, *([SPACE_TOKEN] if self._is_text else [])}
        if counts is None:
            counts = np.bincount(ngrams[ngrams[:, -1] >= 0, -1], minlength=len(tokens))
            # Unigrams and pruned n-grams do not reveal singletons. Phones have few.
            is_uninformative = ngrams.shape[1] == 1 or (ngrams == POOLED).any()
            if is_uninformative and sum(map(len, tokens)) < MIN_WORD_LENGTH * len(
                tokens
            ):
                counts += ASSUMED_PHONE_COUNT
        # A known token without a count was pruned, or is only in a fixed vocabulary.
        pairs = zip(tokens, np.maximum(counts, 1).tolist(), strict=True)
        self._counts = {token: n for token, n in pairs if token not in self._excluded}
        self._total = max(sum(self._counts.values()), 1)

    def check_batch(self, batch: TokenSource, min_known: float) -> None:
        """Raise `UtteranceError` if the batch or an utterance has another inventory."""
        if not min_known:
            return
        columns = [i for i, t in enumerate(batch.tokens) if t not in self._excluded]
        tokens = [batch.tokens[i] for i in columns]
        is_unknown = np.array([token not in self._counts for token in tokens], bool)
        # The characters of words may all be known words.
        may_be_split = 1 in map(len, tokens) and self._mean_length > MIN_WORD_LENGTH
        if not (is_unknown.any() or may_be_split):
            return
        counts = batch.count_tokens().tocsc()[:, columns].tocsr()
        counts.sum_duplicates()
        tolerance = min(self._unknown_rate, MAX_ATYPICAL_FRACTION) * counts.shape[0]
        for mismatch in self._iter_mismatches(counts, tokens, is_unknown, min_known):
            if mismatch.rows[-1] or mismatch.rows.sum() > tolerance:
                raise self._make_error(counts, tokens, mismatch)

    def _iter_mismatches(
        self,
        counts: csr_array,
        tokens: list[str],
        is_unknown: NDArray,
        min_known: float,
    ) -> Iterator[_Mismatch]:
        """Test for each kind of mismatch, the most specific first."""
        max_rate = 1 - min_known * (1 - self._unknown_rate)
        if self._is_text:  # Capitals, accents and symbols vary freely within a script.
            counts = _append_total(counts)
            limits = np.maximum(MIN_UNKNOWN_TOKENS, max_rate * counts.sum(axis=1))
            yield _Mismatch(counts @ is_unknown >= limits, is_unknown, "are unknown")
            return
        capped = _append_total(counts.minimum(MAX_REPEATS))
        types = _append_total(counts).minimum(1)
        counts = _append_total(counts)

        for name, ratios in self._iter_log_ratios(tokens):
            if name == SPLIT:
                rows = capped @ (ratios - SPLIT_PENALTY) > MIN_EVIDENCE
                rows &= types @ (ratios > 0) >= MIN_UNKNOWN_TYPES
            else:  # Known tokens alone may be in one case, as in a title.
                rows = capped @ ratios > MIN_EVIDENCE
                rows &= types @ (is_unknown & (ratios > 0)) > 0.5
            yield _Mismatch(rows, ratios > 0, f"look like known tokens {name}")

        sizes, is_variant = np.ones(len(tokens)), np.zeros(len(tokens), bool)
        for i in np.flatnonzero(is_unknown):
            sizes[i] = self._estimate_token_count(tokens[i])
            is_variant[i] = strip_variant(tokens[i]) in self._variant_counts
        lengths, sample_sizes = counts @ sizes, capped @ sizes

        def find_excess(mask: NDArray, expected_rate: float, floor: float) -> NDArray:
            odds = TOLERATED_ODDS_RATIO * expected_rate / (1 - expected_rate)
            floors = np.append(np.full(len(lengths) - 1, floor), MIN_TOLERATED_RATE)
            limits = np.maximum(odds / (1 + odds), floors)
            rates = counts @ (sizes * mask) / np.maximum(lengths, 1)
            # Many distinct tokens are more evidence than their rate shows.
            capped_rates = capped @ (sizes * mask) / np.maximum(sample_sizes, 1)
            is_frequent = rates > np.maximum(limits, MIN_TOLERATED_RATE)
            rates = np.maximum(rates, capped_rates * is_frequent).clip(limits, 1)
            divergences = rel_entr(rates, limits) + rel_entr(1 - rates, 1 - limits)
            return sample_sizes * divergences > MIN_EVIDENCE

        yield _Mismatch(
            find_excess(is_variant, self._variant_rate, MIN_TOLERATED_RATE),
            is_variant,
            "are unknown, but differ from known tokens only in case, digits, marks or "
            "a suffix",
        )

        rows = find_excess(is_unknown, self._unknown_rate, MIN_TOLERATED_UTTERANCE_RATE)
        is_foreign = types @ (sizes * is_unknown) >= MIN_UNKNOWN_TYPES
        if rows[-1]:  # Even one unknown token is foreign if it replaces a known one.
            is_foreign[-1] |= self._has_missing_tokens(tokens, lengths[-1])
        rows &= is_foreign
        rows &= len(self._counts) <= MAX_CLOSED_INVENTORY
        n_unknown = (counts @ (sizes * is_unknown))[-1]
        rows[-1] |= n_unknown >= max(MIN_UNKNOWN_TOKENS, max_rate * lengths[-1])
        is_numeric = len(tokens) > 1 and all(map(str.isdigit, tokens))
        rows[-1] |= is_numeric and is_unknown.all() and not self._has_integer_tokens
        yield _Mismatch(
            rows,
            is_unknown,
            t"are unknown, where the training data predicts {self._unknown_rate:.1%}",
        )

    def _make_error(
        self, counts: csr_array, tokens: list[str], mismatch: _Mismatch
    ) -> UtteranceError:
        rows, totals = mismatch.rows[:-1], counts @ mismatch.columns
        index = int(rows.argmax() if rows.any() else totals.argmax())
        row = counts[[index]].toarray()[0]
        ranking = np.argsort(-row * mismatch.columns, kind="stable")[:5]
        examples = [tokens[i][:20] for i in ranking if row[i] * mismatch.columns[i]]
        known = [token for token, _ in Counter(self._counts).most_common(8)]
        scope = "the input as a whole"
        if not mismatch.rows[-1]:
            scope = f"{rows.sum()} of {len(rows)} utterances"
        remedy: Message = "Convert the input to the model's tokens"
        inventory_name = "script" if self._is_text else "phone inventory"
        if not self._is_text and all(token.isdigit() for token in examples):
            remedy = (
                t"If they are phone ids, read them with {Parameter('symbols')}"
                t"{PythonAdvice('. If they are counts, pass the sparse NgramCounts')}"
            )
        elif any(self._estimate_token_count(token) > 1 for token in examples):
            remedy = "Use the model's tokens, and put spaces between them"
        return UtteranceError(
            index,
            t"another {inventory_name} seems to be used in {scope}. Here "
            t"{totals[index]:.0f} of {row.sum():.0f} tokens, such as {examples}, "
            t"{mismatch.description}. The model has tokens such as {known}. {remedy}. "
            t"{DISABLE_ADVICE}",
        )

    def _iter_log_ratios(self, tokens: list[str]) -> Iterator[tuple[str, NDArray]]:
        """Yield each conversion, and how it changes each token's log probability."""
        before = np.fromiter(map(self._counts.get, tokens, repeat(0)), float)
        for name, converted in self._converted_counts.items():
            after = np.fromiter(map(converted.get, tokens, repeat(0)), float)
            ratios = np.log((after + 0.5) / (before + 0.5))
            # A token that the conversion would change cannot be its output.
            outputs = map(CASE_CONVERSIONS.get(name, itemgetter(0)), tokens)
            ratios[np.fromiter(map(ne, outputs, tokens, strict=True), bool)] = -np.inf
            yield name, ratios.clip(-MAX_TOKEN_EVIDENCE, MAX_TOKEN_EVIDENCE)

    def _has_missing_tokens(self, tokens: list[str], length: float) -> bool:
        """Return whether ``length`` tokens lack known ones, and not by chance."""
        absent = [self._counts[token] for token in self._counts.keys() - tokens]
        rates = np.array(absent) / self._total
        is_expected = rates * length > MAX_REPEATS * MIN_EVIDENCE
        return bool(rates[is_expected].sum() > MIN_TOLERATED_RATE)

    def _estimate_token_count(self, token: str) -> int:
        """Return 1, or more for what may be known tokens without spaces between."""
        count = len(token) // self._max_length
        return count if count > 1 and self._alphabet.issuperset(token) else 1

    def _estimate_rate(self, n_singletons: float) -> float:
        """Return the Good-Turing probability of an unseen token."""
        return min(n_singletons / self._total, MAX_EXPECTED_RATE)

    @cached_property
    def _singletons(self) -> list[str]:
        return [token for token, count in self._counts.items() if round(count) == 1]

    @cached_property
    def _unknown_rate(self) -> float:
        prior = PRIOR_SINGLETONS_PER_TOKEN * len(self._counts)
        return self._estimate_rate(len(self._singletons) + prior)

    @cached_property
    def _variant_rate(self) -> float:
        forms = map(strip_variant, self._singletons)
        return self._estimate_rate(sum(self._variant_counts[f] > 1 for f in forms))

    @cached_property
    def _variant_counts(self) -> Counter[str]:
        return Counter(map(strip_variant, self._counts))

    @cached_property
    def _converted_counts(self) -> dict[str, Mapping[str, float]]:
        """The training counts after each conversion, scaled to the same total."""
        tables: defaultdict[str, defaultdict[str, float]]
        tables = defaultdict(lambda: defaultdict(float))
        for token, count in self._counts.items():
            for name, convert in CASE_CONVERSIONS.items():
                tables[name][convert(token)] += count
            for part in _split_characters(token):
                tables[SPLIT][part] += count / self._mean_length
        return dict(tables)

    @cached_property
    def _mean_length(self) -> float:
        sizes = (n * len(_split_characters(t)) for t, n in self._counts.items())
        return sum(sizes) / self._total

    @cached_property
    def _has_integer_tokens(self) -> bool:
        return any(map(str.isdigit, self._counts))

    @cached_property
    def _alphabet(self) -> set[str]:
        return set("".join(self._counts))

    @cached_property
    def _max_length(self) -> int:
        return max([MIN_UNSPACED_LENGTH, *map(len, self._counts)])


def _split_characters(token: str) -> Sequence[str]:
    """Return the characters of a token. An integer id has none to split."""
    return [token] if token.isdigit() else token


def _append_total(counts: csr_array) -> csr_array:
    return vstack([counts, csr_array(counts.sum(axis=0)[None])], "csr")


class _TokenTotals(NamedTuple):
    tokens: list[str]
    totals: list[float]

    def count_tokens(self) -> csr_array:
        return csr_array(np.array([self.totals], float))


def check_token_totals(
    totals: Mapping[str, float], layout: NgramLayout, min_known: float
) -> None:
    """Raise `InputError` if a batch with these ``totals`` does not match ``layout``."""
    batch = _TokenTotals(list(totals), list(totals.values()))
    try:
        TokenInventory(layout.tokens, layout.ngrams).check_batch(batch, min_known)
    except UtteranceError as error:
        raise InputError(error.problem) from None
