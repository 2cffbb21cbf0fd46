"""How a stored matrix records its kernel and its input. Later releases must record them alike, or it cannot resume."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from gapkernel.encoding.collection import Encoded
from gapkernel.encoding.similarity import Similarity


def describe(kernel: Any) -> dict[str, Any]:
    """The kernel as JSON: its name, and the parameters that differ from their defaults.

    Leaving defaults out keeps the description the same when a release adds a parameter.
    Options, such as `n_jobs`, are not parameters and are left out too.
    """
    parameters = {}
    for field in fields(kernel):
        value = getattr(kernel, field.name)
        if field.name in ("tokenizer", "function") and callable(value):
            # A function has no lasting name, and needs none: the fingerprint covers what it returned.
            parameters[field.name] = "function"
        elif value != field.default:
            parameters[field.name] = _plain(value)
    return {"name": type(kernel).__name__, "parameters": parameters}


def fingerprint(rows: Encoded, columns: Encoded) -> str:
    """A SHA-256 of the tokenised input, which also tells a symmetric matrix from a rectangular one."""
    sides = [rows] if rows is columns else [rows, columns]
    return hashlib.sha256(b"".join(side.fingerprint() for side in sides)).hexdigest()


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return describe(value)
    if isinstance(value, Similarity):
        return {"sha256": value._digest}
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(inner) for inner in value]
    if isinstance(value, np.generic):
        return _plain(value.item())
    return value if value is None or isinstance(value, str | int | float) else ascii(value)
