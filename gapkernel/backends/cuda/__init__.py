"""Running tiles on NVIDIA GPUs, through CuPy.

`devices` finds the GPUs and runs work on them, `engine` gives a tile to one, and `finishing` turns a kernel's sums
into the values that the user gets.
"""
