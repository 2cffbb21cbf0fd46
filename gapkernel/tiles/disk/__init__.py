"""Results on disk.

`files` is how every result is written. `npy` fills one mapped file. `chunks` fills a Zarr array and resumes it, in
the format that `store` and `description` define, and `replacing` puts one such array in the place of another.
"""
