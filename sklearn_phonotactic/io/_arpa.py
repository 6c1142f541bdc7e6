"""Back-off n-gram models as ARPA files."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol, TypedDict, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from .._utils.atomic import StrPath, open_atomic
from ..feature_extraction._corpus import END, START

UNKNOWN_TOKEN = "<unk>"
LOG_ZERO = -99
MAX_NAME_CHARACTERS = 50
WINDOWS_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d")  # Four are ISO 639 codes.


class BackoffModel(TypedDict):
    """A model for each class. The lists of arrays have an item per order, from 1."""

    classes: list[Any]
    tokens: list[str]
    ngrams: list[NDArray]  # Indices into tokens. len(tokens) is the unknown token.
    log_probs: list[NDArray]  # (n_ngrams, n_classes), in nats
    log_backoffs: list[NDArray]  # The same, without the highest order.


@runtime_checkable
class SupportsBackoffExport(Protocol):
    """A classifier that `write_arpa` accepts."""

    def export_backoff_model(self) -> BackoffModel:
        """Return the fitted models."""


def write_arpa(classifier: SupportsBackoffExport, folder: StrPath) -> dict[Any, Path]:
    """Write each language's back-off model as an ARPA file.

    A reader's base-10 scores, summed over the tokens that have a full history, equal
    ``sequence_log_likelihood / log(10)``. ``<s>`` and ``</s>`` have probability 0
    unless they were training tokens, so configure the reader not to add them.

    Parameters
    ----------
    classifier : MMINgramClassifier or MMIBigramClassifier
        A fitted classifier. With ``max_iter=0`` it has the maximum-likelihood models.
    folder : path
        The output directory, created if missing. Each file is replaced atomically.

    Returns
    -------
    paths : dict of n_classes paths
        Each label's file: ``LABEL.arpa``, or ``INDEX.SANITIZED_LABEL.arpa`` if the
        label is not a valid and unique file name on every operating system.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_phonotactic import MMIBigramClassifier
    >>> from sklearn_phonotactic.io import write_arpa
    >>> model = MMIBigramClassifier(max_iter=0).fit(["a b a", "b b"], ["cs", "es/MX"])
    >>> with TemporaryDirectory() as directory:
    ...     paths = write_arpa(model, directory)
    >>> {label: path.name for label, path in paths.items()}
    {'cs': 'cs.arpa', 'es/MX': '1.es_MX.arpa'}
    """
    if not isinstance(classifier, SupportsBackoffExport):
        raise ValueError(
            f"Expected an MMI classifier, got a {type(classifier).__name__}. Pass a "
            "Pipeline's last step, or a search's best_estimator_."
        )
    model = classifier.export_backoff_model()
    for token in model["tokens"]:
        if token in (UNKNOWN_TOKEN, UNKNOWN_TOKEN.upper()) or re.search(
            r"[\s\0]", token
        ):
            raise ValueError(
                f"ARPA readers parse the token {token!r} as a separator or as the "
                "unknown token. Rename it with token_map, and fit again."
            )
    tokens = np.array([*model["tokens"], UNKNOWN_TOKEN], dtype=object)
    names = [list(map(" ".join, tokens[ngrams].tolist())) for ngrams in model["ngrams"]]
    file_names = _make_file_names(list(map(str, model["classes"])))
    paths = [Path(folder, file_name) for file_name in file_names]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for class_index, path in enumerate(paths):
        with open_atomic(path) as file:
            file.writelines(map(str.encode, _format_lines(model, names, class_index)))
    return dict(zip(model["classes"], paths, strict=True))


def _make_file_names(labels: list[str]) -> Iterator[str]:
    """Yield unique names. Only a sanitized name has two dots, so none collide."""
    keys = [unicodedata.normalize("NFKC", label).casefold() for label in labels]
    key_counts = Counter(keys)
    for index, (label, key) in enumerate(zip(labels, keys, strict=True)):
        stem = re.sub(r"^-|[^\w-]|^$", "_", label[:MAX_NAME_CHARACTERS])
        is_valid = stem == label and not WINDOWS_DEVICES.fullmatch(key)
        prefix = "" if is_valid and key_counts[key] == 1 else f"{index}."
        yield f"{prefix}{stem}.arpa"


def _format_lines(
    model: BackoffModel, ngram_names: list[list[str]], class_index: int
) -> Iterator[str]:
    """Yield the lines of one class's file. Readers require ``<s>`` and ``</s>``."""
    missing = [token for token in (START, END) if token not in model["tokens"]]
    sections = [missing + ngram_names[0], *ngram_names[1:]]

    def format_column(log_values: NDArray, size: int, fill: int) -> list[str]:
        values = (log_values[:, class_index] / np.log(10)).tolist()
        return [f"{value:z.7f}" for value in [fill] * (size - len(values)) + values]

    yield "\\data\\\n"
    yield from (f"ngram {n}={len(names)}\n" for n, names in enumerate(sections, 1))
    for i, names in enumerate(sections):
        yield f"\n\\{i + 1}-grams:\n"
        columns = [format_column(model["log_probs"][i], len(names), LOG_ZERO), names]
        if i < len(model["log_backoffs"]):
            columns.append(format_column(model["log_backoffs"][i], len(names), 0))
        yield from ("\t".join(row) + "\n" for row in zip(*columns, strict=True))
    yield "\n\\end\\\n"
