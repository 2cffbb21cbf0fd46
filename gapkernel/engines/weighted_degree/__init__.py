"""The weighted degree kernel, which counts the substrings that two items share at nearly the same position.

Along a diagonal of the grid of positions, a run of r matches ends substrings of every length k up to r. So each cell
adds Σ_{k ≤ r} (length − k + 1), a whole number, where r is at most `length`. The engine sums these, and applies the
common factor of the weights β_k at the end.
"""
