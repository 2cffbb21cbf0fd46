"""Tiles on a Dask cluster.

`broadcast` sends the corpus to every worker once, `remote` builds the engine there, and `batches` hands out the tiles.
`memory` tunes the workers' allocator. Importing any of the first three imports `distributed`.
"""
