"""Moved to `search.nearest`."""

from gapkernel.search.nearest import neighbour_bytes as neighbour_bytes
