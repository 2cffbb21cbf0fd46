"""Moved."""

from gapkernel.backends.listing.occurrences import ONCE, SMALLER, SUMMED  # noqa: F401
