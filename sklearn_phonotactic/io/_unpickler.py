"""An unpickler of joblib files and plain pickles that enforces the allow-list."""

import pickle
from dataclasses import dataclass
from importlib import import_module
from types import FunctionType
from typing import IO, Any, NoReturn

import numpy as np
from joblib.numpy_pickle import NumpyArrayWrapper, NumpyUnpickler
lazy from scipy import stats

from ._allow_list import (
    DISCARDED_CLASSES,
    STATEFUL_CLASSES,
    STRING_METHODS,
    UntrustedContentError,
    find_callable,
    find_estimator_class,
    is_listed,
    sanitize_attributes,
)

# Protocols below 3 write the names of Python 2.
RENAMED_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
RENAMED_BUILTINS = {"long": "int", "unicode": "str", "xrange": "range"}
# The dispatch table of pickle's Python implementation, without joblib's changes.
STANDARD_OPCODES: dict[int, Any] = pickle._Unpickler.dispatch


@dataclass(frozen=True, slots=True)
class _ClassReference:
    """A class that a file may instantiate, but whose constructor it may not call."""

    cls: type

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UntrustedContentError(f"a call of {self.cls.__name__}")


class _Discarded:
    """The replacement for a member of `DISCARDED_CLASSES`."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _resolve_class(value: Any) -> Any:
    return value.cls if isinstance(value, _ClassReference) else value


def _is_distribution(value: Any) -> bool:
    return isinstance(value, stats.rv_continuous | stats.rv_discrete)


def _restore_object(cls: Any, base: Any, state: Any) -> Any:
    """Replace ``copyreg._reconstructor``, which protocols 0 and 1 use."""
    if base is object:
        return object.__new__(_resolve_class(cls))
    if base is not dict and base is not tuple:
        raise UntrustedContentError("copyreg._reconstructor")
    instance = base.__new__(cls, state)
    if base is dict:
        dict.update(instance, state)
    return instance


def _get_method(instance: Any, name: str) -> Any:
    """Replace ``getattr``, by which pickle saves a method such as ``str.split``."""
    if instance is str and type(name) is str and name in STRING_METHODS:
        return getattr(str, name)
    if _is_distribution(instance):
        return None  # This part of a distribution's state is unused.
    raise UntrustedContentError(f"builtins.getattr, for the attribute {name!r:.60}")


def _get_distribution_state(distribution: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Return SciPy's own state, since ``__setstate__`` executes text from the state."""
    original: Any = getattr(stats, state["name"], None)
    if type(distribution) is not type(original):
        raise UntrustedContentError(f"the distribution {state['name']!r:.60}")
    return dict(original.__getstate__(), _random_state=state["_random_state"])


REPLACEMENTS = {
    ("builtins", "getattr"): _get_method,
    ("copyreg", "_reconstructor"): _restore_object,
    ("numpy", "memmap"): np.ndarray,  # joblib saves the data of a memory map.
}


class RestrictedUnpickler(NumpyUnpickler):
    """Raise `UntrustedContentError` before anything outside the allow-list is used."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__("", file, ensure_native_byte_order=True)
        self.globals_by_id: dict[int, Any] = {}

    def find_class(self, module: str, name: str) -> Any:
        """Return the object for a global name."""
        if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
            raise pickle.UnpicklingError("invalid name")  # Text can resemble opcodes.
        module = RENAMED_MODULES.get(module, module)
        name = RENAMED_BUILTINS.get(name, name) if module == "builtins" else name
        value: Any
        if (module, name) in REPLACEMENTS:
            value = REPLACEMENTS[module, name]
        elif is_listed(DISCARDED_CLASSES, module, name):
            value = _Discarded
        elif is_listed(STATEFUL_CLASSES, module, name):
            value = _ClassReference(getattr(import_module(module), name))
        elif (value := find_callable(module, name)) is None:
            if (cls := find_estimator_class(module, name)) is None:
                raise UntrustedContentError(f"{module:.99}.{name:.99}")
            value = _ClassReference(cls)
        self.globals_by_id[id(value)] = value
        return value

    def load_newobj(self) -> None:
        """Create an instance without calling its constructor."""
        self.stack[-2] = _resolve_class(self.stack[-2])
        STANDARD_OPCODES[pickle.NEWOBJ[0]](self)

    def load_build(self) -> None:
        """Set the state of an instance, and check the result."""
        instance, state = self.stack[-2:]
        if self._is_shared(instance):
            raise UntrustedContentError(
                f"a change to {_resolve_class(instance)!r:.200}"
            )
        if _is_distribution(instance):
            self.stack[-1] = _get_distribution_state(instance, state)
            STANDARD_OPCODES[pickle.BUILD[0]](self)
            return
        STANDARD_OPCODES[pickle.BUILD[0]](self)
        if getattr(instance, "__dict__", None):
            sanitize_attributes(instance)
        if isinstance(instance, NumpyArrayWrapper):
            self.stack[-1] = self._read_array(instance)

    def _is_shared(self, value: Any) -> bool:
        """Return whether the rest of the process also uses an object."""
        return (
            id(value) in self.globals_by_id
            or isinstance(value, type | FunctionType | np.ufunc | _ClassReference)
            or (isinstance(value, np.dtype) and value is np.dtype(value.type))
        )

    def _read_array(self, wrapper: NumpyArrayWrapper) -> Any:
        if not isinstance(wrapper.dtype, np.dtype):
            raise pickle.UnpicklingError("An array has no dtype.")
        if not wrapper.dtype.hasobject:
            return wrapper.read(self, self.ensure_native_byte_order)
        # An object array is a nested pickle, whose opcodes joblib would not check.
        nested_unpickler = RestrictedUnpickler(self.file_handle)
        nested_unpickler.globals_by_id = self.globals_by_id
        return nested_unpickler.load()

    dispatch = STANDARD_OPCODES | {
        pickle.BUILD[0]: load_build,
        pickle.NEWOBJ[0]: load_newobj,
    }
