"""Writing token sequences as a table."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from .._utils.atomic import StrPath
from .._utils.text_tables import FORMULA_PREFIX
from .._utils.tokens import BYTE_ORDER_MARK, list_samples, normalize_token
from ._delimited import COMMENT_PREFIX
from ._files import get_suffix, open_text_output
from ._saved_counts import check_row_ids

TOKENS_HEADING = "tokens"
TOKEN_TABLE_HEADER = re.compile(rf"id([,\t])(language\1)?(speaker\1)?{TOKENS_HEADING}")


def write_transcripts(
    path: StrPath,
    ids: Iterable[str | int],
    transcripts: Iterable[Any],
    *,
    labels: Sequence[object] | None = None,
    groups: Sequence[object] | None = None,
) -> None:
    """Write token sequences as a table that `read_transcripts` reads.

    The header is ``id``, ``language``, ``speaker`` and ``tokens``. A cell that a
    spreadsheet would evaluate, such as ``+NSN+ AH``, starts with U+FEFF, an invisible
    character that this package's readers remove.

    Parameters
    ----------
    path : path
        The output file, which is replaced atomically. It is CSV if the suffix is
        ``.csv``, and otherwise TSV. A further suffix ``.gz`` compresses it.
    ids : iterable of n_utterances str or int
        Distinct, printable ids.
    transcripts : iterable of n_utterances strings or sequences of str or int
        The tokens of each utterance.
    labels, groups : sequence of n_utterances labels, default=None
        The columns ``language`` and ``speaker``. None omits the column.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "tokens.csv")
    ...     write_transcripts(path, ["u1", "u2"], ["a b", [3, 1]], labels=["es", "it"])
    ...     print(path.read_text())
    id,language,tokens
    u1,es,a b
    u2,it,3 1
    """
    samples = list_samples(transcripts)
    columns: dict[str, Iterable[object]] = {"id": check_row_ids(ids, len(samples))}
    for heading, values in ("language", labels), ("speaker", groups):
        if values is not None:
            if len(values) != len(samples):
                raise ValueError(
                    f"Got {len(values)} values of {heading} for {len(samples)} "
                    "transcripts. Pass one per transcript."
                )
            columns[heading] = values
    columns[TOKENS_HEADING] = map(_join_tokens, samples)
    delimiter = "," if get_suffix(path) == ".csv" else "\t"
    with open_text_output(path) as file:
        for row in chain([columns], zip(*columns.values(), strict=True)):
            cells = list(map(_escape_cell, row))
            is_comment = cells[0].startswith(COMMENT_PREFIX)
            quoting: Any = csv.QUOTE_ALL if is_comment else csv.QUOTE_MINIMAL
            csv.writer(
                file, delimiter=delimiter, lineterminator="\n", quoting=quoting
            ).writerow(cells)


def _join_tokens(sample: Any) -> str:
    tokens = sample.split() if isinstance(sample, str) else sample
    text = " ".join(map(normalize_token, tokens))
    if len(text.split()) != len(tokens):
        raise ValueError("A whitespace token cannot be written. Give it a name.")
    return text


def _escape_cell(value: object) -> str:
    # An apostrophe could not be removed on reading, since tokens such as '@ have one.
    text = str(value)
    return BYTE_ORDER_MARK + text if FORMULA_PREFIX.match(text) else text
