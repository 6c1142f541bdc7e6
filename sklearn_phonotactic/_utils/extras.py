"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Import ``module``, or raise ``ImportError`` naming the extra that has it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module} is not installed. In the sklearn-phonotactic source directory, "
            f'run: pip install ".[{extra}]"',
            name=module,
        ) from error
