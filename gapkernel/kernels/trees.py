"""What the three tree kernels have in common. Each adds its parameters and its `_recurrence`."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import KW_ONLY
from typing import Any

from gapkernel.core.engine import Engine
from gapkernel.core.errors import UnsupportedError
from gapkernel.core.feature_map import check_listable, stack_rows
from gapkernel.core.kernel import Explainer, Listed, Scale, shared_contributions
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Items
from gapkernel.encoding.trees import as_tree
from gapkernel.engines.trees.best_fragments import best_fragments
from gapkernel.engines.trees.dp import CpuTrees
from gapkernel.engines.trees.forest import Forest, encode_trees
from gapkernel.engines.trees.fragments import Fragments, list_fragments, listing_cost
from gapkernel.engines.trees.walk import TreeRecurrence
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.value import check_number, parameter
from gapkernel.numerics.wide import Wide, to_decimals, to_wide, unbounded


class TreeKernel(Kernel):
    """A kernel whose features are fragments of trees, named by their bracketed form."""

    _explainer = Explainer(shared_contributions)

    @property
    @abstractmethod
    def _recurrence(self) -> TreeRecurrence: ...

    def _encode(self, items: Items, name: str) -> Forest:
        return encode_trees(items, name)

    def _check_tokens(self, rows: Forest, columns: Forest) -> None:
        if (similarity := self._recurrence.similarity) is not None:
            similarity.check_tokens(rows.subtrees.labels.tokens, columns.subtrees.labels.tokens)

    def _raw_engine(self, rows: Forest, columns: Forest, options: Options) -> Engine:
        return CpuTrees(self._recurrence, rows, columns, options)

    def _features(self, items: Forest, scale: Scale) -> Listed:
        if self._recurrence.similarity is not None:
            raise UnsupportedError("features is not available with a similarity, as no fragment then stands alone")
        fragments = Fragments()
        with unbounded():
            check_listable(*listing_cost(self._recurrence, items), "explain, which finds the best that two trees share")
            rows = zip(list_fragments(self._recurrence, items, fragments), to_decimals(scale()), strict=True)
            matrix, columns = stack_rows({key: float(w * factor) for key, w in row.items()} for row, factor in rows)
        names = fragments.names()
        return matrix, [names[fragment] for fragment in columns]

    def _shared_features(self, s: Any, t: Any, top: int) -> list[tuple[Any, Wide]]:
        """The `top` fragments that add most to the raw value, with what each adds. A soft match reads "cat~dog"."""
        best = best_fragments(self._recurrence, as_tree(s), as_tree(t), top)
        return [(str(fragment), to_wide([value])[0]) for fragment, value in best]


class ProductionKernel(TreeKernel):
    """The parameters of the two kernels whose fragments keep productions whole."""

    decay: float = parameter(0.4, check_number, most=1)
    _: KW_ONLY
    leaves: bool = False
    normalize: bool = True
