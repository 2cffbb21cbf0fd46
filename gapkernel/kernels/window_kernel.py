"""What the kernels that weigh pairs of windows by their Hamming distance have in common."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gapkernel.core.engine import Engine
from gapkernel.core.errors import ItemWarning
from gapkernel.core.feature_map import FeatureMap, FeatureWeights, check_listable
from gapkernel.core.options import Options
from gapkernel.core.terms import Explainer
from gapkernel.encoding.alphabet import Alphabet, check_alphabet, check_unknown
from gapkernel.encoding.collection import Items, as_items
from gapkernel.encoding.sequences import ABSENT, Sequences, Token, encode_sequences
from gapkernel.encoding.windows import Windows, emptied_items
from gapkernel.engines.windows import explaining, positions
from gapkernel.engines.windows.diagonals import MOST_LENGTH
from gapkernel.engines.windows.engine import windows_engine, windows_map
from gapkernel.engines.windows.neighborhoods import Neighborhood, list_neighbours, listing_size
from gapkernel.engines.windows.table.weights import TableWeights, window_scores
from gapkernel.engines.windows.weighting import Weighting
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.hooks import Listed, Scale
from gapkernel.kernels.value import check_whole
from gapkernel.numerics.wide import Wide
from gapkernel.tiles.norms import self_values


@dataclass(frozen=True)
class FoldedTable:
    """Reads a DNA model's answers off its table of windows. A method gives None where the table cannot answer."""

    kernel: WindowKernel
    weights: TableWeights
    options: Options

    @staticmethod
    def of(kernel: WindowKernel, weights: FeatureWeights, options: Options) -> FoldedTable | None:
        return FoldedTable(kernel, weights, options) if isinstance(weights, TableWeights) else None

    def attribute(self, s: Any) -> np.ndarray | None:
        if (item := self._query(s)) is None:
            return None
        return positions.attribute(self.weights, item, self._own_value(item))

    def mutations(self, s: Any, symbols: Sequence[Token]) -> np.ndarray | None:
        if (item := self._query(s)) is None:
            return None
        weights, read = self.weights, self.kernel._read
        spelt = "".join(map(str, symbols)) if isinstance(s, str) else type(s)(symbols)
        bases, wanted = (weights.base_of(x)[x.codes] for x in (item, read([spelt], "alphabet")))
        if (wanted == ABSENT).any():
            return None
        # The changes are listed by [position, old base XOR new base].
        changes = positions.mutations(weights, item, self._own_value(item), self.options)
        changes = changes[np.arange(len(bases))[:, None], bases[:, None] & 3 ^ wanted]
        # A base in place of an unknown symbol makes new windows, unless other unknown symbols are close on both sides.
        stops = np.concatenate([[-1], np.flatnonzero(bases == ABSENT), [len(bases)]])
        for at in stops[1:-1][stops[2:] - stops[:-2] > weights.layout.length].tolist():
            mutants = read([s, *(s[:at] + spelt[k : k + 1] + s[at + 1 :] for k in range(len(spelt)))], "s")
            scale = self._own_values(mutants).sqrt().inverse() if self.kernel._normalizes else Wide.ones(len(mutants))
            scores = weights.scores(mutants, scale, self.options)
            changes[at] = scores[1:] - scores[0]
        return changes

    def scan(self, s: Any, width: int, step: int) -> np.ndarray | None:
        if self.weights.weighting.center or (item := self._query(s)) is None:
            return None
        return positions.scan(self.weights, item, width, step, self.kernel._normalizes, self.options)

    def window_scores(self) -> Iterator[tuple[list[str], Any]] | None:
        letters = all(isinstance(token, str) and len(token) == 1 and token != "\0" for token in self.weights.tokens)
        return window_scores(self.weights, self.kernel._normalizes) if letters and self.weights.alphabet else None

    def _query(self, s: Any) -> Sequences | None:
        """`s` encoded, unless it has symbols that count and that the table lacks."""
        item = self.kernel._encode(as_items([s], "s"), "s")
        return None if self.weights.has_foreign(item) else item

    def _own_values(self, items: Sequences) -> Wide:
        options = replace(self.options, device="cpu", engine="auto")
        return self_values(self.kernel._raw_engine(items, items, options), items)

    def _own_value(self, item: Sequences) -> float | None:
        return float(self._own_values(item).floats()[0]) if self.kernel._normalizes else None


class WindowKernel(Kernel):
    """A sum over the pairs of a window of each item. A subclass has the fields `length`, `unknown` and `normalize`."""

    _explainer = Explainer(explaining.contributions_of, explaining.attribution, FoldedTable.of)
    _falls_back = True

    @property
    @abstractmethod
    def _weighting(self) -> Weighting: ...

    @property
    @abstractmethod
    def _alphabet(self) -> Alphabet | None: ...

    @abstractmethod
    def _read(self, items: Items, name: str) -> Sequences:
        """The items in the spelling of the alphabet. Symbols outside it are kept."""

    def _encode(self: Any, items: Items, name: str) -> Sequences:
        sequences, alphabet = self._read(items, name), self._alphabet
        if alphabet is not None:
            alphabet.check(sequences, self.unknown, name)
            if len(emptied := emptied_items(sequences, self.length, alphabet)):
                warnings.warn(_no_windows(emptied, sequences, alphabet, name), stacklevel=2)
        return sequences

    def _raw_engine(self, rows: Sequences, columns: Sequences, options: Options) -> Engine:
        return windows_engine(self._weighting, self._alphabet, rows, columns, options)

    def _raw_feature_map(self, items: Sequences, options: Options) -> FeatureMap | None:
        return windows_map(self._weighting, self._alphabet, items, options)


class NeighborhoodKernel(WindowKernel):
    """A window kernel with explicit features. It also has `alphabet`, `reverse_complement` and `ignore_case`."""

    def __post_init__(self: Any) -> None:
        if check_whole("length", self.length) > MOST_LENGTH:
            raise ValueError(f"length must be at most {MOST_LENGTH:,}, not {self.length:,}")
        self._set_checked(
            length=int(self.length),
            alphabet=check_alphabet(self.alphabet, self.reverse_complement),
            unknown=check_unknown(self.unknown),
        )
        if self.ignore_case and self._alphabet is not None:
            self._read([self.alphabet or ""], "alphabet")  # this refuses two symbols that differ only in case

    @property
    @abstractmethod
    def _weighting(self) -> Neighborhood: ...

    @property
    def _alphabet(self: Any) -> Alphabet | None:
        return Alphabet.of(self.alphabet, self.reverse_complement)

    def _read(self: Any, items: Items, name: str) -> Sequences:
        sequences = encode_sequences(items, None, name, self.ignore_case)
        return self._alphabet.respelt(sequences) if self.ignore_case and self._alphabet else sequences

    def _features(self, items: Sequences, scale: Scale) -> Listed:
        neighborhood, alphabet = self._weighting, self._alphabet
        windows = Windows.of(items, neighborhood.length, alphabet, items)
        check_listable(*listing_size(neighborhood, windows), "a smaller length")
        # Both strands of both items meet, which makes twice the kernel.
        stranded = alphabet is not None and alphabet.stranded
        return list_neighbours(neighborhood, windows, scale() * Wide.of(0.5).sqrt() if stranded else scale())


def _no_windows(emptied: np.ndarray, items: Sequences, alphabet: Alphabet, name: str) -> ItemWarning:
    """The warning about items that lost every window to unknown symbols."""
    codes = items[emptied[0]]
    symbol: Any = items.tokens[codes[(alphabet.translation(items)[codes] == ABSENT).argmax()]]
    others = f"and {len(emptied) - 1:,} more have" if len(emptied) > 1 else "has"
    other_case = isinstance(symbol, str) and symbol.swapcase() in alphabet.symbols
    cause = f"{others} a symbol outside the alphabet, such as {symbol!r}, in every window"
    way_out = "; pass ignore_case=True to read both cases" * other_case
    return ItemWarning(name, emptied[0], f"{cause}, and will score 0 against everything{way_out}")
