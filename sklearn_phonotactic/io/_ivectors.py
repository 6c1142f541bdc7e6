"""iVectors as a Kaldi text archive or an ``.npz`` file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from .._utils.atomic import StrPath, open_atomic
from ._files import open_text_output
from ._saved_counts import check_row_ids


def write_ivectors(
    path: StrPath, ids: Iterable[str | int], ivectors: ArrayLike
) -> None:
    """Write iVectors as Kaldi text vectors, or as an ``.npz`` file.

    Parameters
    ----------
    path : path
        The output file, which is replaced atomically. With the suffix ``.npz`` it has
        the arrays ``ids`` and ``ivectors``. Otherwise it is a Kaldi text archive,
        gzipped if the suffix is ``.gz``.
    ids : iterable of n_utterances str or int
        Distinct, printable ids. For Kaldi they cannot be empty or contain spaces.
    ivectors : array-like of shape (n_utterances, n_components)
        Finite values. They are written in this order, and without rounding.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "ivectors.ark")
    ...     write_ivectors(path, ["utt1", "utt2"], [[0.5, -1.25], [0, 2]])
    ...     print(path.read_text())
    utt1  [ 0.5 -1.25 ]
    utt2  [ 0.0 2.0 ]
    """
    dtypes = [np.float64, np.float32]
    vectors = check_array(ivectors, dtype=dtypes, input_name="ivectors")
    row_ids = check_row_ids(ids, len(vectors))
    if Path(path).suffix.lower() == ".npz":
        with open_atomic(path) as file:
            np.savez(file, ids=np.array(row_ids), ivectors=vectors)
        return

    if invalid_ids := [row_id for row_id in row_ids if not row_id or " " in row_id]:
        raise ValueError(
            f"A Kaldi id cannot be empty or contain a space. Got {invalid_ids[:5]}. "
            "Rename them, or write an .npz file."
        )
    with open_text_output(path) as text_file:
        for row_id, vector in zip(row_ids, vectors, strict=True):
            first, *others = vector.astype(str).tolist()
            if "." not in first:  # kaldiio 2.18.1 would read 1e-05 as an integer.
                first = first.replace("e", ".0e")
            values = " ".join([first, *others])
            text_file.write(f"{row_id}  [ {values} ]\n")
