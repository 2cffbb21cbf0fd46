"""The subsequence kernel on NVIDIA GPUs.

`choices` decides whether a job goes to a GPU, and tests the GPU first. The engines are `dp`, whose inner loop is
`subsequence.cu`, and `features`.
"""
