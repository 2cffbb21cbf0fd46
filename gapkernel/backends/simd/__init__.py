"""A sweep of the CPU's vectors over the grid of two sequences, for any recurrence that is linear in its state.

A kernel family supplies the three classes in `cell`, and a `Comparison` that picks among its programs. From the outside
in, `comparison` turns a tile into calls of `driver`, which packs the targets and loops over them, and `sweep` is the
inner loop. That loop is written as LLVM instructions, with `emitter` and `arithmetic`.
"""
