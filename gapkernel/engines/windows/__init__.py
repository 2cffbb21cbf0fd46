"""Kernels that weigh each pair of windows by its Hamming distance.

A block of the matrix comes from `covering`, which finds the pairs of windows that are close enough to count, from
`diagonals`, which compares them all, or for long items from the shared features in `gapped`. On DNA, `near` lists the
close pairs within one sequence or with a model's items, and `table` multiplies by the matrix without any pairs.
"""
