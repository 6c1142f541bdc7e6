"""SRILM-style count files: on each line an n-gram, then its count."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from .._utils.errors import (
    FileError,
    Function,
    InputError,
    Message,
    Parameter,
    PythonAdvice,
)
from .._utils.tokens import normalize_token
from ..feature_extraction._corpus import END, START
from ..feature_extraction._inventory import check_token_totals
from ..feature_extraction._layout import (
    POOLED_NAME,
    NgramCounts,
    NgramLayout,
    compute_orders,
)
from ..feature_extraction._token_rules import check_token_rules, normalize_token_rules
from ..feature_extraction._validation import MAX_COUNT, check_count_values
from ..feature_extraction._vectorizer import MAX_ORDER, NgramCountVectorizer
from ._files import StrPaths, get_stem, get_suffix, iter_numbered_lines, list_files
from ._stacking import Ngram, build_sorted_layout, remap_columns
from ._symbols import EPSILON

OTHER_FORMAT_MESSAGES = {
    "\\data\\": "this is an ARPA model, which has probabilities and no counts. Pass "
    "the output of `ngram-count -write` or `lattice-tool -write-ngrams`.",
    "SRILM_BINARY_COUNTS_001": "these counts are binary. Convert them with "
    "`ngram-count -order N -read FILE -write TEXT_FILE`.",
}
MAX_FILE_NGRAMS = 5_000_000
MAX_FILE_CHARACTERS = 200_000_000  # Of the n-grams that one file adds.
TOO_MANY_NGRAMS_MESSAGE = (
    f"the file has over {MAX_FILE_NGRAMS:,} distinct n-grams, or "
    f"{MAX_FILE_CHARACTERS:,} characters in them. Prune the counts."
)
TRANSCRIPT_ADVICE = t"For transcripts, use {Function('NgramCountVectorizer')}."


def read_ngram_counts(
    paths: StrPaths,
    *,
    ngram_range: tuple[int, int] | None = None,
    layout: NgramLayout | None = None,
    token_map: Mapping[Any, str | int] | None = None,
    boundaries: bool = True,
    min_known: float = 0.2,
    dtype: DTypeLike = np.float32,
) -> tuple[list[str], NgramCounts]:
    r"""Read SRILM-style count files, one for each utterance, into a matrix.

    A line has an n-gram's tokens and then its count, separated by whitespace. Counts
    range from 0 to 1e12 and may be fractional. Orders may be mixed, and repeated
    n-grams are summed. An empty file is an empty utterance. A file has at most 5
    million distinct n-grams.

    Parameters
    ----------
    paths : path or iterable of paths
        UTF-8 files, optionally gzipped, or directories of them. A directory is read
        recursively, sorted by name.
    ngram_range : tuple (low, high), default=None
        The orders to keep. None keeps all orders of the files, or of `layout`.
    layout : NgramLayout, default=None
        Fixed columns, such as the training matrix's ``layout``. An n-gram without a
        column is added to its history's pooled column, or is skipped. None creates a
        column for each n-gram with a nonzero count, in `NgramCountVectorizer`'s order.
    token_map : dict, default=None
        Replacements, applied once to each token. Unlisted tokens are unchanged.
    boundaries : bool, default=True
        Whether to keep the n-grams that contain ``<s>`` or ``</s>``. They are always
        dropped if `layout` lacks those tokens.
    min_known : float, default=0.2
        Raise an error if a smaller fraction of the tokens is in `layout`, or if the
        tokens seem to differ from it in case. Without `layout`, raise one if
        `token_map` matches nothing. 0 disables these checks.
    dtype : {float32, float64}, default=numpy.float32
        The dtype of the counts.

    Returns
    -------
    ids : list of n_files str
        The file names, without ``.gz`` and one more suffix.
    counts : NgramCounts of shape (n_files, n_columns)
        The counts, with their layout.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     _ = Path(directory, "utt1.counts").write_text("b a\t0.5\na\t2\n")
    ...     ids, counts = read_ngram_counts(directory)
    >>> ids, counts.layout.names(), counts.toarray().tolist()
    (['utt1'], ['a', 'b a'], [[2.0, 0.5]])
    """
    _check_parameters(ngram_range, layout, min_known, dtype)
    files = _index_files_by_id(paths)
    reader = _CountFileReader(normalize_token_rules(token_map, None)[0])
    counts, ngrams = reader.read_files(files.values(), dtype), reader.ngrams

    excluded = {START, END}
    if boundaries:
        excluded = set() if layout is None else excluded - set(layout.tokens)
    totals = counts.sum(axis=0).tolist()
    kept = [i for i, n in enumerate(totals) if n and excluded.isdisjoint(ngrams[i])]
    if len(kept) < len(ngrams):
        counts, ngrams = counts[:, kept], [ngrams[i] for i in kept]

    try:
        if layout is None:
            if min_known > 0:
                check_token_rules(reader.tokens, reader.token_map, ())
            layout = _infer_layout(counts, ngrams, ngram_range)
        else:
            _check_layout_match(counts, ngrams, layout, min_known)
        counts = remap_columns(counts, ngrams, layout, dtype)
        check_count_values(counts, "read_ngram_counts")  # Sums can exceed MAX_COUNT.
    except ValueError as error:
        first_path, *others = files.values()
        location = f"{first_path} and {len(others)} more" if others else first_path
        raise FileError(location, None, t"{error}") from None
    return list(files), counts


def _check_parameters(
    ngram_range: Any, layout: object, min_known: float, dtype: DTypeLike
) -> None:
    if not isinstance(layout, NgramLayout | None):
        raise ValueError(f"layout is a {type(layout).__name__}. Pass X_train.layout.")
    if layout is not None and ngram_range is not None:
        raise ValueError("layout and ngram_range are mutually exclusive.")
    if np.dtype(dtype).name not in ("float32", "float64"):
        raise ValueError(f"dtype={dtype} is not supported. Use float32 or float64.")
    orders = (1, 1) if ngram_range is None else ngram_range
    vectorizer = NgramCountVectorizer(orders, min_known=min_known)
    vectorizer._validate_params()
    vectorizer._check_parameters()


def _index_files_by_id(paths: StrPaths) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in list_files(paths):
        if (stem := get_stem(path)) in files:
            problem = (
                f"{files[stem]} has the same id, which is the file name without its "
                "suffix. Rename one file, or read them separately."
            )
            raise FileError(path, None, problem, stem)
        files[stem] = path
    return files


class _CountFileReader:
    """Reads files into rows, with a column for each distinct text of an n-gram."""

    def __init__(self, token_map: Mapping[str, str]) -> None:
        self.ngrams: list[Ngram] = []
        self._columns_by_text: dict[str, int] = {}
        self.token_map = token_map
        self.tokens: set[str] = set()  # Before token_map is applied.
        self._map_token = cache(self._register_token)

    def _register_token(self, text: str) -> str:
        self.tokens.add(token := normalize_token(text))
        return self.token_map.get(token, token)

    def read_files(self, paths: Iterable[Path], dtype: DTypeLike) -> csr_array:
        """Return float64 counts, with 0 for those that would underflow ``dtype``."""
        data, indices, row_starts = array("d"), array("i"), [0]
        for path in paths:
            counts = self._read_file(path)
            data.fromlist(list(counts.values()))
            indices.fromlist(list(counts))
            row_starts.append(len(data))
        values = np.asarray(data)
        values[values < np.finfo(np.dtype(dtype).name).tiny] = 0
        indptr = np.array(row_starts, np.int32 if len(values) < 2**31 else np.int64)
        shape = len(indptr) - 1, len(self.ngrams)
        return csr_array((values, np.asarray(indices), indptr), shape)

    def _read_file(self, path: Path) -> dict[int, float]:
        """Return the sum of each column, so that repeated lines take no memory."""
        if get_suffix(path) == ".ctm":  # Its confidences would parse as counts.
            advice = t"Use {Function('read_transcripts')}."
            raise FileError(path, None, t"this is a CTM file, not counts. {advice}")
        columns_by_text, character_count = self._columns_by_text, 0
        counts: dict[int, float] = {}
        for line_number, line in iter_numbered_lines(path):
            try:
                ngram_text, count_text = line.rsplit(None, 1)
                count = float(count_text)
            except ValueError:
                raise FileError(path, line_number, _explain_bad_line(line)) from None
            if not 0.0 <= count <= MAX_COUNT:
                problem = (
                    f"the count {count_text:.40} is not between 0 and {MAX_COUNT:g}. "
                    "Write counts, not their logarithms."
                )
                raise FileError(path, line_number, problem)
            column = columns_by_text.get(ngram_text)
            if column is None:  # Parse each distinct n-gram only once.
                column = columns_by_text[ngram_text] = len(self.ngrams)
                self.ngrams.append(self._parse_ngram(ngram_text, path, line_number))
                character_count += len(ngram_text)
                if (
                    len(counts) >= MAX_FILE_NGRAMS
                    or character_count > MAX_FILE_CHARACTERS
                ):
                    raise FileError(path, line_number, TOO_MANY_NGRAMS_MESSAGE)
            counts[column] = counts[column] + count if column in counts else count
        if next(iter(counts.values()), None) == 0 and self._is_symbol_table(
            list(counts.values()), list(counts)
        ):
            raise FileError(path, None, "this looks like a symbol table. Exclude it.")
        return counts

    def _is_symbol_table(self, counts: list[float], columns: list[int]) -> bool:
        """Return whether the lines are unigrams numbered from 0 or led by <eps>."""
        is_range = len(counts) > 2 and counts == list(range(len(counts)))
        all_unigrams = all(len(self.ngrams[column]) == 1 for column in columns)
        return all_unigrams and (is_range or self.ngrams[columns[0]] == (EPSILON,))

    def _parse_ngram(self, text: str, path: Path, line_number: int) -> Ngram:
        tokens = text.split(None, MAX_ORDER)
        ngram = tuple(map(self._map_token, tokens[:MAX_ORDER]))
        if len(tokens) > MAX_ORDER:
            problem = t"an n-gram has at most {MAX_ORDER} tokens. {TRANSCRIPT_ADVICE}"
        elif POOLED_NAME in ngram:
            parameter = Parameter("token_map")
            problem = t"{POOLED_NAME} is reserved. Rename it with {parameter}."
        else:
            return ngram
        raise FileError(path, line_number, problem)


def _explain_bad_line(line: str) -> Message:
    if line in OTHER_FORMAT_MESSAGES:
        return OTHER_FORMAT_MESSAGES[line]
    *ngram, last_field = line.rsplit(None, 1)
    if re.search(r'[,;"]\d[\d.e+-]*"?$', last_field[-40:]):
        cause = f"{last_field[-40:]!r} has a spreadsheet's comma, semicolon or quotes"
    elif not ngram:
        cause = f"{last_field[:40]!r} is alone on its line"
    else:
        cause = f"the line ends in {last_field[-40:]!r}, which is not a count"
    return (
        t"{cause}. Write an n-gram, whitespace and a number, as in 'a b 1234.5', with "
        t"no headers or comments. {TRANSCRIPT_ADVICE}"
    )


def _infer_layout(
    counts: csr_array, ngrams: list[Ngram], ngram_range: tuple[int, int] | None
) -> NgramLayout:
    low, high = ngram_range or (1, max(map(len, ngrams), default=1))
    scope: Message = ""
    if ngram_range:
        _check_orders(counts, ngrams, range(low, high + 1))
        scope = t" within {Parameter('ngram_range', ngram_range)}"
    if selected := {ngram for ngram in ngrams if low <= len(ngram) <= high}:
        return build_sorted_layout(selected, set().union(*ngrams), high)
    advice = PythonAdvice(", or pass layout= to get empty rows")
    raise InputError(t"no n-gram{scope} has a count. Check the counting step{advice}.")


def _check_layout_match(
    counts: csr_array, ngrams: list[Ngram], layout: NgramLayout, min_known: float
) -> None:
    """Raise if the files lack an order of ``layout``, or use a different inventory."""
    _check_orders(counts, ngrams, np.unique(compute_orders(layout.ngrams)).tolist())
    # Each order counts a token once. The lowest omits the fewest initial tokens.
    min_order = min(map(len, ngrams), default=0)
    totals: defaultdict[str, float] = defaultdict(float)
    for ngram, total in zip(ngrams, counts.sum(axis=0).tolist(), strict=True):
        if len(ngram) == min_order and ngram[-1] not in (START, END):
            totals[ngram[-1]] += total
    check_token_totals(totals, layout, min_known)


def _check_orders(
    counts: csr_array, ngrams: list[Ngram], expected: Sequence[int]
) -> None:
    """Raise if an order is absent, unless the utterances are too short to have it."""
    orders = np.array([len(ngram) for ngram in ngrams])
    present = np.unique(orders).tolist()
    missing = [order for order in expected if order not in present]
    if present and missing:
        # An utterance with k n-grams of order n has n + k - 1 tokens.
        max_length = present[-1] + (counts @ (orders == present[-1])).max() - 1
        if missing[0] <= max(max_length, present[-1]):
            raise ValueError(
                f"the counts have n-grams of order {present}, and none of order "
                f"{missing}. Count those too, or request different orders."
            )
