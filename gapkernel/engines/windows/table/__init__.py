"""Products with the matrix of a DNA window kernel, through a table that has a cell for every possible window.

The matrix is C M Cᵀ, where C counts each item's windows and M[u, v] depends only on the Hamming distance of u and v.
`feature_map` holds C, `convolution` applies M by the Walsh-Hadamard transform, which makes it diagonal, and `weights`
answers for a model from M Cᵀ times its weights.
"""
