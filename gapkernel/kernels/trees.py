"""What the three tree kernels have in common. Each adds its parameters and its `_recurrence`."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import KW_ONLY

from gapkernel.blocks import Bound
from gapkernel.encoding.collection import Items
from gapkernel.encoding.forest import Forest, encode_trees
from gapkernel.engines.cpu.trees import CpuTrees
from gapkernel.engines.tree_recurrence import TreeRecurrence
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.parameters import check_flag, check_number
from gapkernel.settings import Options


class TreeKernel(Kernel):
    """A kernel whose features are fragments of trees, named by their bracketed form."""

    @property
    @abstractmethod
    def _recurrence(self) -> TreeRecurrence: ...

    def _encode(self, items: Items, name: str) -> Forest:
        return encode_trees(items, name)

    def _bind(self, rows: Forest, columns: Forest, options: Options) -> Bound:
        return CpuTrees(self._recurrence, rows, columns, options)


class ProductionKernel(TreeKernel):
    """The parameters of the two kernels whose fragments keep productions whole."""

    decay: float = 0.4
    _: KW_ONLY
    leaves: bool = False
    normalize: bool = True

    def __post_init__(self) -> None:
        self._set(
            decay=check_number("decay", self.decay, most=1),
            leaves=check_flag("leaves", self.leaves),
            normalize=check_flag("normalize", self.normalize),
        )
