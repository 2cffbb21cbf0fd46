"""What the kernels that weigh pairs of windows by their Hamming distance have in common."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from typing import Any

import numpy as np

from gapkernel.advice import advice
from gapkernel.core.engine import Engine
from gapkernel.core.errors import ItemWarning
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.kernel import Explainer, Listed, Scale
from gapkernel.core.options import Options
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.collection import Items
from gapkernel.encoding.sequences import ABSENT, Sequences
from gapkernel.encoding.windows import emptied_items
from gapkernel.engines.windows import explaining
from gapkernel.engines.windows.engine import windows_engine, windows_map
from gapkernel.engines.windows.weighting import Neighborhood, Weighting
from gapkernel.kernels.sequence_kernel import SequenceKernel


class WindowKernel(SequenceKernel):
    """A sum over the pairs of a window of each item. A subclass has the fields `length` and `normalize`."""

    _explainer = Explainer(explaining.contributions_of, explaining.attribution)
    _falls_back = True

    def __post_init__(self: Any) -> None:
        super().__post_init__()
        for name in ("informative", "mismatches"):
            if getattr(self, name, 0) > self.length:
                raise ValueError(f"{name} must be at most the length, {self.length}, not {getattr(self, name)}")
        if self.ignore_case:
            self._read([self.alphabet or ""], "alphabet")  # this refuses two symbols that differ only in case

    @property
    @abstractmethod
    def _weighting(self) -> Weighting: ...

    def _encode(self: Any, items: Items, name: str) -> Sequences:
        sequences, alphabet = super()._encode(items, name), self._alphabet
        if alphabet and len(emptied := emptied_items(sequences, self.length, alphabet)):
            warnings.warn(_no_windows(emptied, sequences, alphabet, name), stacklevel=2)
        return sequences

    def _raw_engine(self, rows: Sequences, columns: Sequences, options: Options) -> Engine:
        return windows_engine(self._weighting, self._alphabet, rows, columns, options)

    def _raw_feature_map(self, items: Sequences, options: Options) -> FeatureMap | None:
        return windows_map(self._weighting, self._alphabet, items, options)

    def _features(self, items: Sequences, scale: Scale) -> Listed:
        if not isinstance(neighborhood := self._weighting, Neighborhood):
            raise self._unsupported("features")
        return explaining.list_neighbours(neighborhood, self._alphabet, items, scale)


def _no_windows(emptied: np.ndarray, items: Sequences, alphabet: Alphabet, name: str) -> ItemWarning:
    """The warning about items that lost every window to unknown symbols."""
    codes = items[emptied[0]]
    symbol: Any = items.tokens[codes[(alphabet.translation(items)[codes] == ABSENT).argmax()]]
    others = f"and {len(emptied) - 1:,} more have" if len(emptied) > 1 else "has"
    other_case = isinstance(symbol, str) and symbol.swapcase() in alphabet.symbols
    cause = f"{others} a symbol outside the alphabet, such as {symbol!r}, in every window"
    way_out = "pass $ignore_case to read both cases" if other_case else ""
    cause += ", and will score 0 against everything"
    return ItemWarning(name, emptied[0], advice(cause, way_out, ignore_case=True))
