"""How a kernel's value divides among positions and features.

`positions` drives the passes of `rows` for subsequences, and `search` finds their best features with the steps in
`prefixes`. `substrings` and `windows` serve the contiguous kernels. `numbers` is the arithmetic.
"""
