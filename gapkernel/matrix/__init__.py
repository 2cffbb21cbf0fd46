"""A kernel matrix that outlives one call.

`lazy` is the matrix itself. `operator` gives it SciPy's interface and indexing, and is imported only when asked for,
since SciPy's sparse modules load slowly.
"""
