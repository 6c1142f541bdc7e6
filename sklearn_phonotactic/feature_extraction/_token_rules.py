"""Validation of the parameters that list tokens: the map, ``ignore`` and vocabulary."""

from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any

from .._utils.errors import InputError, Parameter
from .._utils.tokens import SPACE_TOKEN, TAG_PATTERN, normalize_token
from ._corpus import BOUNDARY_TOKENS
from ._inventory import DISABLE_ADVICE, strip_variant

MAX_CASE_MISMATCH_FRACTION = 0.25


def normalize_token_rules(
    token_map: Mapping[Any, Any] | None,
    ignore: Collection[Any] | None,
    analyzer: str = "token",
) -> tuple[dict[str, str], list[str]]:
    """Return ``token_map`` and ``ignore`` with `normalize_token` applied."""
    if isinstance(ignore, str):
        raise ValueError(f"ignore is a bare string. Pass a list: [{ignore!r}].")

    def normalize_entry(token: object, parameter: str) -> str:
        is_space = analyzer == "char" and isinstance(token, str) and token.isspace()
        return SPACE_TOKEN if is_space else _normalize_entry(token, parameter)

    mapping = {
        normalize_entry(old, "token_map"): normalize_entry(new, "token_map")
        for old, new in (token_map or {}).items()
    }
    ignored = () if ignore is None else ignore
    ignored = sorted({normalize_entry(token, "ignore") for token in ignored})
    if analyzer == "char":
        require_characters("token_map", mapping, ())
        require_characters("ignore", ignored, mapping.values())
    return mapping, ignored


def require_characters(
    parameter: str, tokens: Iterable[str], replacements: Iterable[str]
) -> None:
    """Raise `InputError` for a token that ``analyzer="char"`` cannot produce."""
    allowed = {SPACE_TOKEN, *BOUNDARY_TOKENS, *replacements}
    if invalid := sorted(t for t in tokens if len(t) > 1 and t not in allowed):
        raise InputError(
            t"{Parameter(parameter)} has {invalid[:5]}, but with "
            t"{Parameter('analyzer', 'char')} a token is one character, or "
            t"{SPACE_TOKEN!r} for whitespace. List the characters separately."
        )


def _normalize_entry(token: object, parameter: str) -> str:
    try:
        return normalize_token(token)
    except ValueError as error:
        if not isinstance(token, str):
            raise InputError(t"In {Parameter(parameter)}, {error}") from None
        advice = t"To remove a token, list it in {Parameter('ignore')}."
        if parts := token.split():
            advice = t"Did you mean {' and '.join(map(repr, parts))}?"
        raise InputError(
            t"{Parameter(parameter)} has {token!r}, which matches no token: it is "
            t"empty or contains whitespace. {advice}"
        ) from None


def check_token_rules(
    tokens: Collection[str], token_map: Mapping[str, str], ignore: Collection[str]
) -> None:
    """Raise `InputError` if ``token_map`` or ``ignore`` is not meant for ``tokens``."""
    if tokens and token_map:
        _check_entries("token_map", token_map, set(tokens))
    if tokens and ignore:
        mapped = {token_map.get(token, token) for token in tokens}
        _check_entries("ignore", dict.fromkeys(sorted(ignore)), mapped.union(tokens))


def _check_entries(
    parameter: str, replacements: Mapping[str, str | None], tokens: Set[str]
) -> None:
    """Raise if no key is in ``tokens``, unless all keys may be rare tokens.

    A cross-validation fold may lack a rare token. Such a token is a tag, or is spelled
    like the inventory's, and is no variant of a token other than its replacement.
    """
    if not tokens.isdisjoint(replacements):
        _check_entry_case(parameter, replacements, tokens)
        return
    by_case = {token.casefold(): token for token in sorted(tokens)}
    by_form = {strip_variant(token): token for token in sorted(tokens)}
    alphabet, max_length = set("".join(tokens)), max(map(len, tokens))
    near_misses, n_rare = [], 0
    for key, replacement in replacements.items():
        form = strip_variant(key)
        is_spelled_alike = alphabet.issuperset(key) and len(key) <= max_length
        is_merge = replacement in tokens and strip_variant(replacement or key) == form
        if is_merge or key in BOUNDARY_TOKENS:
            n_rare += 1
        elif similar := by_case.get(key.casefold()) or (
            not is_spelled_alike and by_form.get(form)
        ):
            near_misses.append(f"{similar!r} for {key!r}")
        elif is_spelled_alike or TAG_PATTERN.fullmatch(key):
            n_rare += 1
    if n_rare == len(replacements):
        return
    advice = f"They have tokens such as {sorted(tokens)[:8]}. Correct or omit it."
    if near_misses:
        advice = f"Did you mean {', '.join(near_misses[:5])}?"
    raise InputError(
        t"{Parameter(parameter)} matches no token of the training utterances: it lists "
        t"{list(replacements)[:5]}. {advice} {DISABLE_ADVICE}"
    )


def _check_entry_case(
    parameter: str, replacements: Mapping[str, str | None], tokens: Set[str]
) -> None:
    """Raise if a key is an unlisted token in a case that the inventory never uses."""
    alphabet = "".join(tokens)
    if not ((is_upper := alphabet.isupper()) or alphabet.islower()):
        return
    for key, replacement in replacements.items():
        token = key.upper() if is_upper else key.lower()
        is_listed = token in replacements or token == replacement
        # One letter in the other case may be a rare phone, as in SAMPA's "S" and "tS".
        n_mismatches = sum(map(str.islower if is_upper else str.isupper, key))
        if n_mismatches > 1 and token in tokens and not is_listed:
            raise InputError(
                t"{Parameter(parameter)} has {key!r}, which matches no token of the "
                t"training utterances. Did you mean {token!r}? {DISABLE_ADVICE}"
            )


def check_vocabulary(tokens: Set[str], corpus_tokens: Set[str]) -> None:
    """Raise `InputError` if a vocabulary's ``tokens`` do not match the corpus's."""
    absent = tokens - corpus_tokens
    folded = {token.casefold() for token in corpus_tokens - tokens}
    mismatches = [token for token in absent if token.casefold() in folded]
    has_other_case = len(mismatches) > MAX_CASE_MISMATCH_FRACTION * len(tokens)
    if absent and corpus_tokens and (absent == tokens or has_other_case):
        raise InputError(
            t"{Parameter('vocabulary')} seems to use another phone inventory: it has "
            t"tokens such as {sorted(mismatches or absent)[:5]}, which are not in the "
            t"utterances. Use the same tokens in both, or translate them with "
            t"{Parameter('token_map')}. {DISABLE_ADVICE}"
        )
