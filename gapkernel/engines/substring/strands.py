"""The substring kernel over a fixed alphabet, which may skip other symbols and count both strands of DNA."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.core.engine import Engine
from gapkernel.core.options import Options
from gapkernel.core.tile import Band, Tile
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.engines.substring.engine import substring_engine
from gapkernel.engines.substring.matching import AutomatonEngine
from gapkernel.engines.substring.spectrum import Spectrum
from gapkernel.numerics.wide import Wide


def given_strands(items: Sequences, alphabet: Alphabet, unknown: int) -> Sequences:
    """The items with their symbols' places in the alphabet as codes, and the code `unknown` for any other symbol.

    The code after the alphabet's is free. Two sides that use it and ABSENT for `unknown` share no such symbol.
    """
    places = alphabet.translation(items)
    codes = np.where(places == ABSENT, np.int32(unknown), places)[items.codes]
    return Sequences(codes, items.sizes, [*alphabet.symbols, None])  # type: ignore[list-item]


def all_strands(items: Sequences, alphabet: Alphabet, unknown: int) -> Sequences:
    """`given_strands`, and if both strands count then their reverse complements, the last item's first."""
    given = given_strands(items, alphabet, unknown)
    if not alphabet.stranded:
        return given
    complements = np.where(given.codes == unknown, given.codes, 3 - given.codes)
    return Sequences(np.append(given.codes, complements[::-1]), np.append(items.sizes, items.sizes[::-1]), given.tokens)


class StrandsEngine(Engine):
    """Each row is compared with each strand of a column, by the engine for plain sequences."""

    rows: Sequences
    columns: Sequences

    def __init__(
        self, spectrum: Spectrum, alphabet: Alphabet, rows: Sequences, columns: Sequences, options: Options
    ) -> None:
        super().__init__(rows, columns, options)
        self.spectrum, self.alphabet = spectrum, alphabet
        self.plain = substring_engine(spectrum, self._queries(rows), self._targets(columns), options)
        self.hints = self.plain.hints.but(
            shared_bytes=self.plain.hints.shared_bytes + 20 * (rows.total + columns.total)
        )

    @property
    def seconds(self) -> float:
        return self.plain.seconds / (1 + self.symmetric)

    def self_seconds(self, items: Sequences) -> float:
        return items.total * (COSTS.automaton_build + 2 * COSTS.automaton_read)

    def ready(self) -> None:
        self.plain.ready()
        self.hints = self.hints.but(method=self.plain.hints.method)

    def block(self, tile: Tile) -> np.ndarray:
        whole = replace(tile, diagonal=False, skip_diagonal=False)  # to `plain`, the sides are two collections
        block = self.plain.block(whole)
        if self.alphabet.stranded:
            key = None if tile.columns.key is None else b"reverse " + tile.columns.key
            reverse = Band(2 * len(self.columns) - 1 - tile.columns.indices, key)
            with np.errstate(over="ignore"):
                block += self.plain.block(replace(whole, columns=reverse))
        return block

    def self_values(self, items: Sequences, band: Band, control: np.ndarray) -> Wide:
        own = np.stack([band.indices, 2 * len(items) - 1 - band.indices][: 1 + self.alphabet.stranded], axis=1)
        return self._alike(items).with_own_columns(band.indices, own, control)

    def _alike(self, items: Sequences) -> AutomatonEngine:
        """The engine between the items and their own strands."""
        sides = self._queries(items), self._targets(items)
        return items.memo(
            ("strands", self.spectrum, self.alphabet), lambda: AutomatonEngine(self.spectrum, *sides, self.options)
        )

    def _queries(self, items: Sequences) -> Sequences:
        return items.memo(("given strands", self.alphabet), lambda: given_strands(items, self.alphabet, ABSENT))

    def _targets(self, items: Sequences) -> Sequences:
        unknown = len(self.alphabet.symbols)
        return items.memo(("all strands", self.alphabet), lambda: all_strands(items, self.alphabet, unknown))
