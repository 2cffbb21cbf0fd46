"""Kernels that count shared substrings.

`spectrum` holds a kernel's parameters. `engines` computes its matrices, pair by pair with the loops in `automaton`, or
from the substrings that the items share. `features` lists and folds its features.
"""
