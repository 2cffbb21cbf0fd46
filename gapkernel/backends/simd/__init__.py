"""A sweep of the CPU's vectors over the grid of two sequences, for any recurrence that is linear in its state.

A kernel family supplies a `Cell`, and a `Comparison` that picks among its programs. From the outside in, `comparison`
turns a tile into calls of `driver`, which packs the targets, and `sweep` has the loops. Those are written as LLVM
instructions, with `emitter` and `arithmetic`.
"""
