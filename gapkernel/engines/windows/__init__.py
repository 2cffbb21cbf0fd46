"""Kernels that count pairs of windows by their Hamming distance: one by one in `direct`, or through `gapped` grams."""
