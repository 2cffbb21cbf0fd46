"""What the kernels of sequences have in common: how they read their items."""

from __future__ import annotations

from typing import Any, cast

from gapkernel.advice import advice
from gapkernel.cached import cached_property
from gapkernel.encoding.alphabet import Alphabet, Symbols, check_alphabet
from gapkernel.encoding.collection import Items
from gapkernel.encoding.sequences import Sequences, encode_sequences
from gapkernel.kernels.base import Kernel


class SequenceKernel(Kernel):
    """A subclass makes a parameter of each of these settings that users may choose."""

    tokenizer = cast(Any, None)
    ignore_case = False
    alphabet = cast(Symbols | None, None)
    reverse_complement = False
    unknown = "error"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alphabet=check_alphabet(self.alphabet, self.reverse_complement))
        if self.unknown == "skip" and self._alphabet is None:
            cause = "without an alphabet every symbol counts, so unknown='skip' skips nothing"
            raise ValueError(advice(cause, "pass $alphabet, or whichever symbols should count", alphabet="ACGT"))

    @cached_property
    def _alphabet(self) -> Alphabet | None:
        return Alphabet.of(self.alphabet, self.reverse_complement)

    def _read(self, items: Items, name: str) -> Sequences:
        """The items in the spelling of the alphabet. Symbols outside it are kept."""
        sequences = encode_sequences(items, self.tokenizer, name, self.ignore_case)
        return self._alphabet.respelt(sequences) if self.ignore_case and self._alphabet else sequences

    def _encode(self, items: Items, name: str) -> Sequences:
        sequences = self._read(items, name)
        if alphabet := self._alphabet:
            alphabet.check(sequences, self.unknown, name)
        return sequences
