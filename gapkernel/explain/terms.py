"""A kernel of the algebra as a sum of scaled plain kernels, which is the form that can be explained."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gapkernel.core.errors import UnsupportedError
from gapkernel.core.terms import Term
from gapkernel.kernels import algebra
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.norms import inverse_norms


def plain_terms(term: Term, operation: str) -> Iterator[Term]:
    kernel, row, columns = term.kernel, term.row, term.columns
    if kernel._normalizes:
        engine = kernel._raw_engine(row, columns, kernel._exact_options())
        term = replace(term, scales=term.scales * inverse_norms(engine, row) * inverse_norms(engine, columns))
    if isinstance(kernel, algebra.Binary):
        first = replace(term, kernel=kernel.k1, row=row.first, columns=columns.first)
        second = replace(term, kernel=kernel.k2, row=row.second, columns=columns.second)
    if isinstance(kernel, algebra.Sum):
        inner = [first, second]
    elif isinstance(kernel, algebra.Product) and isinstance(kernel.k2, algebra.Constant):
        inner = [replace(first, scales=term.scales * Wide.of(kernel.k2.scale))]
    elif isinstance(kernel, algebra.On):
        inner = [replace(term, kernel=kernel.kernel, keys=(*term.keys, kernel.key))]
    elif isinstance(kernel, algebra.Normalized):
        inner = [replace(term, kernel=kernel.kernel)]
    elif isinstance(kernel, algebra.Binary | algebra.Unary):
        raise UnsupportedError(
            f"{operation} is not available for {kernel!r}, whose features are conjunctions; call it on each factor"
        )
    else:
        inner = []
        yield term
    for part in inner:
        yield from plain_terms(part, operation)
