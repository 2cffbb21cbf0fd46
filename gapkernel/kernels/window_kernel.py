"""What the mismatch and gapped k-mer kernels have in common."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

from gapkernel.core.engine import Engine
from gapkernel.core.feature_lists import check_listable
from gapkernel.core.options import Options
from gapkernel.encoding.alphabet import Alphabet, check_alphabet, check_unknown
from gapkernel.encoding.collection import Items
from gapkernel.encoding.sequences import Sequences, encode_sequences
from gapkernel.encoding.windows import Windows
from gapkernel.engines.windows import explaining
from gapkernel.engines.windows.diagonals import MOST_LENGTH
from gapkernel.engines.windows.engine import windows_engine
from gapkernel.engines.windows.neighborhoods import Neighborhood
from gapkernel.engines.windows.neighbour_features import list_neighbours, listing_size
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.parameters import check_flag, check_whole
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class WindowKernel(Kernel):
    """A kernel whose features are the neighbours of each window.

    A subclass has the fields `length`, `alphabet`, `reverse_complement`, `unknown` and `normalize`.
    """

    _attribution = staticmethod(explaining.attribution)
    _contributions = staticmethod(explaining.contributions_of)

    def __post_init__(self: Any) -> None:
        stranded = check_flag("reverse_complement", self.reverse_complement)
        if check_whole("length", self.length) > MOST_LENGTH:
            raise ValueError(f"length must be at most {MOST_LENGTH:,}, not {self.length:,}")
        self._set(
            length=int(self.length),
            alphabet=check_alphabet(self.alphabet, stranded),
            reverse_complement=stranded,
            unknown=check_unknown(self.unknown),
            normalize=check_flag("normalize", self.normalize),
        )

    @property
    @abstractmethod
    def _neighborhood(self) -> Neighborhood: ...

    @property
    def _alphabet(self: Any) -> Alphabet | None:
        return Alphabet.of(self.alphabet, self.reverse_complement)

    def _encode(self: Any, items: Items, name: str) -> Sequences:
        sequences = encode_sequences(items, None, name)
        if self._alphabet is not None:
            self._alphabet.check(sequences, self.unknown, name)
        return sequences

    def _raw_engine(self, rows: Sequences, columns: Sequences, options: Options) -> Engine:
        return windows_engine(self._neighborhood, self._alphabet, rows, columns, options)

    def _features(self, items: Sequences, scale: Wide) -> tuple[csr_array, list[Any]]:
        neighborhood, alphabet = self._neighborhood, self._alphabet
        windows = Windows.of(items, neighborhood.length, alphabet, items)
        check_listable(*listing_size(neighborhood, windows), "a smaller length")
        if alphabet is not None and alphabet.stranded:
            scale = scale * Wide.of(0.5).sqrt()  # both strands of both items meet, which makes twice the kernel
        return list_neighbours(neighborhood, windows, scale)
