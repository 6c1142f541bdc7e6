"""PyTorch devices, and the array operations that the array API lacks.

Numerical code takes its namespace from `get_namespace`, so that one implementation
serves NumPy arrays and tensors. A ``device`` of None means NumPy.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse, sparray

from .arrays import add_rows
from .extras import import_extra
from .memory import get_memory_limit
from .parallel import ParallelMap, SharedContext, open_parallel_map

type Array = Any  # A NumPy array or a PyTorch tensor.

HOST_TYPES = np.ndarray, np.generic, sparray


@cache
def _import_torch() -> ModuleType:
    import_extra("torch", "gpu")
    return import_extra("array_api_compat.torch", "gpu")


def is_tensor(array: object) -> bool:
    """Return whether an array is on a PyTorch device."""
    return not isinstance(array, HOST_TYPES)


def get_namespace(array: Array) -> Any:
    """Return the array API namespace of ``array``."""
    return _import_torch() if is_tensor(array) else np


def check_device(device: str | None) -> str | None:
    """Return ``device``, or raise if PyTorch is missing or cannot compute on it."""
    if device is not None:
        xp = _import_torch()
        try:
            float(xp.ones(1, dtype=xp.float64, device=device))
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            raise ValueError(
                f"PyTorch cannot compute in float64 on device={device!r}: {error}"
            ) from error
    return device


def find_available_device(device: str | None) -> str | None:
    """Return ``device``, or None if this machine lacks it. Results are the same."""
    try:
        return check_device(device)
    except ImportError, ValueError:
        return None


@contextmanager
def _disable_tf32() -> Iterator[None]:
    matmul = import_extra("torch", "gpu").backends.cuda.matmul
    precision, matmul.fp32_precision = matmul.fp32_precision, "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = precision


_full_precision = SharedContext(_disable_tf32)  # The stopping rules assume float32.


@contextmanager
def open_device_map(device: str | None, n_jobs: int | None) -> Iterator[ParallelMap]:
    """Provide a ``map``: threaded for NumPy, and serial for a PyTorch device."""
    with open_parallel_map(n_jobs) if device is None else _full_precision as context:
        yield context or map


def get_free_memory(device: str | None) -> float:
    """Return the bytes that are available on ``device``."""
    if device is None or not device.startswith("cuda"):
        return get_memory_limit()
    cuda = import_extra("torch", "gpu").cuda
    cached_bytes = cuda.memory_reserved(device) - cuda.memory_allocated(device)
    return cuda.mem_get_info(device)[0] + cached_bytes


def to_device(array: NDArray, device: Any) -> Array:
    """Copy a NumPy array to ``device``, or return it as it is for None."""
    if device is None:
        return array
    return _import_torch().tensor(np.ascontiguousarray(array), device=device)


def move_like(array: NDArray, reference: Array) -> Array:
    """Put a NumPy array on the device of ``reference``."""
    return to_device(array, reference.device) if is_tensor(reference) else array


def to_numpy(array: Array) -> NDArray:
    """Return an array or a tensor as a NumPy array."""
    return array.cpu().numpy() if is_tensor(array) else array


def convert_dtype(array: Array, dtype: Any) -> Array:
    """Convert a sparse array, an array or a tensor, without a needless copy."""
    return array.to(dtype) if is_tensor(array) else array.astype(dtype, copy=False)


def compute_row_dots(left: Array, right: Array) -> Array:
    """Return ``vecdot(left, right)``, without PyTorch's slow batched product."""
    return (left * right).sum(-1) if is_tensor(left) else np.vecdot(left, right)


def divide_where(dividend: Array, divisor: Array, mask: Array, default: Array) -> Array:
    """Return the quotient where ``mask`` is true, and ``default`` elsewhere."""
    xp = get_namespace(divisor)
    return xp.where(mask, dividend / xp.where(mask, divisor, 1), default)


def clip_below(array: Array, floor: float) -> Array:
    """Raise the entries below ``floor`` to it, in place."""
    return (
        array.clamp_(floor) if is_tensor(array) else np.maximum(array, floor, out=array)
    )


def take_rows(array: Array, rows: Array) -> Array:
    """Return ``array[rows]``. NumPy's ``take`` is faster than its indexing."""
    return array[rows] if is_tensor(array) else array.take(rows, axis=0)


def scatter_add(target: Array, rows: Array, vectors: Array) -> None:
    """Add ``vectors[i]`` to ``target[rows[i]]``, where rows may repeat."""
    if is_tensor(target):
        target.index_add_(0, rows, vectors)
    else:
        add_rows(target, rows, vectors)


def multiply_matrices(left: Array, right: Array) -> Array:
    """Return ``left @ right``, on the device and in the dtype of a tensor operand."""
    if is_tensor(left) == is_tensor(right):
        return left @ right
    if is_tensor(left):
        product = multiply_matrices(right.T, left.T)
        return product.T if product.ndim == 2 else product
    if not issparse(left):
        return move_like(left, right).to(right.dtype) @ right
    entries = left.tocoo()
    rows, columns = (move_like(i.astype(np.int64), right) for i in entries.coords)
    terms = right[columns]
    terms *= move_like(entries.data, right)[:, None]
    product = right.new_zeros((left.shape[0], right.shape[1]))
    scatter_add(product, rows, terms)
    return product
