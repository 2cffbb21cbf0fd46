"""The symbols that a window kernel counts over, and what becomes of the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapkernel.advice import advice
from gapkernel.core.errors import ItemError
from gapkernel.encoding.sequences import ABSENT, Sequences, Token, fold_case, plain_token

Symbols = str | bytes | Iterable[Token]

# The bases are ordered so that the complement of code c is 3 − c.
_BASES: list[tuple[Token, ...]] = [tuple(bases) for bases in ("ACGT", "ACGU", b"ACGT", b"ACGU")]


@dataclass(frozen=True)
class Alphabet:
    symbols: tuple[Token, ...]
    stranded: bool  # whether a window and its reverse complement count as one

    @staticmethod
    def of(symbols: Symbols | None, reverse_complement: bool) -> Alphabet | None:
        if not reverse_complement:
            return None if symbols is None else Alphabet(tuple(symbols), False)
        for bases in _BASES:
            if symbols is None or set(symbols) == set(bases):
                return Alphabet(bases, True)
        raise ValueError(f"reverse_complement needs the alphabet 'ACGT' or 'ACGU', not {symbols!r}")

    def respelt(self, items: Sequences) -> Sequences:
        """Items that were encoded with `ignore_case`, with each symbol of the alphabet in the alphabet's own case."""
        spelling: dict[Token, Token] = {}
        for symbol in self.symbols:
            is_byte = bytes in items.kinds and isinstance(symbol, int) and 0 <= symbol < 256
            folded = bytes([symbol]).lower()[0] if is_byte else fold_case(symbol)  # type: ignore[list-item]
            if spelling.setdefault(folded, symbol) != symbol:
                cause = f"the alphabet lists {spelling[folded]!r} and {symbol!r}, which differ only in case"
                raise ValueError(advice(cause, "list one of them, or pass $ignore_case", ignore_case=False))
        return items.renamed(lambda token: spelling.get(token, token))

    def translation(self, items: Sequences) -> np.ndarray:
        """For each of the items' codes, its symbol's place here, or ABSENT."""
        places = {symbol: place for place, symbol in enumerate(self.symbols)}
        return np.array([places.get(token, ABSENT) for token in items.tokens], np.int32)

    def check(self, items: Sequences, unknown: str, name: str) -> None:
        """Raise for the first symbol that is not in the alphabet, or for items that "skip" would drop whole."""
        for kind, symbol_type in ((bytes, int), (str, str)):
            if kind in items.kinds and not any(isinstance(known, symbol_type) for known in self.symbols):
                raise ValueError(
                    f"{name} has {kind.__name__} items, which can hold no symbol of the alphabet; "
                    f"give the alphabet as {kind.__name__}, like the items"
                )
        outside = self.translation(items) == ABSENT
        if unknown == "skip" or not outside.any():
            return
        first = int(outside[items.codes].argmax())
        item = int(np.searchsorted(items.offsets, first, "right")) - 1
        symbol, way_out = items.tokens[items.codes[first]], "add it to the alphabet"
        if isinstance(symbol, str) and symbol.swapcase() in self.symbols:
            way_out = f"pass $ignore_case to read it in {'upper' if symbol.islower() else 'lower'} case"
        elif self.stranded:
            way_out = "give $alphabet for RNA" if symbol == "U" else "replace it with a base"
        listed = ", ".join(map(repr, self.symbols[:30])) + ", …" * (len(self.symbols) > 30)
        cause = f"has {symbol!r} at position {first - items.offsets[item]}, which is not in the alphabet ({listed})"
        way_out += ", or pass $unknown to drop the windows that hold it"
        raise ItemError(name, item, advice(cause, way_out, ignore_case=True, alphabet="ACGU", unknown="skip"))


def check_alphabet(symbols: Any, reverse_complement: bool) -> Symbols | None:
    """`alphabet` in its plain, hashable form."""
    if symbols is not None:
        if not isinstance(symbols, Iterable):
            raise TypeError(f"alphabet must list the symbols, as 'ACGT' or a list of tokens does, not {symbols!r}")
        if isinstance(symbols, str | bytes):
            symbols = plain_token(symbols)
        else:
            tokens = map(plain_token, symbols)
            symbols = tuple(sorted(tokens, key=ascii) if isinstance(symbols, Set) else tokens)
        if not symbols:
            raise ValueError("alphabet must list at least one symbol")
        symbol, count = Counter(symbols).most_common(1)[0]
        if count > 1:
            raise ValueError(f"alphabet lists {symbol!r} {count} times; list each symbol once")
    Alphabet.of(symbols, reverse_complement)
    return symbols
