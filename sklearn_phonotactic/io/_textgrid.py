"""Praat's TextGrid files, in the long and the short text format."""

import codecs
import re
from collections.abc import Iterable
from pathlib import Path

from .._utils.errors import FileError, Parameter
from .._utils.extras import import_extra
from ._entries import Entry, NumberedLine
from ._files import get_stem, open_bytes

# The Montreal Forced Aligner puts the speaker first, and WebMAUS names its tier MAU.
PHONE_TIER = re.compile(r"(.*[\W_])?(phon(e|eme|etic)?s?|segments?|mau|ipa)", re.I)
TIME_FIELD = re.compile(r"^(xmin|xmax|number) ?= ?[-+.\deE]+$", re.M)
TIER_COUNT = re.compile(r"<exists>\n\D*(\d+)")
TIER_SIZE = re.compile(
    r'^(?:class ?= ?)?"(?:Interval|Text)Tier"\n(?:.*\n){3}\D*(\d+)', re.M
)


def get_textgrid_encoding(path: Path, default: str) -> str:
    """Return the encoding. Praat writes UTF-16 only if a file is not ASCII."""
    if not path.is_file():
        return default
    with open_bytes(path) as file:
        has_bom = file.read(2) in (codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE)
    return "utf-16" if has_bom else default


def parse_textgrid(
    path: Path, lines: Iterable[NumberedLine], tier: str | None
) -> Entry:
    """Return the labels of one tier as an utterance that is named after the file."""
    parser = import_extra("praatio.utilities.textgrid_io", "praat")
    stripped = [line.strip() for _, line in lines]
    # praatio expects the empty third line that Praat writes.
    text = "\n".join([*stripped[:2], "", *stripped[2:], ""])
    text = TIME_FIELD.sub(r"\1 = 0", text)  # praatio rejects an exponent, as in 1e-05.
    try:
        tiers = parser.parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
    except MemoryError:
        raise
    except Exception:  # praatio raises several types for malformed text.
        tiers = None
    # praatio ignores the stated sizes, so it would accept a truncated file.
    stated_sizes = [*TIER_COUNT.findall(text)[:1], *TIER_SIZE.findall(text)]
    if not tiers or stated_sizes != [
        str(len(items)) for items in [tiers, *(x["entries"] for x in tiers)]
    ]:
        problem = "this TextGrid is truncated or malformed. Save it again from Praat."
        raise FileError(path, None, problem)
    index = find_tier(path, [x["name"] for x in tiers], tier)
    labels = (entry.label for entry in tiers[index]["entries"])
    return Entry(get_stem(path), " ".join(" ".join(labels).split()), path, None)


def find_tier(path: Path, names: list[str], name: str | None) -> int:
    """Return the index of the tier ``name``, the only tier or the phones' tier."""
    if name is not None:
        indices = [i for i, other in enumerate(names) if other == name]
    else:
        indices = [
            i for i, x in enumerate(names) if len(names) == 1 or PHONE_TIER.fullmatch(x)
        ]
    if len(indices) != 1:
        problem = t"set {Parameter('tier')} to the one of {names} that has the tokens."
        raise FileError(path, None, problem)
    return indices[0]
