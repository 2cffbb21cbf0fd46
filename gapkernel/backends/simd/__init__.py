"""A sweep of the CPU's vectors over the grid of two sequences, for any recurrence that is linear in its state.

A kernel family supplies the three classes in `cell`. From the outside in, `engine` receives tiles, `comparison` picks
the arithmetic, `packs` lays out the targets, `driver` loops over them, and `sweep` is the inner loop. The rest is for
writing that loop as LLVM instructions: `emitter`, `arithmetic`, `tables` and `matching`.
"""
