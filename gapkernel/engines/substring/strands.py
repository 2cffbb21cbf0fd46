"""Moved."""

from gapkernel.engines.substring.engines import StrandsEngine  # noqa: F401
