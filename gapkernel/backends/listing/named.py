"""Moved."""

from gapkernel.backends.listing.lister import named_features, named_size  # noqa: F401
