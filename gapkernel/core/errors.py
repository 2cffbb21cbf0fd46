"""The errors that callers may catch by name."""


class UnsupportedError(TypeError, NotImplementedError):
    """The operation makes no sense for this kernel.

    >>> gk.Polynomial().sketch([[1.0]])
    Traceback (most recent call last):
    gapkernel.core.errors.UnsupportedError: sketch is not available for Polynomial(degree=2)
    """
