"""One spelling for strings that look the same."""

import re
import unicodedata

# Unicode's Default_Ignorable_Code_Point property, which unicodedata does not expose.
INVISIBLE_CHARACTER = re.compile(
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
NON_ASCII_SPACE = re.compile(r"[^\S\0-\x7f]")


def normalize_text(text: str) -> str:
    """Return ``text`` in NFC, without invisible characters or surrounding spaces."""
    if not text.isascii():
        text = NON_ASCII_SPACE.sub(" ", INVISIBLE_CHARACTER.sub("", text))
        text = unicodedata.normalize("NFC", text)
    return text.strip()
