"""Kernels that users define by a Python function: of one item in `features`, or of two in `pairwise`."""
