"""The errors that callers may catch by name."""


class UnsupportedError(TypeError, NotImplementedError):
    """The operation makes no sense for this kernel."""
