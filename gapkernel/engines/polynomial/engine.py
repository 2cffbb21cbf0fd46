"""The polynomial kernel: a matrix product, then a power."""

from __future__ import annotations

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile, scaled
from gapkernel.encoding.vectors import Vectors
from gapkernel.engines.polynomial.dots import DenseDots, SparseDots, magnitudes
from gapkernel.numerics.ranges import TOLERANCE
from gapkernel.numerics.wide import Wide

PLAIN_VALUE = 900  # a block is computed in plain floats if its items' self-values lie within 2 to the ± this
BLOCK_FLOPS = 2**32  # BLAS cannot be interrupted, so one product is kept to a fraction of a second
ROUNDING = 2.0**-53  # the relative error of one operation in float64
# Numbers with exponents have many temporaries, so they are worked on this many at a time, at these bytes for each.
WIDE_STRIP, WIDE_BYTES = 2**12, 160
OTHER_ROUNDINGS = 16  # those that the degree multiplies beside a dot product's: gamma, coef0, the power and the norms


class PolynomialEngine(Engine):
    """(gamma · x·z + coef0)^degree. The arithmetic is always float64, since the power multiplies any error."""

    rows: Vectors
    columns: Vectors
    dots: DenseDots | SparseDots

    def __init__(self, degree: int, gamma: float, coef0: float, rows: Vectors, columns: Vectors, options: Options):
        super().__init__(rows, columns, options)
        self.degree, self.gamma, self.coef0 = degree, gamma, coef0
        factors = max(degree, options.factors)  # the algebra may raise this kernel to a further power
        longest_sum = max(int(TOLERANCE[options.dtype] / (ROUNDING * factors)) - OTHER_ROUNDINGS, 1)
        if rows.dense or columns.dense:
            self.dots = DenseDots(rows, columns, longest_sum)
            self.hints = _dense_hints(self.dots.slab, options.max_memory)
        else:
            self.dots = SparseDots(rows, columns, longest_sum)
            # The rows are renumbered, and the columns are also turned into postings.
            self.hints = Hints("features", shared_bytes=4 * rows.entries + 40 * columns.entries)
        strip = min(WIDE_STRIP, len(rows) * len(columns)) * WIDE_BYTES
        self.hints = self.hints.but(scratch_bytes=self.hints.scratch_bytes + strip)

    @property
    def seconds(self) -> float:
        entries = min(side.entries / max(len(side), 1) for side in (self.rows, self.columns))
        pair = COSTS.polynomial_pair + entries * (
            COSTS.polynomial_dense_term if self.rows.dense and self.columns.dense else COSTS.polynomial_sparse_term
        )
        if isinstance(self.dots, SparseDots) and self.dots.merges:
            pair += 2 * entries * COSTS.polynomial_entry
        if not (self._plain(self.rows).all() and self._plain(self.columns).all()):
            pair += COSTS.polynomial_squaring * self.degree.bit_length()
        return self.pairs * pair + (self.rows.entries + self.columns.entries) * COSTS.polynomial_entry

    def block(self, tile: Tile) -> np.ndarray:
        dots, rows, columns = self.dots.block(tile), tile.rows.indices, tile.columns.indices
        if self._plain(self.rows)[rows].all() and self._plain(self.columns)[columns].all():
            with np.errstate(under="ignore"):
                dots *= self.gamma
                dots += self.coef0
                return tile.scale(_power(dots, self.degree))
        left, right = magnitudes(self.rows).exponents[rows], magnitudes(self.columns).exponents[columns]
        step = WIDE_STRIP // len(columns) + 1
        for strip in (slice(start, start + step) for start in range(0, len(rows), step)):
            values = self._value(Wide.of(dots[strip], np.add.outer(left[strip], right)))
            dots[strip] = scaled(values.mantissa, tile.row_scale[strip], tile.column_scale, values.exponent)
        return dots

    def self_values(self, items: Vectors, band: Band, control: np.ndarray) -> Wide:
        return self._value(magnitudes(items).squares[band.indices])

    def _value(self, dots: Wide) -> Wide:
        return (dots * Wide.of(self.gamma) + Wide.of(self.coef0)) ** self.degree

    def _plain(self, items: Vectors) -> np.ndarray:
        """For each item, whether its values can be computed in plain floats, without exponents of their own."""

        def find() -> np.ndarray:
            exponents, squares = magnitudes(items)
            return (exponents == 0) & (np.abs(self._value(squares).exponent) < PLAIN_VALUE)

        return items.memo(("plain", self.degree, self.gamma, self.coef0), find)


def _dense_hints(slab: int, max_memory: int | None) -> Hints:
    """Bands whose product is soon done, and whose two copied slabs take at most half of `max_memory`."""
    room, most_items = (max_memory or np.inf) / 2, Hints.most_items
    while most_items > 16 and (most_items**2 * slab > BLOCK_FLOPS or 16 * most_items * slab > room):
        most_items //= 2
    return Hints("features", most_items=most_items, may_widen=max_memory is None, scratch_bytes=16 * most_items * slab)


def _power(base: np.ndarray, degree: int) -> np.ndarray:
    """By squaring, which is many times faster than `pow`."""
    result = base
    for bit in f"{degree:b}"[1:]:
        result = result * result
        if bit == "1":
            result *= base
    return result
