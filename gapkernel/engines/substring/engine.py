"""Moved."""

from gapkernel.engines.substring.engines import substring_engine  # noqa: F401
