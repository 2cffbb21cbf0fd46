"""The subsequence kernel on NVIDIA GPUs, through CuPy.

`devices` finds the GPUs, `trial` checks them and `bound` gives a tile to one. For the recurrence, `dp` picks the
arithmetic, `variants` the compiled form, `packs` lays out the items, `launches` schedules them, and `subsequence.cu` is
the inner loop. The other engine is `features`.
"""
