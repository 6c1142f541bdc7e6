"""Matching class labels to the languages that a checkpoint knows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import langcodes
lazy from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

UNKNOWN_LANGUAGE = -1
# Common names and codes that neither transformers nor langcodes maps to Whisper's.
ALIASES = {"bangla": "bn", "farsi": "fa", "filipino": "tl", "nb": "no", "slovene": "sl"}


def match_languages(labels: Iterable[Any], codes: Sequence[str]) -> NDArray:
    """Return each label's index in Whisper's ``codes``, or `UNKNOWN_LANGUAGE`.

    A label is an English name, or a code such as "de", "deu", "ger" or "de_CH".
    """
    indices = {code: index for index, code in enumerate(codes)}

    def match_label(label: Any) -> int:
        if not isinstance(label, str) or not codes:
            return UNKNOWN_LANGUAGE
        if (name := label.strip().lower()) in indices:
            return indices[name]
        if langcodes.tag_is_valid(tag := name.replace("_", "-")):
            # Whisper has obsolete codes, such as "jw" for "jv".
            standard = {langcodes.standardize_tag(x): i for x, i in indices.items()}
            language = langcodes.Language.get(tag)
            for code in language.language, language.prefer_macrolanguage().language:
                if code in standard:
                    return standard[code]
            name = language.language if language.language in ALIASES else name
        code = ALIASES.get(name) or TO_LANGUAGE_CODE.get(tag.replace("-", " "), "")
        return indices.get(code, UNKNOWN_LANGUAGE)

    return np.array(list(map(match_label, labels)), int)
