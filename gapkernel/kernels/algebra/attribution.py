"""A model's attribution where its kernel is a product, or a function of another kernel.

`kernel.attribute` divides each feature's contribution among its positions, so it refuses these kernels, whose features
are conjunctions. A model divides each item's term, weights[j] · K(s, items[j]), by way of the operands instead:

- A product gives half of the term to each factor.
- A function g(k) gives g(k) − g(0) to the positions in the proportions of k's own attribution.
- What is left, such as g(0), belongs to no position, so all positions share it equally.
"""

from __future__ import annotations

import numpy as np

from gapkernel.core.errors import UnsupportedError
from gapkernel.encoding.operands import select
from gapkernel.kernels.algebra import Binary, Constant, On, Sum, Unary, leaves
from gapkernel.kernels.base import Kernel, Prepared
from gapkernel.kernels.distances import Rbf


def attribution(s: object, items: Prepared, weights: np.ndarray) -> np.ndarray:
    """By [position, output], weights that sum to Σ_j weights[j] · K(s, items[j]), for the kernel of `items`."""
    kernel = items.kernel
    try:
        return np.stack([kernel.attribute(s, items, column) for column in weights.T], axis=1)
    except UnsupportedError:
        if not (isinstance(kernel, Binary | Unary) and _reads_one_sequence(kernel)):
            raise
    if isinstance(kernel, On):
        inner = Prepared(kernel.kernel, select(items.items, kernel.key, "items"), items.encoded)
        return attribution(select([s], kernel.key, "s")[0], inner, weights)
    found = sum(attribution(s, part, weights * factors[:, None]) for part, factors in _operands(s, items))
    rest = _values(s, items) @ weights - np.sum(found, axis=0)
    return found + rest / max(np.shape(found)[0], 1)


def _operands(s: object, items: Prepared) -> list[tuple[Prepared, np.ndarray]]:
    """The items as each operand reads them, and for each item the factor by which that operand's attribution counts."""
    kernel, encoded = items.kernel, items.encoded
    if isinstance(kernel, Unary):
        inner = Prepared(kernel.kernel, items.items, encoded)
        values, gains = _values(s, inner), _values(s, items)
        if isinstance(kernel, Rbf):  # the only one with g(0) above 0: it is g(k) · exp(−gamma · k)
            gains *= -np.expm1(-kernel.gamma * values, where=gains > 0, out=np.zeros(len(gains)))
        return [(inner, np.divide(gains, values, where=values != 0, out=np.zeros(len(gains))))]
    assert isinstance(kernel, Binary)
    first, second = Prepared(kernel.k1, items.items, encoded.first), Prepared(kernel.k2, items.items, encoded.second)  # type: ignore[attr-defined]
    pairs = [(own, other) for own, other in ((first, second), (second, first)) if not isinstance(own.kernel, Constant)]
    if isinstance(kernel, Sum):
        return [(own, np.ones(len(items))) for own, _ in pairs]
    return [(own, _values(s, other) / len(pairs)) for own, other in pairs]


def _values(s: object, items: Prepared) -> np.ndarray:
    return items.kernel.gram([s], items, dtype="float64")[0]


def _reads_one_sequence(kernel: Kernel) -> bool:
    """Whether all the operands read the same field of an item and split it alike, so that their positions agree."""
    keys = {repr(part.key) if isinstance(part, On) else None for part in leaves(kernel, within_fields=False)}
    tokenizers = [getattr(leaf, "tokenizer", None) for leaf in leaves(kernel)]
    return len(keys) == 1 and all(tokenizer == tokenizers[0] for tokenizer in tokenizers)
