"""Symbol tables in the text format of Kaldi and OpenFst."""

import re

from .._utils.atomic import StrPath
from .._utils.errors import FileError, Parameter
from .._utils.tokens import normalize_token
from ._files import iter_numbered_lines

EPSILON = "<eps>"
NON_INTEGER_LABEL_MESSAGE = t"the labels are not integers. Omit {Parameter('symbols')}."
UNKNOWN_LABEL_MESSAGE = (
    "the label {} is not in the symbol table. Pass the table used for decoding."
)
MAX_SYMBOLS = 5_000_000
MAX_SYMBOL_CHARACTERS = 200_000_000  # Of all symbols together.

is_integer_label = re.compile("[0-9]{1,15}").fullmatch


def read_symbols(path: StrPath) -> dict[int, str]:
    r"""Read a table such as ``phones.txt``, with a symbol and its number on each line.

    Parameters
    ----------
    path : path
        A UTF-8 file, optionally gzipped, of at most 5 million symbols.

    Returns
    -------
    symbols : dict from int to str
        The symbol of each number. It is a valid `token_map` for integer transcripts.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import mkdtemp
    >>> table = Path(mkdtemp(), "phones.txt")
    >>> _ = table.write_text("<eps> 0\na 1\n")
    >>> read_symbols(table)
    {0: '<eps>', 1: 'a'}
    """
    symbols: dict[int, str] = {}
    character_count = 0
    for line_number, line in iter_numbered_lines(path):
        if not (match := re.fullmatch(r"(\S++)\s++([0-9]{1,10})", line)):
            raise FileError(path, line_number, "expected a symbol and its number.")
        symbol, number = normalize_token(match[1]), int(match[2])
        character_count += 0 if number in symbols else len(symbol)
        if symbols.setdefault(number, symbol) != symbol:
            raise FileError(path, line_number, f"number {number} has two symbols.")
        if len(symbols) > MAX_SYMBOLS or character_count > MAX_SYMBOL_CHARACTERS:
            problem = (
                f"the table has over {MAX_SYMBOLS:,} symbols or "
                f"{MAX_SYMBOL_CHARACTERS:,} characters. Remove the unused symbols."
            )
            raise FileError(path, line_number, problem)
    if not symbols:
        raise FileError(path, None, "the file is empty.")
    return symbols
