"""The features engine of the contiguous kernels: find the n-grams that items share, then multiply sparse rows.

An n-gram, or gram, is the symbols at some offsets from a position. `splitting` is the loop that groups positions by
their gram, `index` runs that loop and makes the rows, and `engine` multiplies them.
"""
