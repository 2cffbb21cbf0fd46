"""A collection that keeps its encoding between calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gapkernel.encoding.collection import Encoded, Items

if TYPE_CHECKING:
    from gapkernel.kernels.base import Kernel


@dataclass(frozen=True, eq=False, repr=False)
class Prepared:
    """What `kernel.prepare` returns: a collection with its encoding. Any other kernel reads it as the plain items.

    >>> gk.Subsequence(2).prepare(["cat", "dog"])
    <2 items prepared for Subsequence(length=2)>
    """

    kernel: Kernel
    items: Items
    encoded: Encoded

    def __len__(self) -> int:
        return len(self.encoded)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def __repr__(self) -> str:
        return f"<{len(self):,} items prepared for {self.kernel!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Encodings are private and may change between releases; the items do not.
        return self.kernel.prepare, (self.items,)
