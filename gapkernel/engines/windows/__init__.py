"""Kernels that weigh each pair of windows by its Hamming distance.

A block of the matrix comes from `covering`, which finds the pairs of windows that are close enough to count, from
`diagonals`, which compares them all, or for long items from the shared features in `gapped`. `screening` lists the
close pairs one by one, for norms, explanations and thin blocks with position weights. On DNA, `table` multiplies by the
matrix without any pairs, and `near` answers for a model that has no table. All read items through `encoding.windows`.
"""
