"""The errors that callers may catch by name."""


class UnsupportedError(TypeError, NotImplementedError):
    """The operation makes no sense for this kernel.

    >>> gk.Polynomial().sketch([[1.0]])
    Traceback (most recent call last):
    gapkernel.core.errors.UnsupportedError: sketch is not available for Polynomial(degree=2)
    """


class AboutItem(Exception):
    """A message about one item. A caller that knows where the items came from can name its line or record instead."""

    def __init__(self, side: str, index: int, predicate: str) -> None:
        """`side` is the collection, such as "X", `index` counts from 0, and `predicate` is the rest of the sentence."""
        super().__init__(side, index, predicate)
        self.side, self.index, self.predicate = side, int(index), predicate

    def __str__(self) -> str:
        return f"item {self.index} of {self.side} {self.predicate}"


class ItemError(AboutItem, ValueError, TypeError):
    """An item that a kernel cannot read, for its type or for its value."""


class ItemWarning(AboutItem, UserWarning):
    """An item that a kernel reads, but finds nothing in."""


class MisreadWarning(UserWarning):
    """The kernel is well defined on these items, but reads them in a way that hardly anyone means. Commands stop."""
