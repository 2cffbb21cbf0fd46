"""The features engine of the contiguous kernels: find the grams that items share, then multiply sparse rows.

A gram is the symbols at some offsets from a position. `splitting` is the loop that groups positions by gram, `index`
runs it and makes the rows, and `indexed` is the engine.
"""
