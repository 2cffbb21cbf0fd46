"""Moved."""

from gapkernel.engines.subsequence.sparse import list_subsequences, listing_size  # noqa: F401
