"""Tiles on a Dask cluster.

`parcels` brings the corpus to every worker once, `remote` binds the kernel there, and `batches` hands out the tiles.
`memory` tunes the workers' allocator. Importing any of the first three imports `distributed`.
"""
