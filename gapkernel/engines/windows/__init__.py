"""Kernels that weigh each pair of windows by its Hamming distance.

A block of the matrix comes from `diagonals`, which compares every pair of windows, or from the n-gram index in
`gapped`. On DNA, `near` lists only the pairs that are close enough to count, and `table` multiplies by the matrix
without any pairs.
"""
