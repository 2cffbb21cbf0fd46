"""Documents as sets of tokens."""

from __future__ import annotations

import warnings
from collections.abc import Set

import numpy as np

from gapkernel.core.errors import MisreadWarning
from gapkernel.encoding.collection import Items, is_table
from gapkernel.encoding.sequences import Sequences, Tokenizer, encode_sequences


class Sets(Sequences):
    """Sets of tokens, each stored as a sequence of ascending codes without repeats."""

    @staticmethod
    def of(items: Sequences) -> Sets:
        pairs = np.repeat(np.arange(len(items)) << 32, items.sizes) | items.codes
        pairs.sort()
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        return Sets(pairs.astype(np.int32), np.bincount(pairs >> 32, minlength=len(items)), items.tokens, items.kinds)

    def alphabetical(self) -> Sets:
        """The same sets, with codes in the order of their tokens. Python's order of a set differs between processes."""
        order = sorted(range(len(self.tokens)), key=lambda code: ascii(self.tokens[code]))
        codes = np.argsort(order).astype(np.int32)[self.codes]
        return Sets.of(Sequences(codes, self.sizes, [self.tokens[code] for code in order], self.kinds))

    def fingerprint(self) -> bytes:
        return Sequences.fingerprint(self.alphabetical())


def encode_sets(items: Items, tokenizer: Tokenizer, name: str, ignore_case: bool = False) -> Sets:
    """Order means nothing here, so an item, or what the tokenizer returns, may also be a set."""

    def listed(tokens: object) -> object:
        return list(tokens) if isinstance(tokens, Set) else tokens

    def tokenize(text: str) -> object:
        return listed(tokenizer(text))  # type: ignore[operator, misc]

    items = items if is_table(items) else list(map(listed, items))
    sequences = encode_sequences(items, tokenize if callable(tokenizer) else tokenizer, name, ignore_case)  # type: ignore[arg-type]
    sets = Sets.of(sequences)
    are_bits = 0 < len(sets.tokens) <= 2 and set(sets.tokens) <= {0, 1}
    if are_bits and (sets.total < sequences.total or np.asarray(items[0]).dtype == bool):
        warnings.warn(
            f"the items of {name} are rows of bits, but each is read as the set of its values, 0 and 1; to compare "
            f"fingerprints, pass the places of their set bits: [np.flatnonzero(row) for row in {name}]",
            MisreadWarning,
            stacklevel=2,
        )
    return sets
