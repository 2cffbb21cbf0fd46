"""The subsequence recurrence on the vector sweep of `backends/simd`.

`cell` emits the recurrence, `program` holds its constants, `comparison` picks the program for a tile, and `engine` is
what the kernel calls. `derivatives` runs the same cell on dual numbers, and `pair` is a shortcut for one short pair.
"""
