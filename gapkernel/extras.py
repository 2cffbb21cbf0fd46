"""Imports of the packages that only an extra installs."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed; it comes with gapkernel's {extra!r} extra: "
            f'run pip install ".[{extra}]" in a clone of gapkernel',
            name=error.name,
        ) from error
