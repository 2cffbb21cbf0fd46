"""The interface of a kernel: the hooks that a family supplies, and what the layers below `kernels` may ask for.

The hooks are private, and `kernels/base.py` builds every operation on them. A family explains its values one `Term` of
a sum at a time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.errors import UnsupportedError
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Encoded, Items
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Listed: TypeAlias = "tuple[csr_array, list[Any]]"  # a row of features for each item, and the name of each column
Scale = Callable[[], Wide]  # computes a factor for each item
Contributions = list[tuple[Any, float]]
# A weight for each position of the row and, if there is just one column, for each position of that.
Attribution = tuple[np.ndarray, np.ndarray]


class KernelLike(ABC):
    """A family writes `_encode` and `_raw_engine`, and any other hook that it can. "Raw" means before normalising."""

    _explainer: ClassVar[Explainer | None] = None

    @abstractmethod
    def _encode(self, items: Items, name: str) -> Encoded:
        """The items as arrays. `name` is the argument's, for errors."""

    @abstractmethod
    def _raw_engine(self, rows: Any, columns: Any, options: Options) -> Engine:
        """The engine for two results of `_encode`, which are one object for a symmetric matrix.

        Its jets hold the derivatives by the paths in `options.wrt`, which are among those of `_continuous`.
        """

    def _check_tokens(self, rows: Any, columns: Any) -> None:  # noqa: B027
        """Warn of a parameter that covers no token. This sees a call's whole input, where an engine may see a part."""

    def _continuous(self) -> list[str]:
        """The paths of the parameters that have a derivative."""
        return []

    def _raw_feature_map(self, items: Any, options: Options) -> FeatureMap | None:
        """The kernel as two linear maps, or None where these items have too many features for that."""
        return None

    def _features(self, items: Any, scale: Scale) -> Listed:
        """The raw features in float64, row i times scale()[i], and their names.

        `scale` may compute norms in quadratic time, so a refusal comes before the call.
        """
        raise self._unsupported("features")

    def _sketch(self, items: Any, dim: int, seed: int, options: Options) -> np.ndarray:
        raise self._unsupported("sketch")

    def _unsupported(self, operation: str) -> UnsupportedError:
        return UnsupportedError(f"{operation} is not available for {self!r}")

    # `Kernel` supplies the rest for every family, and describes them.

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Any]: ...

    @property
    @abstractmethod
    def _is_cosine(self) -> bool: ...

    @abstractmethod
    def _engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine: ...

    @abstractmethod
    def _feature_map(self, matrix: Any) -> FeatureMap: ...


@dataclass(frozen=True, eq=False)
class Term:
    """Σ_j scales[j] · K(row, columns[j]), with K raw: norms and factors are in the scales."""

    kernel: Any
    row: Any  # an encoded collection of one item
    columns: Any
    scales: Wide
    pair: tuple[Any, ...] = ()  # for `explain`, the two items before encoding


class Explainer(NamedTuple):
    """A family's ways to divide a value among features and among positions."""

    contributions: Callable[[Term, int], Contributions]  # the given number of features that add most to a pair's value
    attribution: Callable[[Term], Attribution] | None = None  # None for items that are not rows of positions


def shared_contributions(term: Term, top: int) -> Contributions:
    """For a kernel whose `_shared_features(s, t, top)` finds a pair's best features, with their raw values."""
    found = term.kernel._shared_features(*term.pair, top)
    return [(name, float((raw * term.scales[0]).floats())) for name, raw in found]
