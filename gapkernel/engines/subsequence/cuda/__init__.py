"""The subsequence kernel on NVIDIA GPUs.

`choices` decides whether a job goes to a GPU, and tests the GPU first. For the recurrence, `dp` picks the arithmetic,
`variants` the compiled form, `launches` lays out the items and runs them, and `subsequence.cu` is the inner loop. The
other engine is `features`.
"""
