"""Kernels that count shared substrings."""

from gapkernel.engines.cpu.substrings.matching import Matching as bind_substring

__all__ = ["bind_substring"]
