"""The Arabic dialect corpus of Ali et al., downloaded on first use."""

from collections.abc import Iterator
from hashlib import sha256
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import fetch_file, get_data_home
from sklearn.utils import Bunch

from .._utils.atomic import StrPath

BASE_URL = (
    "https://raw.githubusercontent.com/qcri/dialectID/"
    "3e38fb259a842c629643daf99a02073226527579/data"
)
CHECKSUMS = {
    ("train", "phones"): {
        "EGY": "12b241c777a8f94e55bf3e2da0070af4ce872e5fcea699323e7e4ce972458faa",
        "GLF": "4c84c3d456aead313e733d29fd05588fe0cbfaf037a17b4afb33ab9e26afc687",
        "LAV": "30b0cd561d955bb30d54ae3020fa65072c84de959f855db8b697471b2c5e5d7c",
        "MSA": "bee13c63140c31771ce9dffd0b28a5f18963a4137fe6280aeecfc595a16d2444",
        "NOR": "25dea419b07e24f6373430f1874d4ab5cf7cf6526c6ab03d1bdf8d25401259db",
    },
    ("test", "phones"): {
        "EGY": "af6de4e7266d0b7dc259688baab3ffeca625ce199e7503836c30e814e1ee18c8",
        "GLF": "6fb8d87d906a51aaef34e3756866229040a199f6e353e9f1e4f8d5f1dc6f1447",
        "LAV": "dee8f2e60a7892a27654123756db9f595904a699076a176103ad9f491db6cce6",
        "MSA": "4b9dd023007ebbd52a1b5683d85b9e8d0b608c4bb135345fb2811d376c62abff",
        "NOR": "ed34f0db67ee79d21d9493d2df6f4ef66301a21c892d44069d969887c262acc4",
    },
    ("train", "phone_duration"): {
        "EGY": "c24c8cea63542b6a537b0b3642a334df29f60c611536cad134977d2a149fd525",
        "GLF": "e780985fa2fb42bbe26d2ef568d91079517439082b5b0cb628fefa3f64238155",
        "LAV": "b987a8332c3ab1622c8144cf3d6a21c74d9ce87a8e564db5756efeb618129d5b",
        "MSA": "f1868bd2ce87ec588c6f3b1cd685232e197317f35fd8007c2a4a50f8e878155d",
        "NOR": "76c3ea8b0c834b0094fa345a3bb198c41edcbeb60cd9d415b011096ecb505f38",
    },
    ("test", "phone_duration"): {
        "EGY": "7277a72a0cbac48c73ca67eba7ec16ed6e08f397b638ed0badb93ad773e6872a",
        "GLF": "3b816607d16391174be10adafd879847719195ab83fb4292d4ac413d60e4cfb2",
        "LAV": "aff008bba6dbca8d9184ff51bcf3188c1734acc29835c9e0aa8688fe9ac9f5fa",
        "MSA": "cfcccbdebe079b847534f494b11f4fb45762c1f5e9f01770a9757b841b1e4866",
        "NOR": "cc333b9e42e549c27663b4000ab75e230fba871dd33c04dba83dd719133bf289",
    },
}
DESCRIPTION = """\
Phone-recogniser output for Arabic broadcast speech in five dialects: Egyptian (EGY),
Gulf (GLF), Levantine (LAV), Modern Standard (MSA) and North African (NOR). The official
split has 8,225 training and 1,562 test utterances, of which 960 and 6 are empty. The 33
phone symbols are case-sensitive. Some training ids occur in two dialects.

Collected and labelled by Ali et al., "Automatic Dialect Detection in Arabic Broadcast
Speech", Interspeech 2016. From the MIT-licensed repository github.com/qcri/dialectID.
"""


def fetch_arabic_dialects(
    *,
    subset: str = "train",
    data_home: StrPath | None = None,
    download_if_missing: bool = True,
    durations: bool = False,
    return_X_y: bool = False,
) -> Bunch | tuple[list[str], NDArray]:
    """Load phone strings of Arabic broadcast speech in five dialects.

    The files (4 MB) come from a fixed commit, and are checked against their SHA-256
    checksums on every load. A corrupt file is downloaded again, with a warning.

    Parameters
    ----------
    subset : {"train", "test"}, default="train"
        The part of the official split.
    data_home : path-like, default=None
        Parent directory of the ``arabic-dialects`` cache. None uses scikit-learn's.
    download_if_missing : bool, default=True
        If False, raise an OSError instead of using the network.
    durations : bool, default=False
        Whether to fetch each phone's duration too (12 MB more).
    return_X_y : bool, default=False
        Whether to return only ``(data, target)``.

    Returns
    -------
    corpus : Bunch
        ``data`` is a list of n_utterances phone strings, sorted by dialect. ``target``
        (the dialect) and ``ids`` are arrays of shape (n_utterances,). ``DESCR`` has
        the description and the credit. If requested, ``durations`` is a list of
        n_utterances arrays of shape (n_phones,), in seconds.

    Examples
    --------
    >>> from sklearn_phonotactic.datasets import fetch_arabic_dialects
    >>> len(fetch_arabic_dialects(subset="test").data)  # doctest: +SKIP
    1562
    """
    if subset not in ("train", "test"):
        raise ValueError(f"subset must be 'train' or 'test'. Got {subset!r}.")
    directory = Path(get_data_home(data_home), "arabic-dialects")

    def iter_utterances(suffix: str) -> Iterator[tuple[str, str, list[str]]]:
        for dialect, checksum in CHECKSUMS[subset, suffix].items():
            name = f"{subset}.IS2016/{dialect}.{suffix}"
            url = f"{BASE_URL}/{name}"
            text = _fetch_text(url, directory / name, checksum, download_if_missing)
            for utterance_id, *tokens in map(str.split, text.splitlines()):
                yield dialect, utterance_id, tokens

    dialects, ids, phones = zip(*iter_utterances("phones"), strict=True)
    data, target = list(map(" ".join, phones)), np.array(dialects)
    if return_X_y:
        return data, target
    corpus = Bunch(data=data, target=target, ids=np.array(ids), DESCR=DESCRIPTION)
    if durations:
        # Join by id: one duration file orders its utterances differently.
        milliseconds = {
            (dialect, utterance_id): [token.rpartition("_")[2] for token in tokens]
            for dialect, utterance_id, tokens in iter_utterances("phone_duration")
        }
        keys = zip(dialects, ids, strict=True)
        corpus.durations = [np.array(milliseconds[key], float) / 1000 for key in keys]
    return corpus


def _fetch_text(url: str, path: Path, checksum: str, download_if_missing: bool) -> str:
    """Return the text at ``path``, after downloading it if it is missing or corrupt."""
    if not download_if_missing:
        if not path.exists() or sha256(path.read_bytes()).hexdigest() != checksum:
            state = "corrupt" if path.exists() else "missing"
            raise OSError(f"{path} is {state}. Pass download_if_missing=True.")
        return path.read_text("utf-8")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        # A retry would discard its HTTPError unclosed.
        fetch_file(url, path.parent, path.name, checksum, n_retries=0)
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError):
            error.close()
        raise OSError(
            f"Could not download {url} ({error}). Try again, or save it as {path}."
        ) from error
    return path.read_text("utf-8")
