"""Model files: joblib, pickle and skops."""

import gc
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import IO, Any
from zipfile import is_zipfile

import joblib
import numpy as np

from .._utils.atomic import StrPath
from .._utils.errors import FileError, Parameter
from .._utils.extras import import_extra
from .._utils.upstream import open_joblib_stream
from ._allow_list import (
    CALLABLES,
    UntrustedContentError,
    find_estimator_class,
    is_listed,
    sanitize_attributes,
)
from ._unpickler import RestrictedUnpickler


class CorruptModelError(FileError):
    """A file that is damaged, or that is not a model file."""


def load_model(path: StrPath, *, allow_pickle: bool = False) -> Any:
    """Load a saved model without running code that the file chooses.

    The file may hold the estimators of this package and of scikit-learn, with the
    arrays, splitters, scorers and distributions that they use. An estimator's
    ``memory``, ``cache_directory`` and callbacks are dropped. This is not a sandbox: a
    crafted file can still exhaust the memory, or pass invalid arrays to compiled code.

    Parameters
    ----------
    path : str or path-like
        A file from ``joblib.dump`` or ``pickle.dump``, compressed or not. A name that
        ends in ``.skops`` is read with skops, which needs the ``skops`` extra.
    allow_pickle : bool, default=False
        Whether to load any content, such as your own classes and functions. The file
        can then run any code.

    Returns
    -------
    model : object

    Raises
    ------
    ValueError
        If the file is damaged, or has content that needs `allow_pickle`.

    Examples
    --------
    >>> import joblib, tempfile
    >>> from sklearn_phonotactic import LengthNormalizer, io
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = joblib.dump(LengthNormalizer(), f"{directory}/model.joblib")
    ...     io.load_model(f"{directory}/model.joblib")
    LengthNormalizer()
    """
    serializer = import_serializer(Path(path))
    is_skops = serializer is not joblib
    with Path(path).open("rb") as file:
        try:
            if is_skops:
                return _load_skops(serializer, file.read(), allow_pickle)
            return joblib.load(file) if allow_pickle else _load_restricted(file)
        except UntrustedContentError as error:
            remedy = Parameter("allow_pickle", True)
            raise FileError(
                path,
                None,
                t"the model was not loaded, since it has {error}, which is not on the "
                t"allow-list. If you trust the file to run any code, pass {remedy}.",
            ) from None
        except MemoryError:
            raise
        except Exception as error:  # A corrupt file can raise almost any type.
            problem = (
                f"this cannot be loaded as a {'skops' if is_skops else 'joblib'} model "
                f"({type(error).__name__}: {error!s:.300})."
            )
            if not is_skops and is_zipfile(path):
                problem = "this is not a joblib file. If it is skops, name it *.skops."
            raise CorruptModelError(path, None, problem) from error


def import_serializer(path: Path) -> ModuleType:
    """Return ``skops.io`` if the name ends in ``.skops``, and otherwise joblib."""
    is_skops = path.name.lower().endswith(".skops")
    return import_extra("skops.io", "skops") if is_skops else joblib


def _load_restricted(file: IO[bytes]) -> Any:
    with open_joblib_stream(file, "") as (stream, _):
        return RestrictedUnpickler(stream).load()


def _load_skops(skops: ModuleType, data: bytes, allow_pickle: bool) -> Any:
    """Load the types that skops trusts, and those of this package."""
    types = skops.get_untrusted_types(data=data)
    if allow_pickle:
        return skops.loads(data, types)
    if untrusted_types := [name for name in types if not _is_package_type(name)]:
        raise UntrustedContentError(untrusted_types)
    model = skops.loads(data, types)
    for instance in _iter_instances(model):
        sanitize_attributes(instance)
    return model


def _is_package_type(qualified_name: str) -> bool:
    module, _, name = qualified_name.rpartition(".")
    return module.partition(".")[0] == "sklearn_phonotactic" and bool(
        is_listed(CALLABLES, module, name) or find_estimator_class(module, name)
    )


def _iter_instances(root: Any) -> Iterator[Any]:
    """Yield each scikit-learn estimator or scorer that is reachable from ``root``."""
    pending, visited = [root], {}
    while pending:
        value = pending.pop()
        if id(value) in visited or isinstance(value, type | FunctionType | ModuleType):
            continue
        visited[id(value)] = value
        pending += gc.get_referents(value)
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            pending += value.ravel().tolist()
        elif hasattr(type(value), "get_metadata_routing"):
            yield value
