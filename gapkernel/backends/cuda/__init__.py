"""Running tiles on NVIDIA GPUs, through CuPy.

`devices` finds the GPUs and runs work on them, and `blocks` takes a tile through one.
"""
