"""Missing labels, and labels with several spellings."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from .unicode import normalize_text

# What spreadsheets and pandas write. "nan", "NA" and "no" are codes of languages.
MISSING_MARKERS = {
    *("", "NaN", "None", "<NA>", "#N/A", "#NV", "#N/D"),
    *("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"),
}


def is_missing_label(value: Any) -> bool:
    """Return whether a value is None, NaN, pandas' NA or a marker such as ``#N/A``."""
    if isinstance(value, str):
        return normalize_text(value) in MISSING_MARKERS
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA has no truth value.
        return True
    except ValueError:  # Nor has an array.
        return False


def find_spelling_variants(labels: Iterable[str]) -> list[str]:
    """Return the first of the distinct ``labels`` that are probably one, or []."""
    spellings = defaultdict(list)
    for label in labels:
        key = unicodedata.normalize("NFKC", normalize_text(label)).casefold()
        spellings[key.removesuffix(".")].append(str(label))
    return min((sorted(x) for x in spellings.values() if len(x) > 1), default=[])


def explain_spellings(variants: list[str]) -> str:
    """Return the message for the result of `find_spelling_variants`."""
    looks_same = len(set(map(normalize_text, variants))) < len(variants)
    names = " and ".join(map(ascii if looks_same else repr, variants))
    difference = (
        "Unicode form, spaces or invisible characters"
        if looks_same
        else "case, character width or a final full stop"
    )
    return f"the labels {names} differ only in {difference}. Use one spelling."
