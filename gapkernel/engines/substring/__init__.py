"""Kernels that count shared substrings.

`engines` computes their matrices, pair by pair with the loops in `automaton`, or from the substrings that the items
share. `features` lists and folds their features.
"""
