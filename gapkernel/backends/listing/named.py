"""A lister's features with their names, which is what `kernel.features` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.listing.batching import list_rows
from gapkernel.backends.listing.lister import Lister
from gapkernel.backends.listing.vocabulary import MOST_NODES, NODE_BYTES
from gapkernel.core.options import resolve_options
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def named_size(lister: Lister, items: Any, longest_name: int) -> tuple[int, int]:
    """Upper bounds on the number of values, and on the bytes that they take with names of up to so many tokens."""
    source = lister.source(items)
    count, nodes = int(source.entries.sum()), int(lister.most_nodes(source))
    names = min(count, nodes) * (64 + 8 * longest_name)
    return count, (40 * count + 2 * NODE_BYTES * nodes + names) * (1 + nodes // MOST_NODES)


def named_features(lister: Lister, items: Any, scale: Wide) -> tuple[csr_array, list[Any]]:
    """A column for each feature that occurs, in the order in which they first do."""
    from scipy.sparse import csr_array

    rows, vocabulary = list_rows(lister, lister.source(items), scale, resolve_options({}, {}), lambda *_: None)
    used = np.zeros(rows.width, bool)
    used[rows.features] = True
    columns = (used.cumsum(dtype=np.int32) - 1)[rows.features]
    matrix = csr_array((rows.values, columns, rows.offsets), (len(items), np.count_nonzero(used)))
    matrix.sort_indices()
    return matrix, lister.names(vocabulary, np.flatnonzero(used))
