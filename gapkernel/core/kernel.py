"""A kernel as the layers below `kernels` see it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.errors import UnsupportedError
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.core.terms import Term
from gapkernel.encoding.collection import Encoded


class KernelLike(Protocol):
    """What matrices, searches and explanations ask of a kernel. `kernels/base.py` describes each member."""

    @property
    def parameters(self) -> dict[str, Any]: ...

    @property
    def _is_cosine(self) -> bool: ...

    def with_options(self, *, dtype: str) -> KernelLike: ...

    def pair(self, s: Any, t: Any) -> float: ...

    def _sides(self, X: Iterable[Any], Y: Iterable[Any] | None) -> tuple[Encoded, Encoded]: ...

    def _engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine: ...

    def _feature_map(self, matrix: Any) -> FeatureMap: ...

    def _sketch(self, items: Any, dim: int, seed: int, options: Options) -> np.ndarray: ...

    def _terms(self, term: Term) -> Iterator[Term]: ...

    def _continuous(self) -> list[str]: ...

    def _unsupported(self, operation: str) -> UnsupportedError: ...
