"""Kernels that count pairs of windows by their Hamming distance."""

from gapkernel.engines.cpu.windows.direct import WindowPairs as bind_windows

__all__ = ["bind_windows"]
