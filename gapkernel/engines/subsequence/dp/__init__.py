"""The subsequence recurrence on the CPU's vectors.

`blocks` picks the arithmetic, `variants` the compiled form, `packs` lays out the targets, `driver` loops over them,
and `sweep` is the inner loop.
"""
