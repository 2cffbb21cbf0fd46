"""Integer arrays to blocks of the matrix."""
