"""The bundled telephone prompts."""

from importlib.resources import files

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Bunch


def load_prompts(
    *, min_seconds: float = 0.0, return_X_y: bool = False
) -> Bunch | tuple[list[str], NDArray]:
    """Load phone strings of telephone prompts in five languages.

    Each language has one voice, so voice and language are confounded: use the set
    for examples, not to measure accuracy. ``DESCR`` has the credits and the license.

    Parameters
    ----------
    min_seconds : float, default=0.0
        Minimum duration of the returned prompts. Many are a single word.
    return_X_y : bool, default=False
        Whether to return only ``(data, target)``.

    Returns
    -------
    prompts : Bunch
        ``data`` is a list of n_utterances phone strings. ``target`` (the language),
        ``prompt`` (a name that translations share) and ``seconds`` are arrays of shape
        (n_utterances,). ``DESCR`` is the description.

    Examples
    --------
    >>> from sklearn_phonotactic.datasets import load_prompts
    >>> prompts = load_prompts()
    >>> len(prompts.data), sorted(set(prompts.target.tolist()))
    (2745, ['en', 'es', 'fr', 'it', 'ru'])
    """
    directory = files(__package__) / "data"
    _, *lines = (directory / "prompts.tsv").read_text("utf-8").splitlines()
    rows = [line.split("\t") for line in lines]
    rows = [row for row in rows if float(row[2]) >= min_seconds]
    if not rows:
        raise ValueError(f"All prompts are shorter than {min_seconds=}. Reduce it.")
    languages, names, seconds, phones = zip(*rows, strict=True)
    if return_X_y:
        return list(phones), np.array(languages)
    return Bunch(
        data=list(phones),
        target=np.array(languages),
        prompt=np.array(names),
        seconds=np.array(seconds, float),
        DESCR=(directory / "prompts.md").read_text("utf-8"),
    )
