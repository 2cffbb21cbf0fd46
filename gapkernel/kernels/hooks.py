"""What a family of kernels supplies. The hooks are private, and `base.py` builds every operation on them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.errors import UnsupportedError
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.core.terms import Explainer
from gapkernel.encoding.collection import Encoded, Items
from gapkernel.kernels.value import Value
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Listed: TypeAlias = "tuple[csr_array, list[Any]]"  # a row of features for each item, and the name of each column
Scale = Callable[[], Wide]  # computes a factor for each item


class Hooks(Value, ABC):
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

    def _check_tokens(self, rows: Any, columns: Any) -> None:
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
