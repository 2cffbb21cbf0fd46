"""The time and memory that comparing two collections of trees takes."""

from __future__ import annotations

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.encoding.forest import Forest
from gapkernel.engines.trees.comparison import TreeComparison
from gapkernel.engines.trees.recurrence import TreeRecurrence

INDEX_BYTES = 48  # to index a node


def rectangle_seconds(comparison: TreeComparison, rows: Forest, columns: Forest, run_nodes: int) -> float:
    """An estimate from how often each key occurs on each side. A pair that overflows a float takes 10 times longer."""
    table = columns.subtrees

    def met(weights: np.ndarray) -> np.ndarray:
        """For each row subtree, the weight of the column subtrees with its key. ABSENT finds the 0 at the end."""
        return np.bincount(comparison.column_keys, weights, table.code_count + 2)[comparison.row_keys]

    copies = np.minimum(columns.uses, columns.total / run_nodes + 1)  # a subtree is stored once in each run
    members, children = met(copies), met(copies * table.children.sizes * comparison.recurrence.partial)
    cells = members + (members + children) * rows.subtrees.children.sizes
    if comparison.matches is not None:
        vector = comparison.matches.values.shape[1] if comparison.matches.vectors else 0
        cells = cells + members * (comparison.row_keys == comparison.soft_key) * (4 + vector / 30)
    tallies = min(float((met(columns.uses) * rows.uses).sum()), len(rows) * columns.total)
    cell = COSTS.tree_cell if comparison.floats else COSTS.tree_wide_cell
    return (
        float((cells * rows.uses).sum()) * cell
        + tallies * COSTS.tree_tally
        + len(rows) * len(columns) * COSTS.tree_pair
    )


def scratch_bytes(recurrence: TreeRecurrence, rows: Forest, columns: Forest, run_nodes: int) -> int:
    """The memory for the steps, for sorting the index, for three arrays on each level, and for the similarities."""
    longest = max(rows.longest, columns.longest)
    nodes = min(max(run_nodes, longest), max(rows.total, columns.total))
    symbols = 0 if recurrence.similarity is None else len(recurrence.similarity.symbols)
    labels = min(symbols, nodes, max(len(side.subtrees.labels.tokens) for side in (rows, columns)))
    return nodes * (200 + 48 * (longest.bit_length() + 1)) + 16 * labels**2
