"""The subsequence kernel's explicit features, with their names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.core.tile import new_control
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.subsequence.features.trie import MOST_NODES, NODE_BYTES, Trie, listed, most_nodes
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

AT_ONCE = 2**22  # features; compiled code does not hear Ctrl-C


def listing_size(recurrence: Recurrence, items: Sequences) -> tuple[int, int]:
    """Upper bounds on the number of values, and on the bytes that they and their names take."""
    each, nodes = _bounds(recurrence, items)
    name_bytes = 64 + 8 * recurrence.top(items.longest)
    return int(each.sum()), int(40 * each.sum() + nodes * (NODE_BYTES + name_bytes) * (1 + nodes // MOST_NODES))


def list_subsequences(recurrence: Recurrence, items: Sequences, scale: Wide) -> tuple[csr_array, list[Any]]:
    """A column for each subsequence, named by its tuple of tokens."""
    from scipy.sparse import csr_array

    each, nodes = _bounds(recurrence, items)
    trie, parts = Trie.with_room(nodes), []
    for some in np.split(np.arange(len(items)), np.flatnonzero(np.diff(each.cumsum() // AT_ONCE)) + 1):
        parts.append(listed(recurrence, items, some, scale[some], trie, True, int(each[some].sum()), new_control()))
    found, used = np.concatenate([part.features for part in parts]), np.zeros(trie.keys[0], bool)
    used[found] = True
    ends = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]).cumsum()
    values, columns = np.concatenate([part.values for part in parts]), (used.cumsum(dtype=np.int32) - 1)[found]
    matrix = csr_array((values, columns, ends), (len(items), np.count_nonzero(used)))
    matrix.sort_indices()
    return matrix, trie.names(np.flatnonzero(used), items)


def _bounds(recurrence: Recurrence, items: Sequences) -> tuple[np.ndarray, int]:
    """On the nodes that each item's walk meets, and on those of the whole trie."""
    each, symbols = most_nodes(recurrence, items)[0], float(len(items.tokens))
    with np.errstate(over="ignore"):
        possible = (symbols ** np.arange(1, recurrence.top(items.longest) + 1)).sum()
    return each, int(min(each.sum(), possible))
