"""The subsequence kernel on NVIDIA GPUs.

`choices` decides whether a job goes to a GPU, and `self_test` checks the GPU first. For the recurrence, `dp` picks the
arithmetic, `variants` the compiled form, `packs` lays out the items, `plans` divides the work into launches, `launches`
runs those, and `subsequence.cu` is the inner loop. The other engine is `features`.
"""
