"""A kernel matrix that outlives one call, and the routes by which it is multiplied.

`tiled` computes parts of the matrix from an engine's blocks. `maps` holds the routes of a product, and `lazy` joins the
two. `operator` adds SciPy's interface, and is imported only when asked for, since SciPy's sparse modules load slowly.
"""
