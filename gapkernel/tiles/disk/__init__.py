"""Matrices on disk.

`npy` fills one mapped file. `chunks` fills a Zarr array and resumes it; `store` and `description` are its format.
"""
